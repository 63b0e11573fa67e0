//! What replicas agree on through Consul or Nomad.

pub mod share;
pub mod slot;
pub mod store;
