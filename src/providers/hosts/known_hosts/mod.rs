//! The host keys that the user gives, as lines of OpenSSH's `known_hosts`.

use std::net::IpAddr;

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::hmac;
use russh::keys::{Certificate, PublicKey, ssh_key::public::KeyData};

use super::settings::Machine;
use crate::{
    api::{conditions::Reason, validate::quoted},
    providers::{
        Error,
        ssh::{self, Flaw, HostKeys, Unexpected, wildcard},
    },
};

pub const SETTING: &str = "HOSTS_KNOWN_HOSTS";
const FINGERPRINT_LENGTH: usize = "SHA256:".len() + 43;

/// What a line has after its names.
enum Given {
    Key(KeyData),
    Fingerprint(String),
    /// A key of this type, which Mooring cannot negotiate.
    Unsupported(String),
}

/// The keys that the file gives for a machine. Lines for other hosts are not validated.
pub fn host_keys(text: &str, machine: &Machine) -> Result<HostKeys> {
    let (mut found, mut keys_of_any_port, mut unsupported) = (HostKeys::default(), vec![], None);
    for (number, line) in (1..).zip(text.lines()) {
        // Files that were joined can have a byte order mark on any line.
        let line = line.trim_start_matches('\u{feff}');
        let words: Vec<_> = line.split_whitespace().collect();
        let (marker, names, key) = match &words[..] {
            [marker, names, key @ ..] if marker.starts_with('@') => (Some(*marker), names, key),
            [names, key @ ..] if !names.starts_with('#') => (None, names, key),
            _ => continue,
        };
        let has_port = names_port(names, machine);
        if !has_port && !names_address(names, machine) {
            continue;
        }
        match (marker, given(key)) {
            (None, Some(Given::Key(key))) if has_port => found.keys.push(key),
            (None, Some(Given::Key(key))) => keys_of_any_port.push(key),
            (None, Some(Given::Fingerprint(it))) => found.fingerprints.push(it),
            (Some("@cert-authority"), Some(Given::Key(key))) => found.authorities.push(key),
            (None | Some("@cert-authority"), Some(Given::Unsupported(kind))) => {
                unsupported = Some((number, kind));
            }
            (Some("@revoked"), Some(Given::Key(key))) => found.revoked.push(ssh::fingerprint(&key)),
            (Some("@revoked"), Some(Given::Fingerprint(it))) => found.revoked.push(it),
            (Some("@revoked"), Some(Given::Unsupported(_))) => {}
            (None, None) => bail!(
                "{SETTING}, line {number}: write ADDRESS TYPE KEY, as ssh-keyscan does, or ADDRESS SHA256:FINGERPRINT"
            ),
            (Some(_), _) => bail!(
                "{SETTING}, line {number}: write @cert-authority or @revoked, and then ADDRESS TYPE KEY"
            ),
        }
    }
    // If the machine uses another port, the keys listed for its plain address may be those of
    // another sshd.
    if found.keys.is_empty() || machine.port == ssh::PORT {
        found.keys.extend(keys_of_any_port);
    }
    // Ignoring a machine's only line would mean trusting the first key that it presents.
    if let Some((number, kind)) = unsupported.filter(|_| !found.identifies()) {
        bail!(
            "{SETTING}, line {number}: the key type {} is not supported: give an Ed25519, ECDSA or RSA key",
            quoted(&kind)
        );
    }
    Ok(found)
}

/// Why a host is not used, and what the user can do about it.
pub fn refusal(host: IpAddr, unexpected: Unexpected) -> Error {
    let key = unexpected.fingerprint;
    let accept = format!("add the line \"{host} {key}\" to {SETTING}");
    Error::NeedsUser {
        reason: Reason::HostKeyChanged,
        message: match unexpected.flaw {
            Flaw::Unknown => format!(
                "it presents a host key that is not the pinned one; if that is right, {accept}"
            ),
            Flaw::Revoked => format!(
                "it presents the host key {key}, and {SETTING} revokes that key or its authority"
            ),
            Flaw::Certificate(defect) => {
                format!(
                    "it presents a host certificate that {defect}; give it another, or {accept}"
                )
            }
        },
    }
}

fn given(words: &[&str]) -> Option<Given> {
    match words {
        [given, ..] if given.starts_with("SHA256:") => {
            let given = given.trim_end_matches('=');
            (given.len() == FINGERPRINT_LENGTH).then(|| Given::Fingerprint(given.into()))
        }
        [kind, key, ..] => decode(kind, &BASE64_STANDARD.decode(key).ok()?),
        _ => None,
    }
}

fn decode(kind: &str, bytes: &[u8]) -> Option<Given> {
    let key = (PublicKey::from_bytes(bytes).map(KeyData::from))
        .or_else(|_| Certificate::from_bytes(bytes).map(|it| it.public_key().clone()));
    let is_supported = |kind: &str| ssh::ALGORITHMS.iter().any(|it| it.as_str() == kind);
    match key {
        // A certificate authority's key can be a FIDO (`sk-`) key.
        Ok(key) if is_supported(key.algorithm().as_str()) || kind.starts_with("sk-") => {
            Some(Given::Key(key))
        }
        // Every key begins with the length of its type's name, and that name.
        _ => (!is_supported(kind) && bytes.get(4..)?.starts_with(kind.as_bytes()))
            .then(|| Given::Unsupported(kind.into())),
    }
}

fn names_address(names: &str, machine: &Machine) -> bool {
    let address = machine.address.to_string();
    includes(names, &address, |pattern| {
        pattern.parse() == Ok(machine.address) || wildcard::matches(pattern, &address)
    })
}

/// Whether a line names `[ADDRESS]:PORT`. OpenSSH never looks for `[ADDRESS]:22`, so for that port
/// only an exact match counts.
fn names_port(names: &str, machine: &Machine) -> bool {
    let name = format!("[{}]:{}", machine.address, machine.port);
    includes(names, &name, |pattern| match machine.port {
        ssh::PORT => pattern == name,
        _ => wildcard::matches(pattern, &name),
    })
}

/// `names` is one hashed name, as Debian and Ubuntu write them, or a list of patterns.
fn includes(names: &str, name: &str, fits: impl Fn(&str) -> bool) -> bool {
    if let Some((salt, hash)) = names.strip_prefix("|1|").and_then(|it| it.split_once('|')) {
        let [salt, hash] = [salt, hash].map(|it| BASE64_STANDARD.decode(it).unwrap_or_default());
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
        return hmac::verify(&key, name.as_bytes(), &hash).is_ok();
    }
    let mut exceptions = names.split(',').filter_map(|it| it.strip_prefix('!'));
    !exceptions.any(&fits) && names.split(',').any(&fits)
}

#[cfg(test)]
mod tests;
