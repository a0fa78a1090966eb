//! The broker as a state machine. Time and bytes come in as arguments, and bytes, log batches and disk jobs
//! go out as values. It opens no socket, starts no thread and asks no clock.
//!
//! - `amqp` turns the frames of a connection into operations, and their results into frames.
//! - `broker` has the operations. They *decide*: a request and the time give records.
//! - `state` *applies* records, the same way live and in recovery. It never routes or asks the time.

mod amqp;
mod arguments;
mod broker;
mod config;
mod definition;
mod ids;
mod message;
mod pattern;
mod record;
mod refusal;
mod routing;
mod salvage;
mod settings;
mod state;
mod time;
mod timing;
mod window;

pub use amqp::{Channel, ChannelTraffic, Connection, Endpoints, Event, Login, Received};
pub use arguments::{Origin, check_policy};
pub use broker::*;
pub use config::{Config, Limits};
pub use definition::*;
pub use ids::*;
pub use message::{Message, Repeat, Schedule};
pub use pattern::Pattern;
pub use refusal::Refusal;
pub use salvage::{Findings, Holding, Remains};
pub use settings::*;
pub use state::*;
pub use time::{ClockReading, Moment, Span};
pub use timing::{When, is_instruction};
