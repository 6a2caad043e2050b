//! Declaring a balancer, keeping its address, and seeing each change before it happens.

mod argo_cd;
mod declare;
mod health;
mod keep;
mod plan;
mod prune;
mod pull_request;
mod reserve;
mod support;
