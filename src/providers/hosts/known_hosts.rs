//! The host keys that the user gives, as lines of OpenSSH's `known_hosts`.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::hmac;
use russh::keys::{HashAlg, parse_public_key_base64};

use super::settings::Machine;

pub const SETTING: &str = "HOSTS_KNOWN_HOSTS";
const FINGERPRINT_LENGTH: usize = "SHA256:".len() + 43;

/// The fingerprints that are given for a machine. A line may have one in place of the key.
pub fn fingerprints(text: &str, machine: &Machine) -> Result<Vec<String>> {
    let (address, port) = (machine.address, machine.port);
    let spellings = [address.to_string(), format!("[{address}]:{port}")];
    let mut found = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let words: Vec<_> = line.split_whitespace().collect();
        let (names, key) = match &words[..] {
            [names, key @ ..] if !names.starts_with('#') => (names, key),
            _ => continue,
        };
        ensure!(
            !names.starts_with('@'),
            "{SETTING}, line {number}: certificate authorities and revocations are not supported"
        );
        let fingerprint = fingerprint(key).with_context(|| {
            format!(
                "{SETTING}, line {number}: write ADDRESS TYPE KEY, as ssh-keyscan does, or ADDRESS SHA256:FINGERPRINT"
            )
        })?;
        let is_ours = |name: &str| {
            name.parse() == Ok(address) || spellings.iter().any(|it| matches(name, it))
        };
        found.extend(names.split(',').any(is_ours).then_some(fingerprint));
    }
    Ok(found)
}

fn fingerprint(words: &[&str]) -> Option<String> {
    match words {
        [given, ..] if given.starts_with("SHA256:") => {
            let given = given.trim_end_matches('=');
            (given.len() == FINGERPRINT_LENGTH).then(|| given.into())
        }
        [_, key, ..] => {
            let key = parse_public_key_base64(key).ok()?;
            Some(key.fingerprint(HashAlg::Sha256).to_string())
        }
        _ => None,
    }
}

/// Debian and Ubuntu hash the names in `known_hosts`.
fn matches(name: &str, spelling: &str) -> bool {
    let Some((salt, hash)) = name.strip_prefix("|1|").and_then(|it| it.split_once('|')) else {
        return name == spelling;
    };
    let [salt, hash] = [salt, hash].map(|it| BASE64_STANDARD.decode(it).unwrap_or_default());
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
    hmac::verify(&key, spelling.as_bytes(), &hash).is_ok()
}
