//! A Kubernetes cloud controller manager. The crate is a program: [`main`] is its only public item.
//!
//! Dependencies point one way: `cli` → `controllers` → `plan` → `model` → `api`. Controllers reach
//! a cloud through the traits in `providers`, which know nothing of Kubernetes clients. `haproxy`
//! serves two of them, and knows neither.

mod api;
mod cli;
mod controllers;
mod digest;
mod haproxy;
mod model;
mod plan;
mod providers;
mod runtime;
#[cfg(test)]
mod tests;

pub use cli::main;
