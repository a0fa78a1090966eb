//! Joins the core and the sessions. The calls for connections are described at [`Sessions`].

use std::sync::Arc;
use std::time::Duration;

use duemq_core::{ClockReading, ConnectionId, Core, Refusal, RefusalKind};
use duemq_session::{Event, Login, Received, Sessions, Verdict, Visitor};
use duemq_store::{Backup, Folder, Loaded, ReadId, StoreError};

use crate::connection::Connection;

pub struct Broker {
    core: Core,
    sessions: Sessions<Connection>,
}

impl Broker {
    pub fn new(core: Core) -> Self {
        Self { core, sessions: Sessions::default() }
    }

    #[inline]
    pub fn core(&self) -> &Core {
        &self.core
    }

    #[inline]
    pub fn core_mut(&mut self) -> &mut Core {
        &mut self.core
    }

    pub fn sessions(&self) -> &Sessions<Connection> {
        &self.sessions
    }

    pub fn connect(&mut self, visitor: impl Into<Visitor>) -> Option<ConnectionId> {
        self.sessions.connect(&mut self.core, visitor.into())
    }

    pub fn disconnect(&mut self, id: ConnectionId) {
        self.sessions.disconnect(&mut self.core, id);
    }

    pub fn receive(&mut self, id: ConnectionId, input: &[u8]) -> Received {
        self.sessions.receive(&mut self.core, id, input)
    }

    pub fn pace(&mut self, id: ConnectionId) -> bool {
        self.sessions.pace(&mut self.core, id)
    }

    pub fn logged_in(&mut self, login: &Login, verdict: Verdict) {
        self.sessions.logged_in(&mut self.core, login, verdict);
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.sessions.poll_event(&mut self.core)
    }

    pub fn output(&self, id: ConnectionId) -> impl Iterator<Item = &[u8]> {
        self.sessions.output(id)
    }

    pub fn sent(&mut self, id: ConnectionId, count: usize) {
        self.sessions.sent(&mut self.core, id, count);
    }

    /// Closes a connection politely. The client is told `reason`.
    pub fn close_connection(&mut self, id: ConnectionId, reason: &str) {
        self.sessions.close(&mut self.core, id, &Refusal { kind: RefusalKind::Forced, text: reason.into() });
    }

    /// Takes the result of a read from [`Core::poll_read`], and gives the read that commands were told to wait for.
    pub fn finish_read(&mut self, loaded: Loaded) -> ReadId {
        let read = self.core.finish_read(loaded);
        self.sessions.finish_read(&mut self.core, read);
        read
    }

    /// Does one slice of everything that is due.
    pub fn advance(&mut self) {
        self.core.advance();
        self.sessions.advance(&mut self.core);
    }

    /// How long [`Self::advance`] has nothing to do, unless something comes in.
    pub fn idle_for(&self) -> Duration {
        self.core.idle_for().min(self.core.clock().until(self.sessions.next_moment(&self.core)))
    }

    /// Closes every connection and asks for a last checkpoint. Go on until [`Self::has_stopped`].
    pub fn stop(&mut self) {
        self.dismiss_clients("shutdown");
        self.core.request_checkpoint();
    }

    /// Closes every connection, takes no more, and stops the timers.
    pub fn dismiss_clients(&mut self, reason: &str) {
        self.core.begin_stopping();
        let reason = format!("broker forced connection closure with reason '{reason}'");
        let ids: Vec<_> = self.sessions.iter().map(|session| session.transport.id).collect();
        ids.into_iter().for_each(|id| self.close_connection(id, &reason));
        self.core.withdraw_offers();
    }

    pub fn has_stopped(&self) -> bool {
        self.core.has_stopped() && self.sessions.is_empty()
    }

    /// See [`Core::reload`].
    pub fn reload(&mut self, folder: Arc<dyn Folder>, reading: ClockReading) -> Result<Backup, StoreError> {
        self.sessions.clear();
        self.core.reload(folder, reading)
    }
}
