//! What replicas agree on through Consul or Nomad.

pub mod slot;
