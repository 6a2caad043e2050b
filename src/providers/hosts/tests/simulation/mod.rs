//! The real provider in virtual time, between stand-ins for the machines and for the clusters'
//! controllers. A seed fixes everything that happens.

mod cluster;
mod machines;
mod referee;
mod scenarios;
mod soak;
mod world;
