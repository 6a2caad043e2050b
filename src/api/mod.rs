//! What users write and read: the L4Balancer, its conditions and the annotations, and the parts of
//! Kubernetes' own objects that Mooring uses.

pub mod annotations;
pub mod conditions;
pub mod crd;
pub mod durations;
pub mod events;
pub mod names;
pub mod objects;
pub mod safeguard;
pub mod schema;
pub mod seconds;
pub mod settings;
pub mod spec;
pub mod status;
pub mod validate;
pub mod values;
