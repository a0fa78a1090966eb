//! The operations and their views. A `vhost` of `None` stands for all that the caller may see, and a `bool`
//! that a declare or a `set_` gives says whether the object is new.

mod bindings;
mod channels;
mod cluster;
mod connections;
mod exchanges;
mod export;
mod features;
mod health;
mod import;
mod import_file;
mod import_report;
mod lookups;
mod messages;
mod metrics;
mod new_schedule;
mod node;
mod overview;
mod parameters;
mod permissions;
mod policies;
mod queues;
mod replay;
mod schedule_lines;
mod schedules;
mod totals;
mod users;
mod vhosts;

pub use self::bindings::*;
pub use self::channels::*;
pub use self::cluster::*;
pub use self::connections::*;
pub use self::exchanges::*;
pub use self::features::*;
pub use self::health::*;
pub use self::import_report::*;
pub use self::messages::*;
pub use self::metrics::*;
pub use self::new_schedule::*;
pub use self::node::*;
pub use self::overview::*;
pub use self::parameters::*;
pub use self::permissions::*;
pub use self::policies::*;
pub use self::queues::*;
pub use self::replay::*;
pub use self::schedule_lines::LinesQuery;
pub use self::schedules::*;
pub use self::users::*;
pub use self::vhosts::*;

/// Copies borrowed text for a closure that goes to the broker's thread.
macro_rules! own {
    ($($name:ident),*) => { $(let $name = $name.to_owned();)* };
}

use own;

/// Checks the name of something new that the core takes as it comes.
fn check_name(kind: &str, name: &str) -> crate::Result<()> {
    if name.is_empty() {
        crate::error::invalid!("a {kind} needs a name");
    }
    crate::json::short(format_args!("a {kind}'s name"), name).map(drop)
}
