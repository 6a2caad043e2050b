//! Test beds and cloud simulators for Mooring.
//!
//! They share no types with the product, so a wrong field name cannot pass on both sides.
//! A bed that cannot do its job panics, and shows the ends of its programs' logs as it is dropped.

pub mod argo_cd;
pub mod bed;
mod cases;
pub mod clouddk;
pub mod cluster;
pub mod control_plane;
pub mod forward_proxy;
pub mod hosts;
pub mod http_server;
pub mod janitor;
pub mod machine;
pub mod monitoring;
pub mod mooring;
pub mod net;
pub mod network;
pub mod process;
pub mod prometheus;
pub mod scratch;
pub mod serverscom;
pub mod wait;

use std::path::{Path, PathBuf};

/// The absolute path of a file in this repository.
pub fn repository_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(relative)
}
