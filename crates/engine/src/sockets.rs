//! Moves bytes between the clients' sockets and the broker.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;

use duemq_core::{Broker, ConnectionId, DiskState, Endpoints};
use foldhash::HashMap;
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::clock;

const READ_BYTES: usize = 128 << 10;
/// The size of a read while timers or the disk are behind.
const SMALL_READ_BYTES: usize = 16 << 10;

struct Socket {
    stream: TcpStream,
    /// The start of a frame, or all that a paused connection has left.
    leftover: Vec<u8>,
    /// Readiness is reported once, so it is remembered until a read finds the end.
    may_have_input: bool,
    has_hung_up: bool,
    is_writable: bool,
    is_paused: bool,
    is_waiting_for_turn: bool,
}

impl Socket {
    /// A client that is gone while the disk is full must not keep the deliveries whose settling would make room.
    fn is_abandoned(&self, broker: &Broker) -> bool {
        self.has_hung_up && self.is_paused && broker.disk_state() != DiskState::Roomy
    }
}

#[derive(Default)]
pub(super) struct Sockets {
    open: HashMap<ConnectionId, Socket>,
    to_read: VecDeque<ConnectionId>,
    /// All connections share it, so an idle one costs no buffer.
    buffer: Vec<u8>,
}

impl Sockets {
    pub fn attach(&mut self, broker: &mut Broker, registry: &Registry, socket: OwnedFd, endpoints: Endpoints) {
        let Some(id) = broker.connect(endpoints) else { return };
        let mut stream = TcpStream::from_std(socket.into());
        if let Err(error) =
            registry.register(&mut stream, Token(id.0 as usize), Interest::READABLE | Interest::WRITABLE)
        {
            tracing::warn!(peer = %endpoints.peer, "cannot watch a new connection: {error}");
            return broker.disconnect(id);
        }
        let socket = Socket {
            stream,
            leftover: Vec::new(),
            may_have_input: false,
            has_hung_up: false,
            is_writable: true,
            is_paused: false,
            is_waiting_for_turn: false,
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
        if socket.is_abandoned(broker) {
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
            self.to_read.push_back(id);
        }
    }

    /// How many connections have input.
    pub fn waiting(&self) -> usize {
        self.to_read.len()
    }

    /// Reads once from the connection whose turn it is, and gives the number of bytes.
    pub fn read_next(&mut self, broker: &mut Broker) -> usize {
        let Some((id, socket)) = self.to_read.pop_front().and_then(|id| Some((id, self.open.get_mut(&id)?))) else {
            return 0;
        };
        socket.is_waiting_for_turn = false;
        let kept = socket.leftover.len();
        let share = if broker.is_behind() || !broker.may_publish() { SMALL_READ_BYTES } else { READ_BYTES };
        let room = if kept > 2 * READ_BYTES + broker.config().limits.frame_max as usize { 0 } else { share };
        self.buffer.resize(self.buffer.len().max(kept + room), 0);
        self.buffer[..kept].copy_from_slice(&socket.leftover);
        let (mut count, mut is_at_end) = (0, false);
        if socket.may_have_input && room > 0 {
            // A read that does not block is never interrupted.
            match socket.stream.read(&mut self.buffer[kept..kept + room]) {
                Ok(read) => (count, is_at_end) = (read, read == 0),
                Err(error) => is_at_end = error.kind() != ErrorKind::WouldBlock,
            }
            // epoll(7): a short read from a stream means that it is drained.
            socket.may_have_input = count == room || socket.has_hung_up;
        }
        broker.set_time(clock::read());
        let input = &self.buffer[..kept + count];
        let received = broker.receive(id, input);
        socket.leftover = input[received.consumed..].to_vec();
        broker.set_time(clock::read());
        socket.is_paused = broker.pace(id) || received.paused;
        if (is_at_end && !received.paused) || socket.is_abandoned(broker) {
            self.lose(broker, id);
        } else if socket.may_have_input {
            self.give_turn(id);
        }
        count
    }

    /// Writes as much of the connection's output as its socket takes.
    pub fn write(&mut self, broker: &mut Broker, id: ConnectionId) {
        let Some(socket) = self.open.get_mut(&id) else { return };
        while socket.is_writable && !broker.output(id).is_empty() {
            match socket.stream.write(broker.output(id)) {
                Ok(count) => broker.sent(id, count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => socket.is_writable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => return self.lose(broker, id),
            }
        }
    }
}
