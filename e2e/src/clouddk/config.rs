//! Switches for what is not known about the API, and ways for a request to fail.

use std::time::Duration;

pub const API_KEY: &str = "simulated-clouddk-key";
/// Identifier and processors.
pub const PACKAGES: [(&str, u32); 3] = [
    ("89833c1dfa7010", 1),
    ("e991abd8ef15c7", 2),
    ("9559dbb4b71c45", 4),
];
pub(super) const LOCATIONS: [&str; 2] = ["dk1", "dk2"];
pub(super) const TEMPLATES: [&str; 5] = [
    "centos-9-x64",
    "debian-9-x64",
    "debian-12-x64",
    "ubuntu-18.04-x64",
    "ubuntu-23.10-x64",
];

#[derive(Clone, Debug)]
pub struct Config {
    pub paging: Paging,
    pub max_page_size: usize,
    /// Booleans come as 1 and 0, and integers as strings.
    pub loose_types: bool,
    /// A longer label is cut short in silence.
    pub max_label_length: usize,
    /// A new server's build job stays pending until a test ends it.
    pub slow_builds: bool,
    /// `booted` stays false on a new server that is running.
    pub booted_lags: bool,
    /// A new server counts as booted although no machine is behind it.
    pub boots_without_machine: bool,
    /// The servers that were ordered are missing from the list.
    pub hides_ordered: bool,
    /// How long the reply to an order or a deletion takes. Another one in that time gets 500.
    pub action_time: Duration,
    /// A shell script that a new machine runs before it boots.
    pub first_boot: String,
    /// The folders of `.tools` that lie over a new machine's plain disk.
    pub layers: &'static [&'static str],
}

impl Default for Config {
    fn default() -> Self {
        Self {
            paging: Paging::Headers,
            max_page_size: 50,
            loose_types: false,
            max_label_length: 255,
            slow_builds: false,
            booted_lags: false,
            boots_without_machine: false,
            hides_ordered: false,
            action_time: Duration::ZERO,
            first_boot: String::new(),
            layers: &[],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paging {
    /// `X-Pagination-*` headers, and the last page again past the end.
    Headers,
    RepeatsLastPage,
    EmptyPastEnd,
    /// Every reply has the whole list.
    Ignored,
    /// `per-page` counts, and `page` does not.
    OnlyFirstPage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This status with the API's error body, which quotes the request. Nothing is done.
    Status(u16),
    /// This status from a proxy.
    Html(u16),
    DropAfterActing,
    EndlessBody,
    /// A page lacks its first entry.
    SkipEntry,
}
