//! A connection's life: opening, heartbeats, back-pressure and closing.

use std::collections::BTreeSet;

use duemq_store::BatchIndex;
use duemq_wire::{HEARTBEAT, Method, TableBuf, Value};

use super::channel::Channel;
use super::output::Output;
use super::{Endpoints, Event};
use crate::broker::{Broker, Caller, DiskState};
use crate::ids::{ChannelId, ConnectionId, ConsumerId, IdMap, QueueId, VhostId};
use crate::refusal::Refusal;
use crate::time::{Moment, Span};

/// The largest frame before the client has logged in.
const HANDSHAKE_FRAME_MAX: u32 = 8192;
/// How long a client has to answer `connection.close`, or to read its last frames.
const CLOSING_TIME: Span = Span(3000);
/// A tick is half a heartbeat. Ticks are counted, not time, so that a pause of the broker drops nobody.
const MOST_SILENT_TICKS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    AwaitingHeader,
    AwaitingStartOk,
    Authenticating,
    AwaitingTuneOk,
    AwaitingOpen,
    Running,
    /// The broker has sent `connection.close`.
    AwaitingCloseOk,
    /// Likewise, but frames can no longer be told apart, so all input is ignored.
    Unreadable,
    /// The client has sent `connection.close`, and is to close the socket once it has the answer.
    Closed,
    /// The socket is closed once the output is sent.
    Finished,
}

/// Why a connection is not read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pause {
    Login,
    /// The client does not read its answers.
    Answers,
    /// The log or a checkpoint is behind.
    Throttled,
    /// The disk is nearly full, and the client was told.
    Blocked,
    /// Its deadlines are too dense. See [`super::pacing`].
    Paced(Moment),
}

#[derive(Default)]
pub(super) struct Liveness {
    pub has_sent: bool,
    pub silent_ticks: u8,
    /// The next heartbeat tick, or the end of the time for the handshake or for closing.
    pub next_tick: Moment,
    /// When a delivery may run into its consumer timeout.
    pub next_timeout: Option<Moment>,
    wake: Option<Moment>,
}

pub struct Connection {
    pub id: ConnectionId,
    pub endpoints: Endpoints,
    pub connected_at_epoch_ms: u64,
    pub client_properties: TableBuf,
    pub mechanism: &'static str,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat: u16,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub(crate) caller: Caller,
    pub(crate) exclusive_queues: BTreeSet<QueueId>,
    pub(super) phase: Phase,
    pub(super) pause: Option<Pause>,
    pub(super) channels: IdMap<u16, Box<Channel>>,
    pub(super) output: Output,
    pub(super) liveness: Liveness,
    /// Consumers that wait for room in the output.
    pub(super) stalled: Vec<ConsumerId>,
    /// Channels with publishes that are not confirmed yet.
    pub(super) unconfirmed: Vec<u16>,
    /// Its share of `Sessions::pending_bytes`.
    pub(super) pending_bytes: u64,
}

impl Endpoints {
    /// As RabbitMQ names a connection: "127.0.0.1:50000 -> 127.0.0.1:5672".
    pub fn name(&self, id: ConnectionId) -> String {
        if self.are_in_process() { format!("internal.{}", id.0) } else { format!("{} -> {}", self.peer, self.local) }
    }

    /// A test for the connection with this name, which formats nothing.
    pub fn named(name: &str) -> impl Fn(&Connection) -> bool + use<> {
        let id = name.strip_prefix("internal.").and_then(|id| id.parse().ok()).map(ConnectionId);
        let ends = name.split_once(" -> ").and_then(|(peer, local)| peer.parse().ok().zip(local.parse().ok()));
        move |it| match it.endpoints.are_in_process() {
            true => id == Some(it.id),
            false => ends == Some((it.endpoints.peer, it.endpoints.local)),
        }
    }
}

impl Connection {
    pub fn name(&self) -> String {
        self.endpoints.name(self.id)
    }

    /// `None` before the login and after the close.
    pub fn user(&self) -> Option<&str> {
        self.caller
            .user
            .as_deref()
            .filter(|_| matches!(self.phase, Phase::AwaitingTuneOk | Phase::AwaitingOpen | Phase::Running))
    }

    /// `None` unless the connection is open.
    pub fn vhost(&self) -> Option<VhostId> {
        (self.phase == Phase::Running).then_some(self.caller.vhost)
    }

