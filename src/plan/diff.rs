//! Two configurations, compared field by field.

use std::{collections::BTreeSet, fmt::Display};

use super::balancer::desired::{ranges, tuning};
use crate::{
    api::status::{Change, Status},
    model::{Backend, Config, Listener, Role},
};

pub const CONNECTION_LIMIT: &str = "connectionLimit";
const ROLES: &str = "roles";
const NONE: &str = "none";

/// How what a cloud runs after a write differs from what was sent.
pub struct Readback {
    /// Settings that the provider did not apply. The balancer may serve without them.
    pub declined: Vec<Change>,
    /// Listeners that are not as they were sent.
    pub missing: Vec<Change>,
}

impl Readback {
    pub fn of(sent: &Config, running: Option<&Config>) -> Self {
        let declined = settings(running.unwrap_or(&Config::default()), sent);
        let mut missing = diff(running, sent);
        missing.retain(|change| !declined.contains(change));
        Self { declined, missing }
    }
}

pub fn is_of_roles(change: &Change) -> bool {
    change.field.rsplit('.').next() == Some(ROLES)
}

pub fn join(changes: &[Change]) -> String {
    let changes: Vec<_> = changes.iter().map(ToString::to_string).collect();
    changes.join("; ")
}

/// With nothing running, every field of `new` is a change.
pub fn diff(old: Option<&Config>, new: &Config) -> Vec<Change> {
    let nothing = Config::default();
    let old = old.unwrap_or(&nothing);
    let mut changes = settings(old, new);
    let keys: BTreeSet<_> = old
        .listeners
        .iter()
        .chain(&new.listeners)
        .map(Listener::key)
        .collect();
    for key in keys {
        let [old, new] = [old, new].map(|config| {
            config
                .listeners
                .iter()
                .find(|listener| listener.key() == key)
        });
        listener(
            &format!("listeners[{}/{}]", key.0, key.1),
            old,
            new,
            &mut changes,
        );
    }
    changes
}

/// The changes from the configuration in the status to `new`. The status has only counts of
/// backends, not their addresses.
pub fn since(status: &Status, new: &Config) -> Vec<Change> {
    let old = status.settings.as_ref().map(|old| Config {
        name: old.cloud_name.clone().unwrap_or_default(),
        listeners: Vec::new(),
        tuning: tuning::in_effect(old),
        source_ranges: ranges(&old.source_ranges),
        families: new.families.clone(),
        dedicated_cluster: old.dedicated_cluster.clone(),
    });
    let mut changes = old.map_or_else(Vec::new, |old| settings(&old, new));
    changes.retain(|change| !status.progress.shortfalls.contains(change));
    let outline = |count: usize, port: Option<u16>, forwarding_suffix: &str| {
        let port = port.map_or_else(String::new, |port| format!(" on port {port}"));
        format!("{count} backends{port}{forwarding_suffix}")
    };
    let served = status
        .listeners
        .iter()
        .filter(|it| it.error.as_deref() != Some("UnsupportedProtocol"));
    let keys = served
        .map(|it| it.key())
        .chain(new.listeners.iter().map(Listener::key));
    for key in keys.collect::<BTreeSet<_>>() {
        let was = status.listener(key);
        let old = was.map(|it| {
            let count = it.backends.as_ref().or(status.backends.as_ref());
            outline(
                count.map_or(0, |it| it.total as usize),
                it.node_port,
                forwarding_suffix(it.direct, it.proxy_protocol),
            )
        });
        let new = new.listener(key).map(|it| {
            let port = it.backends.first().filter(|_| {
                !it.direct && was.is_none_or(|was| was.direct || was.node_port.is_some())
            });
            let forwarding_suffix = forwarding_suffix(it.direct, it.proxy_protocol);
            outline(it.backends.len(), port.map(|it| it.port), forwarding_suffix)
        });
        changes.extend(change(
            format!("listeners[{}/{}]", key.0, key.1),
            text(old),
            text(new),
        ));
    }
    if changes.is_empty() {
        changes.extend(change(
            "backends".into(),
            "the previous ones".into(),
            "as many, with other addresses or health checks".into(),
        ));
    }
    changes
}

