//! AMQP 1.0 as RabbitMQ speaks it: frames in, operations of the core, frames out.

mod attaching;
mod connection;
mod deferred;
mod deliveries;
mod fault;
mod frames;
mod handshake;
mod link;
mod management;
mod publishing;
mod session;
mod settling;
mod transfers;

pub use connection::Connection;
pub use link::{Link, LinkRole};
pub use session::{HANDLE_MAX, Session};
pub use transfers::Windows;

/// Whether a client that begins with these bytes speaks AMQP 1.0, with or without SASL.
pub fn is_greeting(input: &[u8]) -> bool {
    input.starts_with(&duemq_wire10::SASL_HEADER) || input.starts_with(&duemq_wire10::AMQP_HEADER)
}
