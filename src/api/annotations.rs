//! The one table of annotations. It drives parsing, mirroring and the reference page.

use serde::Serialize;
use serde_json::Value;

use super::{
    names,
    seconds::Seconds,
    spec::{DeletionPolicy, MAX_CONNECTIONS, MAX_NODES, MAX_THRESHOLD},
    values::{self, Parsed},
};

const PREFIXES: [&str; 3] = ["mooring.dev/", "servers.com/", "kubernetes.cloud.dk/"];

pub struct Annotation {
    /// The spec field that it sets, with dots between the levels.
    pub field: &'static str,
    /// The preferred key, then its aliases.
    pub keys: &'static [&'static str],
    pub parse: fn(&str) -> Parsed<Value>,
    pub meaning: &'static str,
}

/// These two have no spec field.
pub const PROXY_PORTS: &str = "proxyProtocolPorts";
pub const HOST_KEY: &str = "acceptHostKey";

fn json(parsed: Parsed<impl Serialize>) -> Parsed<Value> {
    serde_json::to_value(parsed?).map_err(|error| error.to_string())
}

fn seconds(text: &str) -> Parsed<Value> {
    json(text.parse::<Seconds>())
}

pub const TABLE: &[Annotation] = &[
    Annotation {
        field: "algorithm",
        keys: &[
            "mooring.dev/algorithm",
            "kubernetes.cloud.dk/load-balancer-algorithm",
        ],
        parse: |text| json(values::algorithm(text)),
        meaning: "How connections are spread. `roundrobin`, `leastconn` and `source` work too.",
    },
    Annotation {
        field: "proxyProtocol",
        keys: &[
            "mooring.dev/proxy-protocol",
            "servers.com/proxy-protocol",
            "kubernetes.cloud.dk/load-balancer-enable-proxy-protocol",
        ],
        parse: |text| json(values::boolean(text)),
        meaning: "Send backends a PROXY protocol version 1 header.",
    },
    Annotation {
        field: PROXY_PORTS,
        keys: &["mooring.dev/proxy-protocol-ports"],
        parse: |text| json(values::ports(text)),
        meaning: "Send the PROXY header on these ports only.",
    },
    Annotation {
        field: "connectionLimit",
        keys: &[
            "mooring.dev/connection-limit",
            "kubernetes.cloud.dk/load-balancer-connection-limit",
        ],
        parse: |text| json(values::number(text, MAX_CONNECTIONS)),
        meaning: "The most connections at one time.",
    },
    Annotation {
        field: "timeouts.client",
        keys: &[
            "mooring.dev/client-timeout",
            "kubernetes.cloud.dk/load-balancer-client-timeout",
        ],
        parse: seconds,
        meaning: "How long a client may be idle.",
    },
    Annotation {
        field: "timeouts.server",
        keys: &[
            "mooring.dev/server-timeout",
            "kubernetes.cloud.dk/load-balancer-server-timeout",
        ],
        parse: seconds,
        meaning: "How long a backend may be idle.",
    },
    Annotation {
        field: "healthCheck.interval",
        keys: &[
            "mooring.dev/health-check-interval",
            "kubernetes.cloud.dk/load-balancer-health-check-interval",
        ],
        parse: seconds,
        meaning: "The time between two checks of a backend.",
    },
    Annotation {
        field: "healthCheck.timeout",
        keys: &[
            "mooring.dev/health-check-timeout",
            "kubernetes.cloud.dk/load-balancer-health-check-timeout",
        ],
        parse: seconds,
        meaning: "How long a check may take.",
    },
    Annotation {
        field: "healthCheck.healthyThreshold",
        keys: &[
            "mooring.dev/health-check-threshold-healthy",
            "kubernetes.cloud.dk/load-balancer-health-check-threshold-healthy",
        ],
        parse: |text| json(values::number(text, MAX_THRESHOLD)),
        meaning: "Passes in a row that bring a backend back.",
    },
    Annotation {
        field: "healthCheck.unhealthyThreshold",
        keys: &[
            "mooring.dev/health-check-threshold-unhealthy",
            "kubernetes.cloud.dk/load-balancer-health-check-threshold-unhealthy",
        ],
        parse: |text| json(values::number(text, MAX_THRESHOLD)),
        meaning: "Failures in a row that take a backend out.",
    },
    Annotation {
        field: "sourceRanges",
        keys: &["service.beta.kubernetes.io/load-balancer-source-ranges"],
        parse: |text| json(values::source_ranges(text)),
        meaning: "Only these clients may connect. A Service's `loadBalancerSourceRanges` beats it.",
    },
    Annotation {
        field: "nodeSelector",
        keys: &["mooring.dev/node-selector"],
        parse: |text| json(values::selector(text)),
        meaning: "Only nodes with these labels are backends.",
    },
    Annotation {
        field: "maxNodes",
        keys: &["mooring.dev/max-nodes"],
        parse: |text| json(values::number(text, MAX_NODES)),
        meaning: "Use a stable subset of this many nodes. Nodes that a `Local` Service needs are always in it.",
    },
    Annotation {
        field: "location",
        keys: &[
            "mooring.dev/location",
            "servers.com/load-balancer-location-id",
        ],
        parse: |text| json(values::identifier(text).map(|location| location.to_ascii_lowercase())),
        meaning: "The code or the ID of the location. It counts at creation only.",
    },
    Annotation {
        field: "dedicatedCluster",
        keys: &["servers.com/cluster-id"],
        parse: |text| json(values::identifier(text)),
        meaning: "The ID of a dedicated cluster of balancers.",
    },
    Annotation {
        field: "cloudName",
        keys: &["mooring.dev/cloud-name", "servers.com/load-balancer-name"],
        parse: |text| json(values::cloud_name(text)),
        meaning: "The name that the cloud shows.",
    },
    Annotation {
        field: "hostname",
        keys: &["mooring.dev/hostname", "servers.com/load-balancer-hostname"],
        parse: |text| json(values::hostname(text)),
        meaning: "Shown in the Service's status instead of the addresses.",
    },
    Annotation {
        field: "deletionPolicy",
        keys: &["mooring.dev/deletion-policy"],
        parse: |text| json(text.parse::<DeletionPolicy>()),
        meaning: "Whether the balancer and its address outlive the object.",
    },
    Annotation {
        field: "adoptID",
        keys: &["mooring.dev/adopt-id"],
        parse: |text| json(values::identifier(text)),
        meaning: "The ID of an existing balancer to use.",
    },
    Annotation {
        field: "paused",
        keys: &["mooring.dev/paused"],
        parse: |text| json(values::boolean(text)),
        meaning: "Stop all writes to the cloud, deletion included.",
    },
    Annotation {
        field: HOST_KEY,
        keys: &[names::ACCEPT_HOST_KEY],
        parse: |text| match text.split_once(':') {
            Some((hash, digest)) if hash.eq_ignore_ascii_case("SHA256") => {
                Ok(format!("SHA256:{digest}").into())
            }
            _ => Err("a fingerprint that starts with SHA256:".into()),
        },
        meaning: "Pin this SSH host key if the machine presents it.",
    },
];

/// These hold IDs, so they count only on a provider that claims them.
pub const SERVERSCOM_IDS: [&str; 2] = [
    "servers.com/load-balancer-location-id",
    "servers.com/cluster-id",
];

fn keys() -> impl Iterator<Item = &'static str> {
    TABLE.iter().flat_map(|annotation| annotation.keys).copied()
}

pub fn is_setting(key: &str) -> bool {
    keys().any(|known| known == key)
}

/// A setting, or something that was probably meant as one.
pub fn concerns_us(key: &str) -> bool {
    PREFIXES.iter().any(|prefix| key.starts_with(prefix)) || is_setting(key)
}

/// For an unknown key under one of our prefixes, the known one that is most like it.
pub fn suggestion(key: &str) -> Option<&'static str> {
    if !concerns_us(key) || is_setting(key) || key == names::BALANCER_ANNOTATION {
        return None;
    }
    let key = key.to_ascii_lowercase();
    keys()
        .chain([names::BALANCER_ANNOTATION])
        .min_by_key(|known| strsim::damerau_levenshtein(&key, known))
}
