//! What an operator tells a node of a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::ids::NodeId;
use crate::peers::Peers;
use crate::rpc::Secret;

pub struct Settings {
    pub node: NodeId,
    pub listen: SocketAddr,
    pub peers: Peers,
    pub secret: Secret,
    pub data_dir: PathBuf,
    /// A follower that hears no leader stands for election after one and a half to two times this.
    pub election_timeout: Duration,
}

impl Settings {
    /// How long an answer may take. A leader without a majority for this long, or a follower without a leader,
    /// closes its clients.
    pub(crate) fn answer_timeout(&self) -> Duration {
        2 * self.election_timeout
    }

    /// A write to the log or a turn of the broker that takes longer is a stall.
    pub(crate) fn stall_limit(&self) -> Duration {
        4 * self.election_timeout
    }
}
