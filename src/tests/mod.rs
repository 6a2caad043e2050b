//! Tests that span several layers of the crate.

pub mod simulation;
