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
    let file = decoded.as_deref().unwrap_or(text);
    let lines = file.trim_start_matches('\u{feff}').lines();
    lines.map(str::trim).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use mooring_e2e::clouddk::SshKey;
    use russh::keys::PublicKey;

    use super::*;

    #[tokio::test]
    async fn every_format_of_ssh_keygen_is_read() {
        for (kind, bits) in [
            ("rsa", "2048"),
            ("ecdsa", "256"),
            ("ecdsa", "384"),
            ("ecdsa", "521"),
        ] {
            // The first gives OpenSSH's own format.
            for format in ["RFC4716", "PEM", "PKCS8"] {
                let key = SshKey::generate(&["-t", kind, "-b", bits, "-m", format]).await;
                let public = PublicKey::from_openssh(key.public().trim()).unwrap();
                let from_windows = format!("\u{feff}{}", key.private().replace('\n', "\r\n"));
                for text in [key.private(), BASE64_STANDARD.encode(from_windows)] {
                    let read = private_key(&format!("{kind} {bits} {format}"), &text).unwrap();
                    assert_eq!(read.public_key().key_data(), public.key_data());
                }
            }
        }
    }
}
