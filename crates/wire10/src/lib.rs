//! The frames and performatives of AMQP 1.0, for both ends of a connection. Their values are [`duemq_sections`]'s.
//!
//! Decoding borrows from the input, allocates nothing and never panics. Encoding appends to a `Vec<u8>`.

mod frame;
mod performatives;

pub use frame::{
    AMQP_HEADER, Frame, FrameError, FrameKind, HEARTBEAT, LEAST_FRAME_MAX, SASL_HEADER, begin_frame, end_frame,
    write_frame, write_sasl_frame,
};
pub use performatives::*;
