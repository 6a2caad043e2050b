//! The annotations of the former CCM, and the one that accepts a host key.

use super::host_key;
use crate::api::annotations::Extension;

pub const ANNOTATIONS: Extension = Extension {
    prefixes: &["kubernetes.cloud.dk/"],
    aliases: &[
        ("algorithm", "kubernetes.cloud.dk/load-balancer-algorithm"),
        (
            "proxyProtocol",
            "kubernetes.cloud.dk/load-balancer-enable-proxy-protocol",
        ),
        (
            "connectionLimit",
            "kubernetes.cloud.dk/load-balancer-connection-limit",
        ),
        (
            "timeouts.client",
            "kubernetes.cloud.dk/load-balancer-client-timeout",
        ),
        (
            "timeouts.server",
            "kubernetes.cloud.dk/load-balancer-server-timeout",
        ),
        (
            "healthCheck.interval",
            "kubernetes.cloud.dk/load-balancer-health-check-interval",
        ),
        (
            "healthCheck.timeout",
            "kubernetes.cloud.dk/load-balancer-health-check-timeout",
        ),
        (
            "healthCheck.healthyThreshold",
            "kubernetes.cloud.dk/load-balancer-health-check-threshold-healthy",
        ),
        (
            "healthCheck.unhealthyThreshold",
            "kubernetes.cloud.dk/load-balancer-health-check-threshold-unhealthy",
        ),
    ],
    id_aliases: &[],
    own: &[host_key::ACCEPT],
};
