//! Sockets on tokio: reading a proxy's header, reading them in bursts, and relaying a client's bytes to a broker.

mod proxy_protocol;
mod read_ahead;
mod relay;

pub use proxy_protocol::read_proxy_header;
pub use read_ahead::{ReadAhead, ReadAheadTcp, read_ahead_tcp};
pub use relay::{relay_to_socket_pair, relay_to_stream};
