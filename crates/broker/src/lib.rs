//! The whole broker as a state machine: the [core](duemq_core), and the sessions of its clients in every protocol.
//!
//! The engine drives it with real sockets, clocks and disks, and the simulator with made-up ones. Everything else
//! reaches it with a [`Query`] or a [`Command`].

mod broker;
mod connection;
mod lifecycle;
mod request;

pub use broker::Broker;
pub use connection::Connection;
pub use duemq_session::{Endpoints, Event, Flow, LIGHT_BYTES, Login, PeerCertificate, Received, Verdict, Visitor};
pub use lifecycle::{DismissClients, IsNew, Stop, TakesClients};
pub use request::{Command, Query};
