//! Moves bytes between the clients' sockets and the broker.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use duemq_broker::{Broker, Flow, LIGHT_BYTES, Visitor};
use duemq_core::{ConnectionId, DiskState};
use foldhash::{HashMap, HashSet};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustix::io::ioctl_fionread;

use super::clock;
use crate::lines::{Line, Lines};

const READ_BYTES: usize = 128 << 10;
const WRITE_PIECES: usize = 256;

struct Socket {
    stream: TcpStream,
    /// The start of a frame, or all that a paused connection has left.
    leftover: VecDeque<u8>,
    /// Whether the broker stopped before it had looked at all of that.
    has_backlog: bool,
    /// Readiness is reported once, so it is remembered until a read finds the end.
    may_have_input: bool,
    has_hung_up: bool,
    is_writable: bool,
    is_paused: bool,
    is_waiting_for_turn: bool,
    was_light: bool,
}

impl Socket {
    /// A client that is gone while the disk is full must not keep the deliveries whose settling would make room.
    fn is_abandoned(&self, broker: &Broker, id: ConnectionId) -> bool {
        let is_held_back = || broker.sessions().get(id).is_some_and(|it| it.transport.flow() != Flow::Free);
        self.has_hung_up && broker.core().disk_state() != DiskState::Roomy && is_held_back()
    }

    /// Fills `buffer` with the leftover and new input. Gives the number of new bytes, and whether the stream has ended.
    fn read(&mut self, broker: &Broker, line: Line, buffer: &mut Vec<u8>) -> (usize, bool) {
        if !self.may_have_input {
            return (0, false);
        }
        let (core, kept) = (broker.core(), self.leftover.len());
        // The frames of a large body usually have this size, and a read that ends with one leaves nothing to be copied.
        let room = READ_BYTES - kept % READ_BYTES;
        let room = if line == Line::Express || core.is_behind() || !core.may_publish() { LIGHT_BYTES } else { room };
        buffer.resize(buffer.len().max(kept + room), 0);
        buffer[..kept].copy_from_slice(self.leftover.make_contiguous());
        // A read that does not block is never interrupted.
        let (count, is_at_end) = match self.stream.read(&mut buffer[kept..kept + room]) {
            Ok(count) => (count, count == 0),
            Err(error) => (0, error.kind() != ErrorKind::WouldBlock),
        };
        // epoll(7): a short read from a stream means that it is drained.
        self.may_have_input = count == room || self.has_hung_up;
        (count, is_at_end)
    }
}

#[derive(Default)]
pub(super) struct Sockets {
    open: HashMap<ConnectionId, Socket>,
    pub to_read: Lines,
    /// All connections share it, so an idle one costs no buffer.
    buffer: Vec<u8>,
    /// In a cluster, the steady time from which on another node may lead. Nothing is written after it.
    lease_end: Option<Duration>,
    awaiting_lease: HashSet<ConnectionId>,
}

impl Sockets {
    pub fn attach(&mut self, broker: &mut Broker, registry: &Registry, socket: OwnedFd, visitor: Visitor) {
        let peer = visitor.endpoints.peer;
        let Some(id) = broker.connect(visitor) else { return };
        let mut stream = TcpStream::from_std(socket.into());
        if let Err(error) =
            registry.register(&mut stream, Token(id.0 as usize), Interest::READABLE | Interest::WRITABLE)
        {
            tracing::warn!(%peer, "cannot watch a new connection: {error}");
            return broker.disconnect(id);
        }
        let socket = Socket {
            stream,
            leftover: VecDeque::new(),
            has_backlog: false,
            may_have_input: false,
            has_hung_up: false,
            is_writable: true,
            is_paused: false,
            is_waiting_for_turn: false,
            was_light: true,
        };
        self.open.insert(id, socket);
    }

    pub fn close(&mut self, id: ConnectionId) {
        self.open.remove(&id);
    }

    fn lose(&mut self, broker: &mut Broker, id: ConnectionId) {
        self.close(id);
        broker.disconnect(id);
    }

