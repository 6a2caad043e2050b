//! The mark, as a server's `label`:
//! `mooring_v1_CLUSTER_NAMESPACE_NAME[_retained][_hold-X][_for-TAKER|_was-FORMER][_ssh-PORT]_SALT`.
//!
//! The salt has a fixed length and comes last, so a label that was cut short cannot pass for
//! another balancer's.

use super::{former, record::Record, ssh};
use crate::model::{Identity, Mark, Owner};

const FAMILY: &str = "mooring_v";
const SALT_DIGITS: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub mark: Mark,
    /// The first root password is derived from this and the SSH key. It stays the same when the
    /// mark changes.
    pub salt: String,
    /// The port of sshd. It is stored because a probe could mistake a listener whose backends speak
    /// SSH for it.
    pub ssh_port: u16,
}

impl Label {
    pub fn new(mark: &Mark, salt: Option<String>) -> Self {
        let random = || (0..SALT_DIGITS).map(|_| fastrand::digit(16)).collect();
        Self {
            mark: mark.clone(),
            salt: salt.unwrap_or_else(random),
            ssh_port: ssh::PORT,
        }
    }

    pub fn read(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.strip_prefix(FAMILY)?.split('_').collect();
        let ["1", cluster, namespace, name, flags @ .., salt] = parts.as_slice() else {
            return None;
        };
        let moved = flags
            .split_last()
            .and_then(|(last, others)| Some((last.strip_prefix("ssh-")?.parse().ok()?, others)));
        let (ssh_port, flags) = moved.unwrap_or((ssh::PORT, flags));
        let (taker, flags) = take_last(flags, "for-");
        let (former, flags) = take_last(flags, "was-");
        let (retained, hold) = match flags {
            [] => (false, None),
            ["retained"] => (true, None),
            [hold] => (false, Some(hold.strip_prefix("hold-")?)),
            ["retained", hold] => (true, Some(hold.strip_prefix("hold-")?)),
            _ => return None,
        };
        let valid = |part: &&str| {
            let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
            (1..=63).contains(&part.len()) && part.bytes().all(allowed)
        };
        let whole = salt.len() == SALT_DIGITS && salt.bytes().all(|byte| byte.is_ascii_hexdigit());
        (whole && parts.iter().all(valid)).then(|| Self {
            mark: Mark {
                identity: Identity {
                    cluster: (*cluster).into(),
                    namespace: (*namespace).into(),
                    name: (*name).into(),
                },
                retained,
                hold: hold.map(String::from),
                taker: taker.map(String::from),
                former: former.map(String::from),
            },
            salt: (*salt).into(),
            ssh_port,
        })
    }

    pub fn text(&self) -> String {
        let Identity {
            cluster,
            namespace,
            name,
        } = &self.mark.identity;
        let retained = if self.mark.retained { "_retained" } else { "" };
        let hold = self.mark.hold.as_ref().map(|hold| format!("_hold-{hold}"));
        let taker = self
            .mark
            .taker
            .as_ref()
            .map(|taker| format!("_for-{taker}"));
        let former = self.mark.former.as_ref().map(|it| format!("_was-{it}"));
        let moved = (self.ssh_port != ssh::PORT).then(|| format!("_ssh-{}", self.ssh_port));
        let [hold, other_owner, moved] =
            [hold, taker.or(former), moved].map(Option::unwrap_or_default);
        let salt = &self.salt;
        format!("{FAMILY}1_{cluster}_{namespace}_{name}{retained}{hold}{other_owner}{moved}_{salt}")
    }
}

/// The value of the last flag if it has this prefix, and the flags that are left.
fn take_last<'a>(flags: &'a [&'a str], prefix: &str) -> (Option<&'a str>, &'a [&'a str]) {
    match flags.split_last() {
        Some((last, others)) if last.starts_with(prefix) => (last.strip_prefix(prefix), others),
        _ => (None, flags),
    }
}

pub fn salt(record: &Record) -> Option<String> {
    Label::read(&record.label).map(|label| label.salt)
}

pub fn ssh_port(record: &Record) -> u16 {
    Label::read(&record.label).map_or(ssh::PORT, |label| label.ssh_port)
}

/// Whether the label starts like one of ours, but cannot be parsed.
pub fn is_damaged(record: &Record) -> bool {
    record.label.to_lowercase().starts_with("mooring") && Label::read(&record.label).is_none()
}

/// `None` if the server is not a balancer.
pub fn owner(record: &Record) -> Option<Owner> {
    let version = record.label.strip_prefix(FAMILY);
    if version.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
        let label = Label::read(&record.label);
        return Some(label.map_or(Owner::Unreadable, |label| Owner::Marked(label.mark)));
    }
    former::is_hostname(&record.hostname).then_some(Owner::Nobody)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::providers::{clouddk::assumptions, steps};

    fn mark(retained: bool, hold: Option<&str>) -> Mark {
        Mark {
            identity: Identity {
                cluster: "0b1c7a52-3f0e-4c1d-9a55-6d2f1e8b7c90".into(),
                namespace: "n".repeat(63),
                name: "abcdef012345".repeat(5) + "abc",
            },
            retained,
            hold: hold.map(String::from),
            taker: retained.then(|| "0123456789abcdef".into()),
            former: (!retained).then(|| "fedcba9876543210".into()),
        }
    }

    #[test]
    fn a_label_holds_the_whole_mark_and_no_shorter_text_passes_for_one() {
        for (retained, ssh_port) in [(false, 22), (true, 22), (false, 65_022), (true, 65_022)] {
            for hold in [None, Some("sixteen-letters1")] {
                let label = Label {
                    ssh_port,
                    ..Label::new(&mark(retained, hold), None)
                };
                let text = label.text();
                assert!(text.len() <= 255);
                assert_eq!(Label::read(&text), Some(label));
                for end in 0..text.len() {
                    assert_eq!(Label::read(&text[..end]), None);
                }
            }
        }
    }

    #[test]
    fn the_longest_label_is_as_long_as_verify_says() {
        let label = Label {
            ssh_port: u16::MAX,
            ..Label::new(&steps::longest_mark(&mark(false, None)), None)
        };
        let length = format!("up to {} letters", label.text().len());
        let mut claims = assumptions::ALL.iter().map(|it| it.claim);
        assert!(claims.any(|claim| claim.contains(&length)), "{length}");
    }

    #[test]
    fn only_a_mark_or_the_former_hostname_makes_a_server_a_balancer() {
        let owner_of = |hostname: &str, label: &str| {
            let server = json!({"identifier": "a", "hostname": hostname, "label": label});
            owner(&Record::read(&server).unwrap())
        };
        let former = former::hostname("kubernetes", "uid");
        assert_eq!(owner_of(&former, &former), Some(Owner::Nobody));
        assert_eq!(owner_of(&former, "mooring_v2_x"), Some(Owner::Unreadable));
        assert_eq!(owner_of("k8s-load-balancer-test", "mooring_vm"), None);
    }
}
