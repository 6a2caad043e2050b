//! The `hosts` provider, on machines with systemd, sshd, APT, HAProxy, keepalived and nftables.

mod addresses;
mod changes;
mod drain;
mod failover;
mod faults;
mod gitops;
mod isolation;
mod keys;
mod lists;
mod load;
mod outage;
mod outdated;
mod postgres;
mod setup;
mod support;
mod traffic;
mod upgrade;
