//! The client side of AMQP: where a broker is, and a connection to it.

mod broker;
mod connection;
mod inbox;
mod session;
mod socket;

pub use broker::{Broker, Secret};
pub use connection::{CHANNEL, Connection, HEARTBEAT_SECONDS, check_refusal};
pub use session::{Performative, SESSION, WINDOW};