/// The changes outside the listeners. A cloud may decline these and still serve.
pub fn settings(old: &Config, new: &Config) -> Vec<Change> {
    let fields = |config: &Config| {
        let tuning = &config.tuning;
        [
            (
                "cloudName",
                text(Some(&config.name).filter(|name| !name.is_empty())),
            ),
            ("algorithm", text(tuning.algorithm)),
            (CONNECTION_LIMIT, text(tuning.connection_limit)),
            ("timeouts.client", text(tuning.client_timeout)),
            ("timeouts.server", text(tuning.server_timeout)),
            ("healthCheck.interval", text(tuning.check_interval)),
            ("healthCheck.timeout", text(tuning.check_timeout)),
            (
                "healthCheck.healthyThreshold",
                text(tuning.healthy_threshold),
            ),
            (
                "healthCheck.unhealthyThreshold",
                text(tuning.unhealthy_threshold),
            ),
            (
                "sourceRanges",
                list(config.source_ranges.iter(), usize::MAX),
            ),
            (
                "proxyProtocolVersion",
                text(tuning.proxy_protocol_v2.then_some(2)),
            ),
            ("connectionLogs", tuning.connection_logs.to_string()),
            ("dedicatedCluster", text(config.dedicated_cluster.as_ref())),
            ("ipFamilies", list(config.families.iter(), usize::MAX)),
        ]
    };
    let pairs = fields(old).into_iter().zip(fields(new));
    pairs
        .filter_map(|((field, old), (_, new))| change(field.into(), old, new))
        .collect()
}

fn listener(path: &str, old: Option<&Listener>, new: Option<&Listener>, changes: &mut Vec<Change>) {
    let (Some(old), Some(new)) = (old, new) else {
        let whole = |listener: &Listener| {
            backends(listener, &[]) + forwarding_suffix(listener.direct, listener.proxy_protocol)
        };
        return changes.extend(change(
            path.into(),
            text(old.map(whole)),
            text(new.map(whole)),
        ));
    };
    let forwarding = |it: &Listener| if it.direct { "Direct" } else { "Proxy" }.into();
    changes.extend(change(
        format!("{path}.forwarding"),
        forwarding(old),
        forwarding(new),
    ));
    changes.extend(change(
        format!("{path}.proxyProtocol"),
        old.proxy_protocol.to_string(),
        new.proxy_protocol.to_string(),
    ));
    changes.extend(change(
        format!("{path}.healthCheckNodePort"),
        text(old.health_check_port),
        text(new.health_check_port),
    ));
    if old.backends != new.backends {
        let without_role = |it: &Backend| (it.socket(), it.weight);
        let same_pool =
            (old.backends.iter().map(without_role)).eq(new.backends.iter().map(without_role));
        let field = if same_pool { ROLES } else { "backends" };
        let (old, new) = (backends(old, &new.backends), backends(new, &old.backends));
        changes.push(Change {
            field: format!("{path}.{field}"),
            old,
            new,
        });
    }
}

fn forwarding_suffix(is_direct: bool, has_proxy_protocol: bool) -> &'static str {
    match (is_direct, has_proxy_protocol) {
        (true, _) => " with direct forwarding",
        (false, true) => " with the PROXY protocol",
        (false, false) => "",
    }
}

/// Describes a listener's backends: names those that `other` lacks, and counts the rest.
fn backends(listener: &Listener, other: &[Backend]) -> String {
    let name = |backend: &Backend| {
        let role = match backend.role {
            Role::Serving => "",
            Role::Cordoned => " (cordoned)",
            Role::WithoutPod => " (no pod)",
        };
        match backend.weight {
            1 => format!("{}{role}", backend.socket()),
            weight => format!("{} weight {weight}{role}", backend.socket()),
        }
    };
    let own: Vec<_> = listener
        .backends
        .iter()
        .filter(|backend| other.binary_search(backend).is_err())
        .collect();
    match (own.len(), listener.backends.len() - own.len()) {
        (0, 0) => "parked".into(),
        (0, shared) => format!("{shared} unchanged"),
        (_, 0) => list(own.into_iter().map(name), 8),
        (_, shared) => format!(
            "{shared} unchanged and {}",
            list(own.into_iter().map(name), 8)
        ),
    }
}

fn change(field: String, old: String, new: String) -> Option<Change> {
    (old != new).then_some(Change { field, old, new })
}

fn text(value: Option<impl Display>) -> String {
    value.map_or_else(|| NONE.into(), |value| value.to_string())
}

fn list(items: impl ExactSizeIterator<Item = impl Display>, most: usize) -> String {
    let more = items.len().saturating_sub(most);
    let mut shown: Vec<_> = items.take(most).map(|item| item.to_string()).collect();
    shown.extend((more > 0).then(|| format!("{more} more")));
    text(Some(shown.join(", ")).filter(|text| !text.is_empty()))
}
