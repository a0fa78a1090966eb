//! AMQP 1.0 values and messages, and their conversion to and from the properties of AMQP 0-9-1.
//!
//! Messages are stored in this encoding, so it stands apart from frames and performatives. The broker acts on
//! [`Properties`](duemq_fields::Properties), so a message's header and annotations are copied into those. Its sections
//! go along untouched, in an [`Envelope`](duemq_fields::Envelope) and the body.
//!
//! Decoding borrows from the input, allocates nothing and never panics. Encoding appends to a `Vec<u8>`.

mod address;
mod annotations;
mod basic;
mod composite;
mod deaths;
mod encoder;
mod error;
mod item;
mod message;
mod outgoing;
mod values;

pub use address::{Address, escaped, queue_address, unescaped};
pub use annotations::{annotate, as_headers, merge_annotations};
pub use basic::BasicMessage;
pub use composite::{Binary, Decode, Encode, Symbol, Symbols, Text, Timestamp};
pub use encoder::Encoder;
pub use error::DecodeError;
pub use item::{Item, Items, MAX_NESTING};
pub use message::{Header, MOST_HEAD_BYTES, MessageProperties, Sections, code, is_sound};
pub use outgoing::Outgoing;
pub use values::{as_table, write_table};
