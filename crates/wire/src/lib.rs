//! The AMQP 0-9-1 wire format as RabbitMQ speaks it: frames, methods, content and reply codes.
//! The field tables and properties inside them are those of [`duemq_fields`].
//!
//! Decoding borrows from the input, allocates nothing and never panics. Encoding appends to a `Vec<u8>`.
//! Strings are byte slices, because clients put binary data in them.
//!
//! ```
//! use duemq_wire::{Frame, Method};
//!
//! let ack = Method::BasicAck { delivery_tag: 7, multiple: false };
//! let mut out = Vec::new();
//! ack.write_frame(1, &mut out);
//!
//! let frame = Frame::parse(&out, 131_072)?.expect("the frame is whole");
//! assert_eq!(Method::decode(frame.payload)?, ack);
//! # Ok::<(), duemq_wire::WireError>(())
//! ```

mod client;
mod content;
mod error;
mod frame;
mod method;

pub use client::{ClientHandshake, ClientLogin, Tuning};
pub use content::{ContentHeader, write_content, write_content_with};
pub use duemq_fields::{
    Array, ArrayBuf, Entries, FieldError, Items, MAX_NESTING, Properties, Table, TableBuf, Value, is_unprintable,
    printable,
};
pub use error::{ReplyCode, WireError};
pub use frame::{FRAME_OVERHEAD, Frame, FrameKind, HEARTBEAT, PROTOCOL_HEADER};
pub use method::Method;