    pub fn on_ready(&mut self, broker: &mut Broker, event: &Event) {
        let id = ConnectionId(event.token().0 as u64);
        let Some(socket) = self.open.get_mut(&id) else { return };
        socket.has_hung_up |= event.is_read_closed() || event.is_error();
        if socket.is_abandoned(broker, id) {
            return self.lose(broker, id);
        }
        socket.may_have_input |= event.is_readable() || socket.has_hung_up;
        let became_writable = event.is_writable() && !std::mem::replace(&mut socket.is_writable, true);
        if socket.may_have_input {
            self.give_turn(id);
        }
        if became_writable {
            self.write(broker, id);
        }
    }

    pub fn resume(&mut self, id: ConnectionId) {
        if let Some(socket) = self.open.get_mut(&id) {
            socket.is_paused = false;
            self.give_turn(id);
        }
    }

    fn give_turn(&mut self, id: ConnectionId) {
        if let Some(socket) = self.open.get_mut(&id).filter(|socket| !socket.is_paused && !socket.is_waiting_for_turn) {
            socket.is_waiting_for_turn = true;
            let brings_little = || ioctl_fionread(&socket.stream).is_ok_and(|bytes| bytes < LIGHT_BYTES as u64);
            self.to_read.join(id, socket.was_light, socket.has_backlog, brings_little);
        }
    }

    /// Reads once from the connection whose turn it is, and gives the number of bytes.
    pub fn read_next(&mut self, broker: &mut Broker, line: Line) -> usize {
        let Some((id, socket)) = self.to_read.next(line).and_then(|id| Some((id, self.open.get_mut(&id)?))) else {
            return 0;
        };
        socket.is_waiting_for_turn = false;
        let (count, is_at_end) =
            if socket.has_backlog { (0, false) } else { socket.read(broker, line, &mut self.buffer) };
        broker.core_mut().set_time(clock::read());
        let received = if count > 0 {
            let input = &self.buffer[..socket.leftover.len() + count];
            let received = broker.receive(id, input);
            socket.leftover = input[received.consumed..].to_vec().into();
            received
        } else {
            let received = broker.receive(id, socket.leftover.make_contiguous());
            socket.leftover.drain(..received.consumed);
            if !received.paused {
                socket.leftover.shrink_to_fit();
            }
            received
        };
        broker.core_mut().set_time(clock::read());
        (socket.has_backlog, socket.was_light) = (received.paused, received.is_light);
        socket.is_paused = broker.pace(id) || received.paused;
        if (is_at_end && !received.paused) || socket.is_abandoned(broker, id) {
            self.lose(broker, id);
        } else if socket.may_have_input {
            self.give_turn(id);
        }
        count
    }

    /// Allows writing until this steady time, and writes what was held back.
    pub fn set_lease(&mut self, broker: &mut Broker, end: Duration) {
        self.lease_end = Some(end);
        std::mem::take(&mut self.awaiting_lease).into_iter().for_each(|id| self.write(broker, id));
    }

    /// Writes as much of the connection's output as its socket takes.
    pub fn write(&mut self, broker: &mut Broker, id: ConnectionId) {
        let Some(socket) = self.open.get_mut(&id) else { return };
        while socket.is_writable {
            let mut pieces = [IoSlice::new(&[]); WRITE_PIECES];
            let count = pieces.iter_mut().zip(broker.output(id)).map(|(to, piece)| *to = IoSlice::new(piece)).count();
            if count == 0 {
                return;
            }
            if self.lease_end.is_some_and(|end| clock::steady() >= end) {
                self.awaiting_lease.insert(id);
                return;
            }
            let written = match &pieces[..count] {
                [piece] => socket.stream.write(piece),
                pieces => socket.stream.write_vectored(pieces),
            };
            match written {
                Ok(count) => broker.sent(id, count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => socket.is_writable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => return self.lose(broker, id),
            }
        }
    }
}
