//! Assumptions about the API that the vendor's clients and documents do not settle.

use crate::providers::verify::{
    Assumption,
    Means::{Chance, Nothing, Reading, Trial},
    shared,
};

pub const ALL: &[Assumption] = &[
    shared::CREDENTIALS,
    REQUEST_LIMIT,
    RESET_IN_SECONDS,
    PAGING,
    TOTAL,
    shared::BALANCERS,
    shared::SERVERS,
    MANAGED_NODES,
    shared::LOCATION,
    shared::ABSENCE,
    shared::CREATE,
    shared::LISTED,
    shared::LISTED_AT_ONCE,
    shared::MARK,
    shared::LONGEST_MARK,
    shared::MARK_ALONE,
    shared::CONFIGURATION,
    shared::CHANGE,
    shared::SETTINGS,
    shared::PARKING,
    SOURCE_RANGES,
    THRESHOLDS,
    BUSY_WRITES,
    EMPTY_POOL,
    FOREIGN_BACKEND,
    UPDATED_AT,
    ZONE_ORDER,
    shared::DELETE,
    shared::DELETION_SHOWS,
    shared::RETRY_AFTER,
    FAILED_STATUS,
    REFUSALS_ARE_FREE,
    RANGES_ENFORCED,
    FAIL_TIMEOUT,
    CONNECTIONS_SURVIVE,
];

pub const REQUEST_LIMIT: Assumption = Assumption {
    id: "request-limit",
    claim: "Replies say what the request limit is, and what is left of it.",
    otherwise: "Mooring counts on 2,000 an hour, and learns of a shortage only from a 429.",
    needed: false,
    means: Reading,
};
pub const RESET_IN_SECONDS: Assumption = Assumption {
    id: "reset-in-seconds",
    claim: "`X-RateLimit-Reset` is a Unix time in seconds.",
    otherwise: "Mooring reads milliseconds too. With neither, it waits longer after each refusal.",
    needed: false,
    means: Reading,
};
pub const PAGING: Assumption = Assumption {
    id: "paging",
    claim: "Lists go by `page`, with a `Link` header until the last one.",
    otherwise: "A list of more than 100 cannot be read whole.",
    needed: true,
    means: Reading,
};
pub const TOTAL: Assumption = Assumption {
    id: "total",
    claim: "`X-Total` counts a list's entries.",
    otherwise: "A skipped entry goes unnoticed. A Node or a recorded balancer is still asked for by ID before it is called gone.",
    needed: false,
    means: Reading,
};
pub const MANAGED_NODES: Assumption = Assumption {
    id: "managed-nodes",
    claim: "The nodes of every managed cluster can be listed, and decode.",
    otherwise: "Autoscale nodes keep their taint. A cluster with none is not affected.",
    needed: false,
    means: Reading,
};
pub const SOURCE_RANGES: Assumption = Assumption {
    id: "source-ranges",
    claim: "`acl_allow` and `acl_list` are taken.",
    otherwise: "Do not use source ranges: a new balancer with them never opens, and an open one stays open.",
    needed: false,
    means: Trial,
};
pub const THRESHOLDS: Assumption = Assumption {
    id: "thresholds",
    claim: "`hc_passes` and `hc_fails` are taken.",
    otherwise: "Health check thresholds keep their defaults, and a balancer that sets them is `Degraded`.",
    needed: false,
    means: Trial,
};
pub const BUSY_WRITES: Assumption = Assumption {
    id: "busy-writes",
    claim: "A balancer that is not `active` takes a write.",
    otherwise: "Parking a listener waits for `active`, as other updates do.",
    needed: false,
    means: Trial,
};
pub const EMPTY_POOL: Assumption = Assumption {
    id: "empty-pool",
    claim: "A pool may be empty.",
    otherwise: "Mooring parks on a node's address, so it needs one node.",
    needed: false,
    means: Trial,
};
pub const FOREIGN_BACKEND: Assumption = Assumption {
    id: "foreign-backend",
    claim: "A backend may have an address that is not the account's.",
    otherwise: "Such an address in `targets` is `CloudRejected`.",
    needed: false,
    means: Trial,
};
pub const UPDATED_AT: Assumption = Assumption {
    id: "updated-at",
    claim: "`updated_at` moves when zones change.",
    otherwise: "After a restore of etcd, a stale balancer waits for its drift check.",
    needed: false,
    means: Trial,
};
pub const ZONE_ORDER: Assumption = Assumption {
    id: "zone-order",
    claim: "Zones keep their order.",
    otherwise: "Mooring sorts before it compares.",
    needed: false,
    means: Trial,
};
pub const FAILED_STATUS: Assumption = Assumption {
    id: "failed-status",
    claim: "A failed balancer has the status `error` or `failed`.",
    otherwise: "Any other status but `active` counts as busy, and is polled.",
    needed: false,
    means: Chance("no balancer of the account has either status"),
};
const REFUSALS_ARE_FREE: Assumption = Assumption {
    id: "refusals-are-free",
    claim: "A refused request does not count against the limit.",
    otherwise: "Mooring waits longer after each refusal.",
    needed: false,
    means: Nothing("it would take the account's whole limit, and no other client"),
};
const RANGES_ENFORCED: Assumption = Assumption {
    id: "ranges-enforced",
    claim: "An access list that a reply shows is enforced.",
    otherwise: "The balancer is open although it is `Ready`. Test from outside the ranges once.",
    needed: true,
    means: Nothing("it takes traffic to a backend of yours"),
};
const FAIL_TIMEOUT: Assumption = Assumption {
    id: "fail-timeout",
    claim: "`fail_timeout` is the health check's timeout.",
    otherwise: "`healthCheck.timeout` has the meaning that the API gives the field.",
    needed: false,
    means: Nothing("it takes a backend of yours that hangs"),
};
const CONNECTIONS_SURVIVE: Assumption = Assumption {
    id: "connections-survive",
    claim: "An update keeps open connections and UDP sessions.",
    otherwise: "Each change of nodes or ports cuts them. Mooring sends no update unless something differs.",
    needed: false,
    means: Nothing("it takes traffic to a backend of yours"),
};
