//! The AMQP 0-9-1 wire format as RabbitMQ speaks it: frames, methods, content and field tables.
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

mod content;
mod error;
mod field;
mod frame;
mod method;
mod owned;
mod table;
mod text;
mod value;

pub use content::{ContentHeader, Properties, write_content};
pub use error::{ReplyCode, WireError};
pub use frame::{FRAME_OVERHEAD, Frame, FrameKind, HEARTBEAT, PROTOCOL_HEADER};
pub use method::Method;
pub use owned::{ArrayBuf, TableBuf};
pub use table::{Array, Entries, Items, MAX_NESTING, Table};
pub use text::{is_unprintable, printable};
pub use value::Value;
