//! The `local` provider, with real HAProxy processes and real connections.

mod addresses;
mod connections;
mod health;
mod lifecycle;
mod moves;
mod served;
mod steady;
mod traffic;
