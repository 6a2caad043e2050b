//! The annotations that every provider shares, and what a provider may add to them.

pub mod policy;
pub mod predecessors;
mod syntax;
mod table;

use anyhow::Context;
use serde::Serialize;
use serde_json::Value;

pub use syntax::Syntax;
pub use table::Table;

use super::{
    names,
    seconds::Seconds,
    spec::{DeletionPolicy, Forwarding, IpMode, MAX_CONNECTIONS, MAX_NODES, MAX_THRESHOLD},
    values::{self, Parsed},
};

pub struct Annotation {
    /// The spec field that it sets, with dots between the levels.
    pub field: &'static str,
    /// The `mooring.dev/` key. `None` if the setting has only provider-specific keys.
    pub key: Option<&'static str>,
    pub parse: fn(&str) -> Parsed<Value>,
    /// The part of `parse`'s rules that the admission policy can check.
    pub syntax: Syntax,
    pub meaning: &'static str,
}

/// The annotations that one provider adds. They are parsed on every provider, so that manifests can
/// move between providers.
pub struct Extension {
    /// An unknown key under one of these prefixes is reported as a typo.
    pub prefixes: &'static [&'static str],
    /// Pairs of a field of `SETTINGS` and another key for it.
    pub aliases: &'static [(&'static str, &'static str)],
    /// Aliases whose values are this provider's IDs. Other providers ignore them.
    pub id_aliases: &'static [(&'static str, &'static str)],
    pub own: &'static [ProviderAnnotation],
}

impl Extension {
    pub const NONE: Self = Self {
        prefixes: &[],
        aliases: &[],
        id_aliases: &[],
        own: &[],
    };
}

/// An annotation with no spec field, whose value only its provider reads.
pub struct ProviderAnnotation {
    pub key: &'static str,
    pub parse: fn(&str) -> Parsed<String>,
    pub syntax: Syntax,
    pub meaning: &'static str,
}

/// The one setting that exists only as an annotation, with no spec field.
pub const PROXY_PORTS: &str = "proxyProtocolPorts";
pub const PROXY_PORTS_CONFLICT: &str = "annotation mooring.dev/proxy-protocol-ports turns the PROXY \
    protocol on, and another annotation turns it off: keep one";

/// Describes the values that a parser accepts. Its error message says that, so it is given bad
/// input.
pub fn allowed<T>(parse: fn(&str) -> Parsed<T>) -> anyhow::Result<String> {
    parse("\0").err().context("a parser takes anything")
}

fn json(parsed: Parsed<impl Serialize>) -> Parsed<Value> {
    serde_json::to_value(parsed?).map_err(|error| error.to_string())
}

fn seconds(text: &str) -> Parsed<Value> {
    json(text.parse::<Seconds>())
}

