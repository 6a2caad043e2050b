//! The `local` provider, with real HAProxy processes and real connections.

mod addresses;
mod connections;
mod defaults;
mod drain;
mod health;
mod lifecycle;
mod metrics;
mod moves;
mod nodes;
mod roles;
mod served;
mod steady;
mod traffic;
