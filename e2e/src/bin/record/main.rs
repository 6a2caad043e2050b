//! Runs a release of Mooring, and saves what it stored for the upgrade tests.
//! `scripts/record-release.sh` builds the release and calls this.

mod local;
mod recording;
mod serverscom;

use std::path::PathBuf;

pub struct Release {
    binary: PathBuf,
    /// Its source, for its CRD.
    source: PathBuf,
}

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let Ok([binary, source, folder]) = <[PathBuf; 3]>::try_from(arguments) else {
        eprintln!("usage: record BINARY SOURCE FOLDER");
        std::process::exit(2);
    };
    let release = Release { binary, source };
    serverscom::record(&release, &folder.join("serverscom")).await;
    local::record(&release, &folder.join("local")).await;
}
