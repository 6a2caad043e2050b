//! The key exchange, which ends before any login unless the machine has an expected host key.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use russh::{
    AlgorithmKind, Preferred,
    client::{self, Handle},
    keys::{PublicKeyOrCertificate, ssh_key::public::KeyData},
};

use super::{
    connection::{Target, connection_step},
    host_keys::{ALGORITHMS, Flaw, HostKeys, Unexpected, fingerprint, signs_with},
};
use crate::providers::{Error, Result};

const DEADLINE: Duration = Duration::from_secs(10);

pub struct Check {
    expected: HostKeys,
    address: SocketAddr,
    verdict: Arc<OnceLock<Verdict>>,
}

struct Verdict {
    key: KeyData,
    is_certified: bool,
    flaw: Option<Flaw>,
}

impl client::Handler for Check {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        presented: &PublicKeyOrCertificate,
    ) -> std::result::Result<bool, Self::Error> {
        let (key, certificate) = match presented {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), None),
            PublicKeyOrCertificate::Certificate(it) => (it.public_key(), Some(it)),
        };
        let flaw = (self.expected).flaw(key, certificate, &self.address.ip().to_string());
        let is_expected = flaw.is_none();
        let _ = self.verdict.set(Verdict {
            key: key.clone(),
            is_certified: certificate.is_some(),
            flaw,
        });
        Ok(is_expected)
    }
}

/// Returns the session, and the fingerprint of its host key. A server presents one key per
/// connection, so each further key type that could be the expected one needs a new connection.
pub async fn shake_hands(
    target: &Target<'_>,
    unexpected: impl FnOnce(Unexpected) -> Error,
) -> Result<(Handle<Check>, String)> {
    let (address, expected) = (target.address, &target.host_keys);
    let mut preferred = Preferred {
        key: expected.algorithms().into(),
        ..Preferred::DEFAULT
    };
    if !expected.authorities.is_empty() {
        preferred.host_key_certificates = ALGORITHMS.to_vec().into();
    }
    let mut first = None;
    loop {
        let verdict = Arc::new(OnceLock::new());
        let check = Check {
            expected: expected.clone(),
            address,
            verdict: verdict.clone(),
        };
        let connecting = async {
            match client::connect(config(target, &preferred), address, check).await {
                Err(russh::Error::NoCommonAlgo {
                    kind: AlgorithmKind::Key,
                    ..
                }) if first.is_some() => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        let outcome = connection_step(DEADLINE, &format!("SSH to {address}"), connecting).await;
        let Some(Verdict {
            key,
            is_certified,
            flaw,
        }) = verdict.get()
        else {
            outcome?;
            break;
        };
        let fingerprint = fingerprint(key);
        match flaw.clone() {
            None => match outcome? {
                Some(session) => return Ok((session, fingerprint)),
                None => break,
            },
            Some(flaw @ Flaw::Revoked) => return Err(unexpected(Unexpected { fingerprint, flaw })),
            Some(flaw) => first.get_or_insert(Unexpected { fingerprint, flaw }),
        };
        // The plain key of a certificate's type need not be the one in the certificate.
        let is_tried = |it: &_| !is_certified && signs_with(key, it);
        (preferred.key.to_mut()).retain(|it| expected.may_have(it) && !is_tried(it));
        preferred.host_key_certificates = Vec::new().into();
        if preferred.key.is_empty() {
            break;
        }
    }
    let none = || Error::Unknown(format!("{address} presented no host key"));
    Err(first.map_or_else(none, unexpected))
}

fn config(target: &Target<'_>, preferred: &Preferred) -> Arc<client::Config> {
    Arc::new(client::Config {
        preferred: preferred.clone(),
        nodelay: true,
        // Ends the library's background task after a deadline has made us abandon the connection.
        inactivity_timeout: Some(Duration::from_secs(120)),
        keepalive_interval: target.heartbeat,
        ..client::Config::default()
    })
}
