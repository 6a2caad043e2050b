//! Keys of labels, annotations, taints and finalizers.

pub const API_VERSION: &str = "mooring.dev/v1alpha1";
pub const CRD: &str = "l4balancers.mooring.dev";

pub const FINALIZER: &str = "mooring.dev/cleanup";
/// Used on Services without a class, so that another CCM can take them back.
pub const UPSTREAM_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

pub const MIRROR_LABEL: &str = "mooring.dev/service";
/// On a mirror: a digest of each part that Mooring last wrote, to detect edits by others.
pub const COPIED_ANNOTATION: &str = "mooring.dev/copied";
pub const ADDRESSES_ANNOTATION: &str = "mooring.dev/addresses";
pub const POOL_ANNOTATION: &str = "mooring.dev/address-pool";
pub const IP_MODE_ANNOTATION: &str = "mooring.dev/ip-mode";
pub const ADOPT_ID_ANNOTATION: &str = "mooring.dev/adopt-id";
pub const HAND_OVER_ANNOTATION: &str = "mooring.dev/hand-over-to";
pub const WAIT_ANNOTATION: &str = "mooring.dev/wait-for-backends";
pub const BALANCER_ANNOTATION: &str = "mooring.dev/balancer";

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";
/// The cluster autoscaler and Karpenter put these on a node that they are about to remove.
pub const AUTOSCALER_TAINTS: [&str; 2] =
    ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
pub const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The value that Karpenter gives that label before it evicts a node's pods.
pub const EXCLUDED_BY_KARPENTER: &str = "karpenter";
/// On a node that `mooring drain` has taken out. Each drain gives it a new value.
pub const DRAIN_LABEL: &str = "mooring.dev/drain";
/// On a Ready Node whose server no longer exists. It is stored, so that a restart does not put the
/// node back into the balancers.
pub const SERVER_GONE_LABEL: &str = "mooring.dev/server-gone";
pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";

/// Each pair is the stable key, then the beta key.
pub const INSTANCE_TYPE_LABELS: [&str; 2] = [
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
];
pub const REGION_LABELS: [&str; 2] = [
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/region",
];
pub const ZONE_LABELS: [&str; 2] = [
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/zone",
];
