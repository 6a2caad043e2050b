//! The host keys that a machine may present, and the key types to ask it for.

use jiff::Timestamp;
use russh::keys::{Algorithm, Certificate, EcdsaCurve, HashAlg, ssh_key::public::KeyData};

use super::wildcard;

/// In order of preference: the first that a machine has gets pinned. RSA comes before ECDSA so that
/// a machine with both presents the RSA key that may be stored as its pin.
pub const ALGORITHMS: [Algorithm; 7] = [
    Algorithm::Ed25519,
    rsa(Some(HashAlg::Sha512)),
    rsa(Some(HashAlg::Sha256)),
    ecdsa(EcdsaCurve::NistP256),
    ecdsa(EcdsaCurve::NistP384),
    ecdsa(EcdsaCurve::NistP521),
    rsa(None),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostKeys {
    pub keys: Vec<KeyData>,
    /// Further keys, known only by fingerprint, and so of unknown type.
    pub fingerprints: Vec<String>,
    /// The authorities that may sign a certificate for the machine's address.
    pub authorities: Vec<KeyData>,
    /// The fingerprints of revoked keys and authorities.
    pub revoked: Vec<String>,
    /// Any key that is not revoked will do.
    pub takes_any: bool,
}

/// A host key that is refused.
#[derive(Clone, Debug)]
pub struct Unexpected {
    pub fingerprint: String,
    pub flaw: Flaw,
}

#[derive(Clone, Debug)]
pub enum Flaw {
    Unknown,
    /// The key, or the authority that signed it, is revoked.
    Revoked,
    /// The text completes the sentence "the certificate ...".
    Certificate(String),
}

impl HostKeys {
    /// Whether anything here can identify the machine.
    pub fn identifies(&self) -> bool {
        !(self.keys.is_empty() && self.fingerprints.is_empty() && self.authorities.is_empty())
    }

    /// Falls back on the `pinned` fingerprint if nothing else identifies the machine. With no pin
    /// either, any key is accepted.
    pub fn or_pinned(mut self, pinned: Option<String>) -> Self {
        if !self.identifies() {
            self.takes_any = pinned.is_none();
            self.fingerprints.extend(pinned);
        }
        self
    }

    /// The key types to ask for, those of the known keys first.
    pub(super) fn algorithms(&self) -> Vec<Algorithm> {
        let mut all = ALGORITHMS.to_vec();
        all.sort_by_key(|it| !self.keys.iter().any(|key| signs_with(key, it)));
        all
    }

    /// Whether a plain key of this algorithm could be one of these.
    pub(super) fn may_have(&self, algorithm: &Algorithm) -> bool {
        !self.fingerprints.is_empty() || self.keys.iter().any(|key| signs_with(key, algorithm))
    }

    /// Why this key is refused, if it is. As in OpenSSH, an invalid certificate still counts as the
    /// plain key in it.
    pub(super) fn flaw(
        &self,
        key: &KeyData,
        certificate: Option<&Certificate>,
        address: &str,
    ) -> Option<Flaw> {
        let is_revoked = |key| self.revoked.contains(&fingerprint(key));
        if is_revoked(key) || certificate.is_some_and(|it| is_revoked(it.signature_key())) {
            return Some(Flaw::Revoked);
        }
        if self.takes_any
            || self.keys.contains(key)
            || self.fingerprints.contains(&fingerprint(key))
        {
            return None;
        }
        match certificate {
            Some(certificate) => self.defect(certificate, address).map(Flaw::Certificate),
            None => Some(Flaw::Unknown),
        }
    }

    /// What is wrong with a certificate. The library has already checked that it is a host
    /// certificate, and that the machine has its key.
    fn defect(&self, certificate: &Certificate, address: &str) -> Option<String> {
        let now = u64::try_from(Timestamp::now().as_second()).unwrap_or_default();
        let (authority, principals) = (certificate.signature_key(), certificate.valid_principals());
        let is_named = |pattern: &String| wildcard::matches(pattern, address);
        let trusted = [authority.fingerprint(HashAlg::Sha256)];
        Some(if !self.authorities.contains(authority) {
            "is signed by another authority".into()
        } else if now < certificate.valid_after() {
            "is not valid yet".into()
        } else if now >= certificate.valid_before() {
            "has expired".into()
        } else if certificate.signature().algorithm() == rsa(None) {
            "is signed with SHA-1".into()
        } else if certificate.validate_at(now, &trusted).is_err() {
            "has a signature that cannot be verified".into()
        } else if !principals.is_empty() && !principals.iter().any(is_named) {
            format!("does not have {address} among its principals")
        } else if !certificate.critical_options().is_empty() {
            "has critical options".into()
        } else {
            return None;
        })
    }
}

pub fn fingerprint(key: &KeyData) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

pub(super) fn signs_with(key: &KeyData, algorithm: &Algorithm) -> bool {
    match algorithm {
        Algorithm::Rsa { .. } => key.is_rsa(),
        _ => key.algorithm() == *algorithm,
    }
}

const fn rsa(hash: Option<HashAlg>) -> Algorithm {
    Algorithm::Rsa { hash }
}

const fn ecdsa(curve: EcdsaCurve) -> Algorithm {
    Algorithm::Ecdsa { curve }
}