    /// In RabbitMQ's words.
    pub fn state_name(&self) -> &'static str {
        match (self.phase, self.pause) {
            (Phase::Running, None) => "running",
            (Phase::Running, Some(Pause::Blocked)) => "blocked",
            (Phase::Running, Some(_)) => "flow",
            _ if self.is_closing() => "closing",
            _ => "starting",
        }
    }

    pub fn channels(&self) -> impl ExactSizeIterator<Item = (u16, &Channel)> {
        self.channels.iter().map(|(number, channel)| (*number, &**channel))
    }

    #[inline]
    pub(super) fn channel(&mut self, number: u16) -> &mut Channel {
        self.channels.get_mut(&number).expect("the channel is open")
    }

    pub(super) fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::AwaitingCloseOk | Phase::Unreadable | Phase::Closed | Phase::Finished)
    }

    pub(super) fn understands(&self, capability: &str) -> bool {
        let capabilities = self.client_properties.as_table().get("capabilities");
        matches!(capabilities, Some(Value::Table(all)) if all.get(capability) == Some(Value::Bool(true)))
    }
}

/// Channel 0, which carries the connection's own methods.
pub(super) fn control(connection: ConnectionId) -> ChannelId {
    ChannelId { connection, number: 0 }
}

/// The text of a `close` method, cut to fit.
pub(super) fn reply_text(refusal: &Refusal) -> String {
    let mut text = refusal.to_string();
    text.truncate(text.floor_char_boundary(255));
    text
}

impl Broker {
    /// Takes on a new socket, unless the broker is stopping or has all the connections that it may have.
    pub fn connect(&mut self, endpoints: Endpoints) -> Option<ConnectionId> {
        let limits = self.config.limits;
        if self.upkeep.stopping || self.sessions.connections.len() >= limits.max_connections {
            tracing::warn!(peer = %endpoints.peer, "refused a connection: the limit is {}, or the broker is stopping", limits.max_connections);
            return None;
        }
        let id = ConnectionId(self.sessions.next_id());
        // Until the login it is a user without a name, who may do nothing.
        let mut caller = Caller::new(VhostId::default(), Some("".into()));
        caller.connection = Some(id);
        let connection = Connection {
            id,
            endpoints,
            connected_at_epoch_ms: self.clock.epoch_ms(),
            client_properties: TableBuf::default(),
            mechanism: "",
            frame_max: HANDSHAKE_FRAME_MAX,
            channel_max: 0,
            heartbeat: 0,
            bytes_received: 0,
            bytes_sent: 0,
            caller,
            exclusive_queues: BTreeSet::new(),
            phase: Phase::AwaitingHeader,
            pause: None,
            channels: IdMap::default(),
            output: Output::default(),
            liveness: Liveness::default(),
            stalled: Vec::new(),
            unconfirmed: Vec::new(),
            pending_bytes: 0,
        };
        self.sessions.connections.insert(id, Box::new(connection));
        self.statistics.connections_opened += 1;
        self.tick_after(id, Some(Span(limits.handshake_timeout_ms)));
        Some(id)
    }

    /// To be called when the socket is closed or has failed.
    pub fn disconnect(&mut self, id: ConnectionId) {
        if self.sessions.connections.contains_key(&id) {
            self.end_session(id, Phase::Finished);
            self.tick_after(id, None);
            if let Some(connection) = self.sessions.connections.remove(&id) {
                connection.output.forget(&mut self.sessions.output_bytes);
            }
            self.statistics.connections_closed += 1;
        }
    }

    pub(super) fn drop_connection(&mut self, id: ConnectionId) {
        self.disconnect(id);
        self.sessions.events.push_back(Event::Close(id));
    }

    /// Closes a connection politely, with a reason.
    pub fn close_connection(&mut self, id: ConnectionId, reason: &Refusal) {
        self.fail_connection(id, reason, (0, 0));
    }

    pub(crate) fn close_connections(&mut self, which: impl Fn(&Connection) -> bool, reason: &Refusal) {
        let ids: Vec<_> =
            self.connections().filter(|connection| which(connection)).map(|connection| connection.id).collect();
        ids.into_iter().for_each(|id| self.close_connection(id, reason));
    }

    pub(super) fn fail_connection(&mut self, id: ConnectionId, refusal: &Refusal, (class_id, method_id): (u16, u16)) {
        let Some(connection) = self.connection(id).filter(|connection| !connection.is_closing()) else { return };
        if connection.phase == Phase::AwaitingHeader {
            return self.drop_connection(id);
        }
        tracing::info!(connection = connection.name(), "closing a connection: {refusal}");
        self.end_session(id, Phase::AwaitingCloseOk);
        let text = reply_text(refusal);
        let close = Method::ConnectionClose {
            reply_code: refusal.code.code(),
            reply_text: text.as_bytes(),
            class_id,
            method_id,
        };
        self.say(control(id), close);
    }

