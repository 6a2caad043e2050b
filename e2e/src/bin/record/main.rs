//! Runs a release of Mooring, and saves what it stored for the upgrade tests.
//! `scripts/record-release.sh` builds the release and calls this.

mod hosts;
mod local;
mod recording;
mod serverscom;

use std::path::PathBuf;

pub struct Release {
    binary: PathBuf,
    crds: PathBuf,
}

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let Ok([built, folder]) = <[PathBuf; 2]>::try_from(arguments) else {
        eprintln!("usage: record RELEASE_FOLDER OUTPUT_FOLDER");
        std::process::exit(2);
    };
    let release = Release {
        binary: built.join("mooring"),
        crds: built.join("crds"),
    };
    hosts::record(&release, &folder.join("hosts")).await;
    serverscom::record(&release, &folder.join("serverscom")).await;
    local::record(&release, &folder.join("local")).await;
}
