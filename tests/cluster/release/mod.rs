//! This build against what each release stored and offered, as `tests/releases` has it.

mod interface;
mod restored;
mod upgrade_local;
mod upgrade_serverscom;

use std::path::PathBuf;

use mooring_e2e::repository_path;

/// A folder for each format version.
fn releases() -> Vec<PathBuf> {
    let entries = std::fs::read_dir(repository_path("tests/releases")).unwrap();
    let mut folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    assert!(!folders.is_empty());
    folders
}
