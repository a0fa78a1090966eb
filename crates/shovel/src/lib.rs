//! Shovels move messages between DueMQ and any AMQP 0-9-1 broker.
//!
//! - `link`, `target`, `ledger` and `mover` are the moving itself, which `duemq migrate` uses too.
//! - `entrance` and `spares` serve only that command.
//! - `definition`, `requests`, `shovel` and `supervisor` run the shovels that are stored as parameters.
//! - `status` shows them.

mod definition;
mod entrance;
mod ledger;
mod link;
mod mover;
mod requests;
mod shovel;
mod spares;
mod status;
mod supervisor;
mod target;
mod tls;
mod uri;

pub use entrance::Entrance;
pub use link::Link;
pub use mover::{Care, Ending, Intake, Move, Progress, Quota, release};
pub use status::{ShovelStatus, add_routes, restart, statuses};
pub use supervisor::Shovels;
pub use target::Target;
pub use uri::Uri;

/// The component of a shovel's parameter.
pub const COMPONENT: &str = "shovel";
