//! Assumptions about the API and its machines that the two open-source clients do not settle.

use crate::providers::verify::{
    Assumption,
    Means::{Nothing, Reading, Trial},
    shared,
};

pub const ALL: &[Assumption] = &[
    shared::CREDENTIALS,
    NO_LIMIT,
    PAGING,
    PAGE_HEADERS,
    shared::BALANCERS,
    shared::SERVERS,
    PLAIN_TYPES,
    shared::LOCATION,
    TEMPLATE,
    PACKAGES,
    shared::ABSENCE,
    shared::CREATE,
    Assumption {
        otherwise: "After an order whose reply was lost, a second server is ordered.",
        ..shared::LISTED
    },
    BUILD_JOB,
    BOOTED,
    Assumption {
        otherwise: "The status names the server whose label was damaged, for you to delete. No second one is ordered.",
        ..shared::MARK
    },
    Assumption {
        claim: "A `label` keeps the longest mark, of up to 250 letters, digits, `-`, `.` and `_`.",
        ..shared::LONGEST_MARK
    },
    shared::MARK_ALONE,
    ROOT_LOGIN,
    HOST_KEY,
    Assumption {
        claim: "HAProxy can be installed on the template, and runs a plain listener.",
        otherwise: "No balancer serves. Set `CLOUDDK_TEMPLATE` to another.",
        ..shared::CONFIGURATION
    },
    OPEN_PORTS,
    shared::CHANGE,
    shared::SETTINGS,
    shared::PARKING,
    PORT_22,
    shared::DELETE,
    Assumption {
        otherwise: "Mooring pauses for 30 seconds.",
        ..shared::RETRY_AFTER
    },
    OVERLAP,
];

pub const NO_LIMIT: Assumption = Assumption {
    id: "no-limit",
    claim: "The API names no request limit.",
    otherwise: "Mooring keeps no budget here. A 429 is reported as `Throttled`, and waited out.",
    needed: false,
    means: Reading,
};
pub const PAGING: Assumption = Assumption {
    id: "paging",
    claim: "Lists are paged by `page`, or not at all. Past the end comes an empty page, or the last one again.",
    otherwise: "A long list is refused or, if it is cut short with no headers, lacks servers unnoticed.",
    needed: true,
    means: Reading,
};
pub const PAGE_HEADERS: Assumption = Assumption {
    id: "page-headers",
    claim: "Lists have `X-Pagination-*` headers.",
    otherwise: "Each list takes one more request, to find its end.",
    needed: false,
    means: Reading,
};
pub const PLAIN_TYPES: Assumption = Assumption {
    id: "plain-types",
    claim: "Booleans and numbers come as such.",
    otherwise: "Mooring reads 1, 0 and numbers in strings too.",
    needed: false,
    means: Reading,
};
pub const TEMPLATE: Assumption = Assumption {
    id: "template",
    claim: "The template that is set, or a recent plain Debian or Ubuntu LTS, is listed.",
    otherwise: "No machine is ordered until `CLOUDDK_TEMPLATE` names one.",
    needed: true,
    means: Reading,
};
pub const PACKAGES: Assumption = Assumption {
    id: "packages",
    claim: "The package that is set, or each of the three for the connection limits, is listed.",
    otherwise: "Set `CLOUDDK_PACKAGE`.",
    needed: true,
    means: Reading,
};
pub const BUILD_JOB: Assumption = Assumption {
    id: "build-job",
    claim: "A server that is being built has a pending or running job.",
    otherwise: "A new machine can look switched off until it answers.",
    needed: false,
    means: Trial,
};
pub const BOOTED: Assumption = Assumption {
    id: "booted",
    claim: "`booted` is true once a server answers.",
    otherwise: "A server with no unfinished job counts as running if its SSH port answers.",
    needed: false,
    means: Trial,
};
pub const ROOT_LOGIN: Assumption = Assumption {
    id: "root-login",
    claim: "A new server lets root log in from here with `initialRootPassword`.",
    otherwise: "No machine can be set up. Set `CLOUDDK_TEMPLATE` to another.",
    needed: true,
    means: Trial,
};
pub const HOST_KEY: Assumption = Assumption {
    id: "host-key",
    claim: "A server keeps its host key once it is built.",
    otherwise: "Each new balancer stops at `HostKeyChanged`, until you accept its key.",
    needed: true,
    means: Trial,
};
pub const OPEN_PORTS: Assumption = Assumption {
    id: "open-ports",
    claim: "A listener's port can be reached from here.",
    otherwise: "A firewall is in the way. If it is the template's, balancers are `Ready` and get no traffic.",
    needed: false,
    means: Trial,
};
pub const PORT_22: Assumption = Assumption {
    id: "port-22",
    claim: "sshd can move to port 65022, so that port 22 can be served.",
    otherwise: "A Service's port 22 is not served, and the status says why.",
    needed: false,
    means: Trial,
};
const OVERLAP: Assumption = Assumption {
    id: "overlap",
    claim: "Orders and deletions may overlap.",
    otherwise: "Mooring sends them in turn.",
    needed: false,
    means: Nothing("it takes more than one machine"),
};
