//! The real engine on a fake clock, in a made-up world of servers, disks and processes.

mod histories;
mod incidents;
mod promises;
mod reference;
mod relays;
mod rules;
mod seeds;
mod shape;
mod supervisor;
mod templates;
mod world;
