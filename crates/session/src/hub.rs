//! What all connections share: the lists of those who wait for something, the budgets and the counts.

use std::collections::VecDeque;

use duemq_core::{ConnectionId, Parked, TimerQueue};

use crate::allowance::Allowance;
use crate::login::{Login, Outcome};

/// What the owner of the sockets is to do.
pub enum Event {
    /// Write what [`crate::Sessions::output`] has.
    Output(ConnectionId),
    /// Pass in what the paused connection has left, and read from it again.
    Resume(ConnectionId),
    /// Close the socket. The broker has forgotten the connection.
    Close(ConnectionId),
    Login(Box<Login>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SessionCounts {
    pub connections_opened: u64,
    pub connections_closed: u64,
    /// Those that are open now.
    pub channels: usize,
    pub channels_opened: u64,
    pub channels_closed: u64,
    /// Open channels that have published.
    pub publishers: u64,
    /// Publishes that ask for a confirm.
    pub published_for_confirm: u64,
    pub confirmed: u64,
    pub links: crate::LinkCounts,
}

#[derive(Default)]
pub(crate) struct Hub {
    pub events: VecDeque<Event>,
    /// Connections with new output.
    pub touched: VecDeque<ConnectionId>,
    /// Connections with output that waits for a sync.
    pub gated: Vec<ConnectionId>,
    /// Connections whose next publish waits for the disk.
    pub throttled: VecDeque<ConnectionId>,
    /// Whether the disk is nearly full, as the protocols were last told.
    pub is_disk_full: bool,
    pub allowance: Allowance,
    /// Connections that go on in the next turn.
    pub yielded: Vec<ConnectionId>,
    /// Logins that took no check, and whose protocols have yet to hear of them.
    pub decided: VecDeque<(ConnectionId, Outcome)>,
    pub reading: Parked<ConnectionId>,
    /// Connections that had a large buffer with little in it.
    pub oversized: Vec<ConnectionId>,
    pub timers: TimerQueue<ConnectionId>,
    /// Bytes in half-received messages and open transactions.
    pub pending_bytes: u64,
    pub counts: SessionCounts,
}