pub const SETTINGS: &[Annotation] = &[
    Annotation {
        field: "forwarding",
        key: Some("mooring.dev/forwarding"),
        parse: |text| json(text.parse::<Forwarding>()),
        syntax: Syntax::Word(&["Proxy", "Direct"]),
        meaning: "With `Direct`, packets go to the nodes unchanged, and replies go straight to the client.",
    },
    Annotation {
        field: "algorithm",
        key: Some("mooring.dev/algorithm"),
        parse: |text| json(values::algorithm(text)),
        syntax: Syntax::Algorithm,
        meaning: "How connections are spread. `roundrobin`, `leastconn` and `source` work too.",
    },
    Annotation {
        field: "proxyProtocol",
        key: Some("mooring.dev/proxy-protocol"),
        parse: |text| json(values::boolean(text)),
        syntax: Syntax::Boolean,
        meaning: "Send backends a PROXY protocol header.",
    },
    Annotation {
        field: "proxyProtocolVersion",
        key: Some("mooring.dev/proxy-protocol-version"),
        parse: |text| json(values::proxy_version(text)),
        syntax: Syntax::Pattern("^v?[12]$"),
        meaning: "The version of that header, on the ports that send one. It is 1 by default.",
    },
    Annotation {
        field: "connectionLogs",
        key: Some("mooring.dev/connection-logs"),
        parse: |text| json(values::boolean(text)),
        syntax: Syntax::Boolean,
        meaning: "Write a line to the host's journal for each TCP connection that ends.",
    },
    Annotation {
        field: PROXY_PORTS,
        key: Some("mooring.dev/proxy-protocol-ports"),
        parse: |text| json(values::ports(text)),
        syntax: Syntax::Ports,
        meaning: "Send the PROXY header on these ports only.",
    },
    Annotation {
        field: "connectionLimit",
        key: Some("mooring.dev/connection-limit"),
        parse: |text| json(values::number(text, MAX_CONNECTIONS)),
        syntax: Syntax::Number(MAX_CONNECTIONS),
        meaning: "The maximum number of concurrent connections.",
    },
    Annotation {
        field: "timeouts.client",
        key: Some("mooring.dev/client-timeout"),
        parse: seconds,
        syntax: Syntax::Seconds,
        meaning: "How long a client may be idle.",
    },
    Annotation {
        field: "timeouts.server",
        key: Some("mooring.dev/server-timeout"),
        parse: seconds,
        syntax: Syntax::Seconds,
        meaning: "How long a backend may be idle.",
    },
    Annotation {
        field: "healthCheck.interval",
        key: Some("mooring.dev/health-check-interval"),
        parse: seconds,
        syntax: Syntax::Seconds,
        meaning: "The interval between health checks of a backend.",
    },
    Annotation {
        field: "healthCheck.timeout",
        key: Some("mooring.dev/health-check-timeout"),
        parse: seconds,
        syntax: Syntax::Seconds,
        meaning: "The timeout of a health check. Where HAProxy runs, it covers the reply, and connecting always gets 1 s.",
    },
    Annotation {
        field: "healthCheck.healthyThreshold",
        key: Some("mooring.dev/health-check-threshold-healthy"),
        parse: |text| json(values::number(text, MAX_THRESHOLD)),
        syntax: Syntax::Number(MAX_THRESHOLD),
        meaning: "Consecutive successful checks that mark a backend healthy.",
    },
    Annotation {
        field: "healthCheck.unhealthyThreshold",
        key: Some("mooring.dev/health-check-threshold-unhealthy"),
        parse: |text| json(values::number(text, MAX_THRESHOLD)),
        syntax: Syntax::Number(MAX_THRESHOLD),
        meaning: "Consecutive failed checks that mark a backend unhealthy.",
    },
    Annotation {
        field: "sourceRanges",
        key: Some("service.beta.kubernetes.io/load-balancer-source-ranges"),
        parse: |text| json(values::source_ranges(text)),
        syntax: Syntax::SourceRanges,
        meaning: "Only these clients may connect. A Service's `loadBalancerSourceRanges` takes precedence.",
    },
    Annotation {
        field: "nodeSelector",
        key: Some("mooring.dev/node-selector"),
        parse: |text| json(values::selector(text)),
        syntax: Syntax::Selector,
        meaning: "Only nodes with these labels are backends.",
    },
    Annotation {
        field: "maxNodes",
        key: Some("mooring.dev/max-nodes"),
        parse: |text| json(values::number(text, MAX_NODES)),
        syntax: Syntax::Number(MAX_NODES),
        meaning: "Use a stable subset of this many nodes. Nodes that a `Local` Service needs are always in it.",
    },
    Annotation {
        field: "addresses",
        key: Some(names::ADDRESSES_ANNOTATION),
        parse: |text| json(values::addresses(text)),
        syntax: Syntax::Addresses,
        meaning: "The addresses to give a new balancer. An existing balancer keeps its addresses.",
    },
    Annotation {
        field: "addressPool",
        key: Some(names::POOL_ANNOTATION),
        parse: |text| json(values::pool(text)),
        syntax: Syntax::Identifier,
        meaning: "The pool that a new balancer's addresses come from. An existing balancer keeps its addresses.",
    },
    Annotation {
        field: "location",
        key: Some("mooring.dev/location"),
        parse: |text| json(values::identifier(text).map(|location| location.to_ascii_lowercase())),
        syntax: Syntax::Identifier,
        meaning: "The code or the ID of the location. Used only when the balancer is created.",
    },
    Annotation {
        field: "dedicatedCluster",
        key: None,
        parse: |text| json(values::identifier(text)),
        syntax: Syntax::Identifier,
        meaning: "The ID of a dedicated cluster of balancers.",
    },
    Annotation {
        field: "cloudName",
        key: Some("mooring.dev/cloud-name"),
        parse: |text| json(values::cloud_name(text)),
        syntax: Syntax::CloudName,
        meaning: "The name that the provider shows.",
    },
    Annotation {
        field: "hostname",
        key: Some("mooring.dev/hostname"),
        parse: |text| json(values::hostname(text)),
        syntax: Syntax::Hostname,
        meaning: "Shown in the Service's status instead of the addresses.",
    },
    Annotation {
        field: "ipMode",
        key: Some(names::IP_MODE_ANNOTATION),
        parse: |text| json(text.parse::<IpMode>()),
        syntax: Syntax::Word(&["VIP", "Proxy"]),
        meaning: "The `ipMode` in the Service's status. With `VIP`, clients inside the cluster bypass the balancer.",
    },
    Annotation {
        field: "deletionPolicy",
        key: Some("mooring.dev/deletion-policy"),
        parse: |text| json(text.parse::<DeletionPolicy>()),
        syntax: Syntax::Word(&["Delete", "Retain"]),
        meaning: "Whether the balancer and its address outlive the object.",
    },
    Annotation {
        field: "adoptID",
        key: Some("mooring.dev/adopt-id"),
        parse: |text| json(values::identifier(text)),
        syntax: Syntax::Identifier,
        meaning: "The ID of an existing balancer to use.",
    },
    Annotation {
        field: "handOverTo",
        key: Some(names::HAND_OVER_ANNOTATION),
        parse: |text| json(values::object_reference(text)),
        syntax: Syntax::Pattern(
            "^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?/)?[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?$",
        ),
        meaning: "The object, as `NAMESPACE/NAME` or `NAME`, that may adopt the balancer with `adopt-id`.",
    },
    Annotation {
        field: "waitForBackends",
        key: Some(names::WAIT_ANNOTATION),
        parse: |text| json(values::boolean(text)),
        syntax: Syntax::Boolean,
        meaning: "`false` adopts a balancer from another object or cluster even if this Service has no ready pod.",
    },
    Annotation {
        field: "paused",
        key: Some("mooring.dev/paused"),
        parse: |text| json(values::boolean(text)),
        syntax: Syntax::Boolean,
        meaning: "Stop all writes to the provider, deletion included. Released node ports are still parked.",
    },
];
