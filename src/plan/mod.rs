//! Decisions, as pure functions of what the cluster wants and what the provider has. Nothing here
//! does I/O or reads a clock.

pub mod account;
pub mod balancer;
pub mod claims;
mod diff;
pub mod drain;
pub mod handover;
pub mod inspection_order;
pub mod lifecycle;
pub mod members;
pub mod node;
pub mod notice;
pub mod risks;
pub mod routes;
pub mod schedule;
pub mod service;
pub mod subject;
pub mod trial;
pub mod unattached;
pub mod world;
