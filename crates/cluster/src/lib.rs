//! Several nodes as one broker. openraft does election, replication and membership.
//!
//! The leader's broker decides as a single node does, and each of its batches is one entry of the Raft log. The
//! other brokers only apply them. Clients of any node are passed on to the leader.
//!
//! `wiring` builds the parts and [`Cluster`] runs them. From the bottom up:
//!
//! - Storage: `log`, `machine` and `snapshot` for Raft, `local` and `clock` for what this node knows of itself.
//! - `stalls` says whether this node works, and `commit_mark` what it knows to be committed.
//! - `rpc` calls the other nodes, and `consensus` is Raft on top of that.
//! - `probes` asks the other nodes how they are, and `leadership` lets the broker decide while this node leads.
//! - `founding`, `membership`, `handover`, `retention` and `watchdog` act on what the probes show.
//! - `barriers` commits an empty entry, for health checks and backups.
//! - `status` describes the cluster, `leader_tracker` finds its leader, and `forwarding` gets clients there.
//! - `server` answers the other nodes.
//!
//! `leaving` works on the folder of a node that does not run.

mod barriers;
mod clock;
mod cluster;
mod commit_mark;
mod consensus;
mod forwarding;
mod founding;
mod handover;
mod identity;
mod ids;
mod leader_tracker;
mod leadership;
mod leaving;
mod local;
mod log;
mod machine;
mod membership;
mod note;
mod peers;
mod probes;
mod retention;
mod rpc;
mod server;
mod settings;
mod snapshot;
mod stalls;
mod status;
mod time;
mod watchdog;
mod wiring;

use std::sync::{Mutex, MutexGuard};

pub use cluster::Cluster;
pub use forwarding::{ForwardedConnection, LeaderConnection};
pub use identity::{has_cluster_log, refuse_if_member};
pub use ids::NodeId;
pub use leadership::Prepare;
pub use leaving::{Departure, leave};
pub use peers::Peers;
pub use rpc::{ForwardedClient, Secret};
pub use settings::Settings;

trait Locked<T> {
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(|_| fail(&"a thread of the cluster has panicked"))
    }
}

/// For a failure of storage or of Raft itself.
fn fail(error: &dyn std::fmt::Display) -> ! {
    tracing::error!("{error}");
    duemq_engine::stop_at_once()
}
