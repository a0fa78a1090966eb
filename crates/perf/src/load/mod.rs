//! Load: one thread that publishes, consumes and checks every message.

mod batch;
mod confirms;
mod consumer;
mod feed;
mod ids;
mod ledger;
mod links;
mod progress;
mod publisher;
mod pulse;
mod scatter;
mod step;

pub use batch::Cargo;
pub use feed::Quota;
pub use ids::Ids;
pub use ledger::{Latencies, Ledger, Stamp};
pub use scatter::Shuffle;
pub use step::{Outcome, Roles, Step};
