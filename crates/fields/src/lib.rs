//! Field tables, arrays, values and message properties, in the encoding of AMQP 0-9-1.
//!
//! Arguments and properties are stored in this encoding too, so it stands apart from frames and methods.
//! Decoding borrows from the input, allocates nothing and never panics. Encoding appends to a `Vec<u8>`.
//! Strings are byte slices, because clients put binary data in them.

mod error;
mod owned;
mod primitive;
mod properties;
mod table;
mod text;
mod value;

pub use error::FieldError;
pub use owned::{ArrayBuf, TableBuf};
pub use primitive::{Reader, Writer};
pub use properties::{Envelope, Properties};
pub use table::{Array, Entries, Items, MAX_NESTING, Table};
pub use text::{is_unprintable, printable};
pub use value::Value;
