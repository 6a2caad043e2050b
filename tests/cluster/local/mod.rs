//! The `local` provider, with real HAProxy processes and real connections.

mod connections;
mod health;
mod lifecycle;
mod served;
mod traffic;
