//! Sockets on tokio: reading them in bursts, and relaying a client's bytes to a broker.

mod read_ahead;
mod relay;

pub use read_ahead::{ReadAhead, ReadAheadTcp, read_ahead_tcp};
pub use relay::{relay_to_socket_pair, relay_to_stream};
