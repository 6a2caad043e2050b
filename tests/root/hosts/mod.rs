//! The `hosts` provider, on machines with systemd, sshd, APT, HAProxy, keepalived and nftables.

mod addresses;
mod adverts;
mod changes;
mod drain;
mod failover;
mod faults;
mod fitness;
mod gitops;
mod isolation;
mod keys;
mod lists;
mod load;
mod machine;
mod neighbours;
mod outage;
mod outdated;
mod pools;
mod postgres;
mod repairs;
mod setup;
mod support;
mod traffic;
mod two_networks;
mod updates;
mod upgrade;
