//! The real broker and store, on virtual time and a disk in memory. See `docs/simulator.md`.
//!
//! - [`Disk`], [`Node`] and [`Client`] stand in for the file system, the engine and a program.
//! - [`simulate`] drives them with a seeded workload and faults, and compares each step with a model and two replicas.
//! - [`fuzzing`] turns any bytes into input for them.

mod client;
mod comparison;
mod disk;
mod faults;
pub mod forgery;
pub mod fuzzing;
mod interpreter;
mod link_client;
mod model;
mod node;
mod replicas;
mod requests;
mod salvage;
mod simulation;
mod totals;
mod workload;

pub use client::{Client, Letter, Reply};
pub use disk::{Disk, Syncs};
pub use link_client::{Heard, LinkClient, annotations, sections};
pub use node::{Node, START};
pub use replicas::replica_of;
pub use simulation::{Failure, Options, Sabotage, simulate};
pub use totals::Totals;
