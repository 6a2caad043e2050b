//! The `hosts` provider, on machines with systemd, sshd, APT, HAProxy, keepalived and nftables.

mod addresses;
mod failover;
mod faults;
mod gitops;
mod outage;
mod setup;
mod support;
mod traffic;
