//! Everything that outlives a connection: the [`Catalog`] of definitions, and the messages in queues and exchanges.
//!
//! [`State`] hands out no way to change them but [`State::append`], which logs a [`Record`] and applies it. Applying
//! decides nothing: it never routes, matches a pattern or asks the time. So recovery and replicas, which only apply,
//! arrive at the same state, and [`State::digest`] can prove it.

mod audit;
mod backlog;
mod catalog;
mod definition;
mod format;
mod forwarding;
mod held;
mod history;
mod ids;
mod message;
mod messages;
mod record;
mod salvage;
mod state;
mod storage;
mod time;
mod window;

pub use backlog::{
    Attempts, Backlog, BacklogReader, BacklogScan, Counts, DeathReason, DeliveryState, Due, Forecast, ForecastPart,
    LevelCounters, Position, Queued, Tally, Unsettled,
};
pub use catalog::{Catalog, Change, Exchange, Parameters, Queue, Vhost};
pub use definition::*;
pub use format::record_ends;
pub use held::{
    Cancellation, CancellationId, Cancellations, Held, HeldReader, Names, Pending, Secret, Selected, Selection,
    SelectionCursor, Timer, TimerClock, Track,
};
pub use history::{EVENTS_OF_AN_ID, Event, EventKind, HistoryReader, Period, Periods, Subject};
pub use ids::*;
pub use message::{Arena, BCC, Editor, Message, Repeat, Schedule, Series, Served, Size, without_bcc};
pub use record::{Record, Source, Target, Targets};
pub use salvage::{Findings, Holding, Remains, Saved};
pub use state::{GroupScan, Replication, State};
pub use time::{Moment, Span, StoredClock};
pub use window::Window;
