//! Which SSH host key a machine may present: the first that was seen, until a user accepts another.

use crate::{
    api::{
        annotations::{ProviderAnnotation, Syntax},
        conditions::Reason,
    },
    model::ProviderData,
    providers::{Error, ssh::HostKeys},
};

pub const ACCEPT: ProviderAnnotation = ProviderAnnotation {
    key: "mooring.dev/accept-host-key",
    parse: |text| match text.split_once(':') {
        Some((hash, digest)) if hash.eq_ignore_ascii_case("SHA256") => {
            Ok(format!("SHA256:{digest}"))
        }
        _ => Err("a fingerprint that starts with SHA256:".into()),
    },
    syntax: Syntax::Pattern("^sha256:"),
    meaning: "Pin this SSH host key if the machine presents it.",
};

#[derive(Clone, Copy)]
pub struct HostKey<'a> {
    pub pinned: Option<&'a str>,
    accepted: Option<&'a str>,
}

impl<'a> HostKey<'a> {
    pub fn of(data: &'a ProviderData) -> Self {
        Self {
            pinned: data.state.as_deref(),
            accepted: data.annotations.get(ACCEPT.key).map(String::as_str),
        }
    }

    /// The keys to look for among the machine's.
    pub fn expected(self) -> HostKeys {
        let fingerprints = self.pinned.into_iter().chain(self.accepted);
        HostKeys {
            fingerprints: fingerprints.map(Into::into).collect(),
            ..HostKeys::default()
        }
    }

    /// The error for a key that is not the pinned one. Even an acceptable key is stored first,
    /// through `NewState`, and used after that.
    pub fn unpinned(self, presented: &str) -> Error {
        if self.pinned.is_none() || self.accepted == Some(presented) {
            return Error::NewState(presented.into());
        }
        Error::NeedsUser {
            reason: Reason::HostKeyChanged,
            message: format!(
                "the machine presents the host key {presented}, which is not the pinned one; if that is right, set the annotation {}={presented}",
                ACCEPT.key
            ),
        }
    }
}
