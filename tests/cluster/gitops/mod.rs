//! Declaring a balancer, keeping its address, and seeing each change before it happens.

mod declare;
mod health;
mod keep;
mod plan;
mod prune;
mod support;
