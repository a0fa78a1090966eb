//! Load: one thread that publishes, consumes and checks every message.

mod batch;
mod confirms;
mod consumer;
mod feed;
mod ledger;
mod publisher;
mod pulse;
mod step;

pub use batch::Cargo;
pub use feed::Quota;
pub use ledger::{Latencies, Ledger};
pub use step::{Outcome, Roles, Step};
