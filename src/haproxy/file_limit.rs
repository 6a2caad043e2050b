//! Fits the connection limit to the limit on open files. With too few files, HAProxy passes its
//! configuration check and then fails to start.

use crate::model::{Config, Role};

/// What HAProxy opens for its threads, its stats socket and its own use.
const SPARE_FILES: u64 = 400;
/// The number of sockets is rounded up to this step, so that a lowered limit seldom changes with
/// the nodes.
const SOCKET_STEP: u64 = 200;

fn overhead(config: &Config) -> u64 {
    let sockets = config.listeners.iter().map(|listener| {
        // While a node is cordoned, every node is checked twice.
        let is_cordoned = listener.backends.iter().any(|it| it.role == Role::Cordoned);
        2 + listener.backends.len() as u64 * (1 + u64::from(is_cordoned))
    });
    SPARE_FILES + sockets.sum::<u64>().next_multiple_of(SOCKET_STEP)
}

pub fn files_needed(config: &Config) -> u64 {
    overhead(config) + 2 * u64::from(config.tuning.connection_limit.unwrap_or_default())
}

/// The configuration with its connection limit lowered to what `files` allows. `None` means no
/// limit on files.
pub fn within_file_limit(config: &Config, files: Option<u64>) -> Config {
    let mut config = config.clone();
    if let Some(files) = files.filter(|files| *files < files_needed(&config)) {
        let connections = files.saturating_sub(overhead(&config)) / 200 * 100;
        config.tuning.connection_limit = connections.max(1).try_into().ok();
    }
    config
}
