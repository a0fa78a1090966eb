//! Several nodes as one broker. openraft does election, replication and membership.
//!
//! The leader's broker decides as a single node does, and each of its batches is one entry of the Raft log. The
//! other brokers only apply them. Clients of any node are passed on to the leader.
//!
//! - `log`, `machine` and `snapshot` are Raft's storage, and `link`, `protocol`, `calls` and `answers` its network.
//! - `leadership` lets the broker decide while this node leads, and `passage` gets clients there.
//! - `survey` keeps an eye on the other nodes, for `founding`, `membership`, `time` and `status`.

mod answers;
mod calls;
mod founding;
mod identity;
mod ids;
mod leadership;
mod link;
mod log;
mod machine;
mod membership;
mod node;
mod note;
mod passage;
mod peers;
mod protocol;
mod snapshot;
mod status;
mod survey;
mod time;

use std::sync::{Mutex, MutexGuard};

pub use identity::refuse_if_member;
pub use ids::NodeId;
pub use leadership::Prepare;
pub use link::Secret;
pub use node::{Cluster, Settings};
pub use passage::{Guest, Passage, Way};
pub use peers::Peers;
pub use status::{NodeRole, NodeStatus, Status};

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
