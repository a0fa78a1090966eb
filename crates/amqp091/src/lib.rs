//! AMQP 0-9-1 as RabbitMQ speaks it: frames in, operations of the core, frames out.

mod channel;
mod connection;
mod consuming;
mod deliveries;
mod exception;
mod frames;
mod handshake;
mod incoming;
mod methods;
mod publishing;
mod settling;
mod topology;
mod transaction;

pub use channel::{Channel, ChannelTraffic};
pub use connection::Connection;
pub use exception::reply_code;

/// The queue that stands for direct replies, which go straight to the requester's channel.
const REPLY_QUEUE: &[u8] = b"amq.rabbitmq.reply-to";

/// A count in a reply has 32 bits.
fn saturated(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