    /// Gives back all that the connection holds, and starts the time for closing.
    pub(super) fn end_session(&mut self, id: ConnectionId, phase: Phase) {
        self.flush_confirms(id);
        let connection = self.sessions.connection(id);
        connection.phase = phase;
        connection.liveness.next_timeout = None;
        let (numbers, was_paused): (Vec<_>, _) =
            (connection.channels.keys().copied().collect(), connection.pause.take());
        // No channel may be handed the messages that another one gives back.
        numbers.iter().for_each(|&number| self.cancel_consumers(ChannelId { connection: id, number }));
        numbers.into_iter().for_each(|number| self.remove_channel(ChannelId { connection: id, number }));
        while let Some(queue) = self.sessions.connection(id).exclusive_queues.pop_first() {
            self.remove_queue(queue);
        }
        self.sessions.events.extend(was_paused.map(|_| Event::Resume(id)));
        self.tick_after(id, Some(CLOSING_TIME));
    }

    pub(super) fn tick_after(&mut self, id: ConnectionId, span: Option<Span>) {
        self.sessions.connection(id).liveness.next_tick =
            span.map_or(Moment::NEVER, |span| self.clock.now().after(span));
        self.set_wake(id);
    }

    pub(super) fn set_wake(&mut self, id: ConnectionId) {
        let Connection { liveness, pause, .. } =
            &mut **self.sessions.connections.get_mut(&id).expect("the connection exists");
        let resume = if let Some(Pause::Paced(until)) = pause { *until } else { Moment::NEVER };
        let next = liveness.next_tick.min(liveness.next_timeout.unwrap_or(Moment::NEVER)).min(resume);
        self.sessions.agenda.set(id, liveness.wake.get_or_insert(Moment::NEVER), next);
    }

    pub(super) fn schedule_heartbeat(&mut self, id: ConnectionId) {
        let seconds = self.sessions.connection(id).heartbeat;
        self.tick_after(id, (seconds > 0).then_some(Span(u64::from(seconds) * 500)));
    }

    pub(crate) fn tend_connections(&mut self) {
        let now = self.clock.now();
        while let Some(id) = self.sessions.agenda.due(now) {
            let connection = self.sessions.connection(id);
            match connection.pause {
                Some(Pause::Paced(until)) if until <= now => self.end_pace(id),
                _ if connection.liveness.next_tick <= now => self.tick(id),
                _ => self.check_consumer_timeouts(id),
            }
        }
        if !self.sessions.throttled.is_empty() {
            self.review_throttled();
        }
    }

    fn tick(&mut self, id: ConnectionId) {
        let connection = self.sessions.connection(id);
        if connection.phase != Phase::Running {
            if !connection.is_closing() {
                tracing::info!(connection = connection.name(), "closing a connection: its handshake took too long");
            }
            return self.drop_connection(id);
        }
        // What a throttled publisher sends is not read, so its silence means nothing.
        connection.liveness.silent_ticks +=
            u8::from(!matches!(connection.pause, Some(Pause::Throttled | Pause::Blocked | Pause::Paced(_))));
        if connection.liveness.silent_ticks > MOST_SILENT_TICKS {
            tracing::warn!(
                connection = connection.name(),
                "closing a connection: missed heartbeats, timeout {} s",
                connection.heartbeat
            );
            return self.drop_connection(id);
        }
        if !std::mem::take(&mut connection.liveness.has_sent) && connection.output.len() == 0 {
            self.answer(id, BatchIndex::default(), |out, _| out.extend_from_slice(&HEARTBEAT));
        }
        self.schedule_heartbeat(id);
    }

    /// Stops reading from a connection until messages are welcome again.
    pub(super) fn throttle(&mut self, id: ConnectionId) {
        self.sessions.throttled.push_back(id);
        self.sessions.connection(id).pause = Some(Pause::Throttled);
    }

    fn review_throttled(&mut self) {
        if self.may_publish() {
            while let Some(id) = self.sessions.throttled.pop_front() {
                let Some(connection) = self.sessions.connections.get_mut(&id) else { continue };
                if connection.pause.take() == Some(Pause::Blocked) && connection.understands("connection.blocked") {
                    self.say(control(id), Method::ConnectionUnblocked);
                }
                self.sessions.events.push_back(Event::Resume(id));
            }
        } else if self.upkeep.disk != DiskState::Roomy {
            // Those who were told are at the front.
            for at in (0..self.sessions.throttled.len()).rev() {
                let id = self.sessions.throttled[at];
                let Some(connection) = self.sessions.connections.get_mut(&id).filter(|it| it.pause.is_some()) else {
                    continue;
                };
                if connection.pause.replace(Pause::Blocked) == Some(Pause::Blocked) {
                    break;
                }
                if connection.understands("connection.blocked") {
                    self.say(control(id), Method::ConnectionBlocked { reason: b"low on disk" });
                }
            }
        }
    }
}
