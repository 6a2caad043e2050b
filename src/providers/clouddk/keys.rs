//! Mooring's SSH keys, and the root passwords that follow from them.

use std::sync::Arc;

use anyhow::{Context, ensure};
use ring::hmac;
use russh::keys::{PrivateKey, PublicKey};

use crate::providers::{
    credential::{Credential, Environment},
    ssh::{key_file, private_key},
};

const PRIVATE: &str = "CLOUDDK_SSH_PRIVATE_KEY";
const PREVIOUS: &str = "CLOUDDK_SSH_PREVIOUS_PRIVATE_KEY";
const PUBLIC: &str = "CLOUDDK_SSH_PUBLIC_KEY";

/// Where the keys come from. Files are read at each use.
pub struct Source {
    current: Credential,
    environment: Environment,
}

#[derive(Clone)]
pub struct Keys {
    pub current: Key,
    /// The key that is being replaced.
    pub previous: Option<Key>,
}

#[derive(Clone)]
pub struct Key {
    pub private: Arc<PrivateKey>,
    /// The type and the Base64 of the public half, as `authorized_keys` has them.
    pub public: String,
    secret: hmac::Key,
}

impl Source {
    pub fn new(environment: &Environment) -> anyhow::Result<Self> {
        let source = Self {
            current: environment.credential(PRIVATE)?,
            environment: environment.clone(),
        };
        let keys = source.read()?;
        if let Some(text) = environment.setting(PUBLIC)? {
            let public = PublicKey::from_openssh(key_file(&text).trim()).ok();
            let public = public.with_context(|| {
                format!(
                    "{PUBLIC} is not an OpenSSH public key, plain or in Base64: it can be left out"
                )
            })?;
            ensure!(
                public.key_data() == keys.current.private.public_key().key_data(),
                "{PUBLIC} does not belong to {PRIVATE}: it can be left out"
            );
        }
        Ok(source)
    }

    pub fn read(&self) -> anyhow::Result<Keys> {
        let current = Key::parse(PRIVATE, &self.current.read()?)?;
        let previous = self.environment.setting(PREVIOUS)?;
        let previous = previous
            .map(|text| Key::parse(PREVIOUS, &text))
            .transpose()?;
        Ok(Keys {
            previous: previous.filter(|previous| previous.public != current.public),
            current,
        })
    }
}

impl Key {
    fn parse(name: &str, text: &str) -> anyhow::Result<Self> {
        let file = key_file(text);
        let private = private_key(name, text)?;
        Ok(Self {
            public: PublicKey::from(private.public_key().key_data().clone()).to_openssh()?,
            private: Arc::new(private),
            secret: hmac::Key::new(hmac::HMAC_SHA256, without_spaces(&file).as_bytes()),
        })
    }

    /// 64 letters and digits, starting with a letter, with both cases and a digit among them.
    pub fn root_password(&self, salt: &str) -> String {
        let tag = hmac::sign(&self.secret, format!("root password {salt}").as_bytes());
        let digits = tag
            .as_ref()
            .iter()
            .take(30)
            .map(|byte| format!("{byte:02x}"));
        format!("Mrg1{}", digits.collect::<String>())
    }
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use russh::keys::ssh_key::{LineEnding, private::Ed25519Keypair};

    use super::*;

    fn file(seed: u8, ending: LineEnding) -> String {
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&[seed; 32]));
        key.to_openssh(ending).unwrap().to_string()
    }

    #[test]
    fn the_password_follows_from_the_key_and_the_salt_but_not_the_encoding() {
        let password = |text: &str, salt| Key::parse(PRIVATE, text).unwrap().root_password(salt);
        let plain = file(1, LineEnding::LF);
        let first = password(&plain, "a");
        assert!(first.len() == 64 && first.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        assert_eq!(password(&BASE64_STANDARD.encode(&plain), "a"), first);
        assert_eq!(password(&file(1, LineEnding::CRLF), "a"), first);
        assert_ne!(password(&plain, "b"), first);
        assert_ne!(password(&file(2, LineEnding::LF), "a"), first);
    }
}
