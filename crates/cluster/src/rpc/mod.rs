//! Calls between nodes: `link` is one connection, `versions` and then `protocol` are what is said on it, `client`
//! asks, `pipeline` does so without waiting for each answer, and `network` uses both for Raft.

mod client;
mod link;
mod network;
mod pipeline;
mod protocol;
mod versions;

pub(crate) use self::client::{Dialer, RpcClient};
pub use self::link::Secret;
pub(crate) use self::link::{IDLE_TIME, Link, Stream};
pub(crate) use self::network::Network;
pub use self::protocol::ForwardedClient;
pub(crate) use self::protocol::{Answer, Barrier, Call, Report, Request};
