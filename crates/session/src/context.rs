//! What a protocol can reach while it acts for one connection.

use duemq_core::{Core, Moment, Refusal, RefusalKind, Span, Wait, connections};
use duemq_store::{BatchIndex, Rope};

use crate::hub::{Event, Hub, SessionCounts};
use crate::transport::{Ending, Pause, Stage, Transport};

/// How long a client has to answer the broker's close, or to read its last bytes.
const CLOSING_TIME: Span = Span(3000);
/// A connection may always have this much pending, so that others cannot use up its share.
const FREE_PENDING_BYTES: u64 = 256 << 10;
/// The steps of work that one connection may cause before others have their turn.
const TURN_WORK: u64 = 6000;

pub struct Context<'a> {
    pub core: &'a mut Core,
    pub writer: Writer<'a>,
    /// The core's count of work at which its turn is over.
    turn_ends: u64,
}

/// The part of a [`Context`] that can be used while the core is borrowed.
pub struct Writer<'a> {
    pub(crate) transport: &'a mut Transport,
    pub(crate) hub: &'a mut Hub,
}

impl Writer<'_> {
    /// The buffer to append deliveries to. They go out once `after` is committed.
    #[inline]
    pub fn buffer(&mut self, after: BatchIndex) -> &mut Vec<u8> {
        self.rope(after).end()
    }

    /// Like [`Self::buffer`], with a way to append a large body without copying it.
    #[inline]
    pub fn rope(&mut self, after: BatchIndex) -> &mut Rope {
        if !std::mem::replace(&mut self.transport.listed.touched, true) {
            self.hub.touched.push_back(self.transport.id);
        }
        self.transport.output.buffer(after)
    }

    /// Appends what the client has asked for, to go out once `after` is committed.
    #[inline]
    pub fn answer(&mut self, after: BatchIndex, write: impl FnOnce(&mut Vec<u8>)) {
        let buffer = self.buffer(after);
        let before = buffer.len();
        write(buffer);
        self.transport.output.answer_bytes += self.buffer(after).len() - before;
    }

    /// Has [`crate::Protocol::check_timeouts`] called no later than this.
    #[inline]
    pub fn check_timeouts_by(&mut self, moment: Moment) {
        self.transport.next_timeout = self.transport.next_timeout.min(moment);
    }

    /// What the protocol keeps back because the client has no room for it. It counts like output that is not sent.
    pub fn withheld_bytes(&mut self) -> &mut usize {
        &mut self.transport.withheld_bytes
    }

    #[inline]
    pub fn counts(&mut self) -> &mut SessionCounts {
        &mut self.hub.counts
    }

    pub(crate) fn resume(&mut self) {
        if self.transport.pause.take().is_some() {
            self.hub.events.push_back(Event::Resume(self.transport.id));
        }
    }
}

impl<'a> Context<'a> {
    pub(crate) fn new(core: &'a mut Core, transport: &'a mut Transport, hub: &'a mut Hub) -> Self {
        Self { turn_ends: core.work() + TURN_WORK, core, writer: Writer { transport, hub } }
    }

    #[inline]
    pub fn transport(&self) -> &Transport {
        self.writer.transport
    }

    #[inline]
    pub fn counts(&mut self) -> &mut SessionCounts {
        self.writer.counts()
    }

    #[inline]
    pub fn now(&self) -> Moment {
        self.core.clock().now()
    }

    /// Whether the next request may be handled. If not, the connection is paused or gone.
    #[inline]
    pub fn may_go_on(&mut self) -> bool {
        let (is_turn_over, transport) = (self.is_turn_over(), &mut *self.writer.transport);
        match transport.stage {
            _ if transport.pause.is_some() => return false,
            Stage::Open { .. } if transport.output.has_too_many_answers(connections::output_limit(self.core)) => {
                transport.pause = Some(Pause::Answers);
            }
            Stage::Open { .. } if is_turn_over => self.wait(Wait::Turn),
            stage => return stage != Stage::Ending(Ending::Drop),
        }
        false
    }

    /// A request that does many things asks this between them, and then waits for [`Wait::Turn`].
    #[inline]
    pub fn is_turn_over(&self) -> bool {
        self.core.work() >= self.turn_ends
    }

