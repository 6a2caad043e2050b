//! Cloud.dk balancers, on machines with real systemd, sshd, APT and HAProxy.

mod access;
mod gitops;
mod lifecycle;
mod loading;
mod metrics;
mod ports;
mod setup;
mod support;
mod updates;
