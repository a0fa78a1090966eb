//! What every protocol needs: output that waits for the sync, back-pressure, budgets, logins and heartbeats.
//!
//! [`Sessions`] pairs each client's [`Transport`] with the state of its [`Protocol`]. Bytes come in as arguments, and
//! what the owner of the sockets is to do goes out as [`Event`]s.

pub mod login;

mod allowance;
mod context;
mod endpoints;
mod hub;
mod link_counts;
mod look_ahead;
mod output;
mod protocol;
mod sessions;
mod transport;
mod visitor;
mod watch;

pub use context::{Context, Writer};
pub use duemq_token::Verdict;
pub use endpoints::Endpoints;
pub use hub::{Event, SessionCounts};
pub use link_counts::LinkCounts;
pub use login::Login;
pub use look_ahead::LookAhead;
pub use protocol::Protocol;
pub use sessions::{LIGHT_BYTES, Received, Session, Sessions};
pub use transport::{Ending, Flow, Transport};
pub use visitor::{PeerCertificate, Visitor};