    /// Stops reading from the connection until its request may be passed in again.
    pub fn wait(&mut self, wait: Wait) {
        let Writer { transport, hub } = &mut self.writer;
        transport.pause = Some(match wait {
            Wait::Read(read) => {
                hub.reading.park(read, transport.id);
                Pause::Read
            }
            Wait::Turn => {
                hub.yielded.push(transport.id);
                Pause::Turn
            }
        });
    }

    /// Whether the disk is nearly full. [`crate::Protocol::follow_disk`] is called with each change.
    #[inline]
    pub fn is_disk_full(&self) -> bool {
        self.writer.hub.is_disk_full
    }

    /// Whether this connection's messages are welcome.
    #[inline]
    pub fn may_publish(&self) -> bool {
        self.core.may_publish() || (self.transport().is_light && self.writer.hub.allowance.is_left(self.core))
    }

    /// Stops reading from the connection until messages are welcome again.
    pub fn throttle(&mut self) {
        self.writer.hub.throttled.push_back(self.writer.transport.id);
        self.writer.transport.pause = Some(Pause::Throttled);
    }

    /// Undoes [`Self::throttle`], for a protocol that has found another way to hold messages back.
    pub fn stop_throttling(&mut self) {
        if self.transport().is_throttled() {
            self.writer.resume();
        }
    }

    /// Has [`crate::Protocol::receive`] called once more, even if the client sends nothing.
    pub fn ask_for_turn(&mut self) {
        if self.transport().pause.is_none() {
            self.wait(Wait::Turn);
        }
    }

    /// The handshake is over. 0 turns heartbeats off.
    pub fn open(&mut self, heartbeat_seconds: u16) {
        self.open_unevenly(heartbeat_seconds, None);
    }

    /// Like [`Self::open`], for a client that bears silence for no longer than a time of its own.
    pub fn open_unevenly(&mut self, heartbeat_seconds: u16, client_limit: Option<Span>) {
        // Two ticks may pass between two frames.
        let ticks = [u64::from(heartbeat_seconds) * 500, client_limit.map_or(0, |limit| limit.0 / 3)];
        let tick = ticks.into_iter().filter(|ms| *ms > 0).min().map(Span);
        self.writer.transport.stage = Stage::Open { heartbeat_seconds, tick };
        self.writer.transport.schedule_heartbeat(self.core.clock().now());
    }

    /// Counts a channel of an open connection, unless the broker or the user has all that it may have.
    pub fn open_channel(&mut self) -> Result<(), Refusal> {
        let most = self.core.config().limits.max_channels;
        if self.counts().channels >= most {
            let text = format!("the broker has reached its limit of {most} channels");
            return Err(Refusal { kind: RefusalKind::Exhausted, text });
        }
        connections::open_channel(self.core, self.writer.transport.id)?;
        self.counts().channels += 1;
        self.counts().channels_opened += 1;
        Ok(())
    }

    /// To be called for each channel before its connection closes in the core.
    pub fn close_channel(&mut self) {
        connections::close_channel(self.core, self.writer.transport.id);
        self.counts().channels -= 1;
        self.counts().channels_closed += 1;
    }

    /// Starts the time for closing.
    pub fn end(&mut self, ending: Ending) {
        self.writer.transport.stage = Stage::Ending(ending);
        self.writer.transport.next_tick = self.now().after(CLOSING_TIME);
        self.writer.transport.next_timeout = Moment::NEVER;
        self.writer.resume();
    }

    /// Refuses to hold more bytes of half-received messages and open transactions than the broker may.
    pub fn check_pending(&self, more: u64) -> Result<(), Refusal> {
        let (most, Writer { transport, hub }) = (self.core.config().limits.max_pending_bytes, &self.writer);
        if hub.pending_bytes + more > most && transport.pending_bytes + more > FREE_PENDING_BYTES {
            let text = format!("half-sent messages and open transactions have reached the limit of {most} bytes");
            return Err(Refusal { kind: RefusalKind::Invalid, text });
        }
        Ok(())
    }

    /// Whether so many more pending bytes would leave most of that limit to others.
    pub fn has_pending_to_spare(&self, more: u64) -> bool {
        self.writer.hub.pending_bytes + more <= self.core.config().limits.max_pending_bytes / 4
    }

    /// Changes one `share` of the connection's pending bytes.
    pub fn set_pending(&mut self, share: &mut u64, bytes: u64) {
        let before = std::mem::replace(share, bytes);
        for total in [&mut self.writer.transport.pending_bytes, &mut self.writer.hub.pending_bytes] {
            *total = *total + bytes - before;
        }
    }
}
