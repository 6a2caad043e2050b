//! The controllers against the servers.com simulator.

mod annotations;
mod api_faults;
mod api_unknowns;
mod backends;
mod crd;
mod drain;
mod etcd_restore;
mod listeners;
mod node_initialisation;
mod node_lifecycle;
mod ownership;
mod refusals;
mod restart;
mod retained;
mod second_take_over;
mod services;
pub mod support;
mod take_over;
