//! Key files, as Secrets and variables hold them.

use anyhow::anyhow;
use base64::{Engine, prelude::BASE64_STANDARD};
use russh::keys::{PrivateKey, decode_secret_key};

/// `name` is the setting that gave the text.
pub fn private_key(name: &str, text: &str) -> anyhow::Result<PrivateKey> {
    // The library's own message could quote the key.
    decode_secret_key(&key_file(text), None).map_err(|_| {
        anyhow!(
            "{name} is not an OpenSSH or PEM private key without a passphrase, plain or in Base64"
        )
    })
}

/// The file may be indented, or in Base64 that is wrapped into lines.
pub fn key_file(text: &str) -> String {
    let unwrapped: String = text.split_whitespace().collect();
    let decoded = BASE64_STANDARD.decode(unwrapped).ok();
    let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
    let lines = decoded.as_deref().unwrap_or(text).lines();
    lines.map(str::trim).collect::<Vec<_>>().join("\n")
}
