//! The built binary against a real kube-apiserver. These tests need no root.

mod chaos;
mod chart;
mod chart_policy;
mod check;
mod clouddk;
mod completions;
mod connection;
mod gitops;
mod leader_election;
mod local;
mod manifests;
mod monitoring;
mod operation;
mod release;
mod serverscom;
mod start_errors;
mod validation;
mod verify;

const MOORING: &str = env!("CARGO_BIN_EXE_mooring");
