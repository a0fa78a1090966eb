//! One connection with one channel. It blocks while it sets things up, and stops blocking to carry load.

use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytes::{Buf, Bytes};
use duemq_wire::{
    ClientHandshake, ClientLogin, Frame, FrameKind, HEARTBEAT, Method, ReplyCode, TableBuf, Tuning, Value, printable,
};
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::Broker;
use super::inbox::{FRAME_MAX, Inbox};
use super::socket::Socket;

pub const CHANNEL: u16 = 1;

/// The heartbeat interval of most clients.
pub const HEARTBEAT_SECONDS: u16 = 60;

pub struct Connection {
    socket: Socket,
    pub(super) inbox: Inbox,
    /// Whether it speaks AMQP 1.0, with one session in the place of the channel.
    has_session: bool,
    /// What the socket has not taken of a message. It goes before the outbox.
    pub rest: Bytes,
    /// Bytes to write, of which the first `flushed` are out.
    pub outbox: Vec<u8>,
    flushed: usize,
    pub frame_max: u32,
    heartbeat: Duration,
    last_beat: Instant,
    readable: bool,
    writable: bool,
    hung_up: bool,
}

/// Blocking use.
impl Connection {
    /// Connects, logs in and opens the channel. `timeout` bounds each wait for the broker.
    pub fn open(broker: &Broker, heartbeat_seconds: u16, timeout: Duration) -> Result<Self> {
        Self::open_in(false, broker, heartbeat_seconds, timeout)
    }

    /// For a publisher or a consumer, which speaks the protocol that the broker's URL names.
    pub fn open_for_load(broker: &Broker, timeout: Duration) -> Result<Self> {
        Self::open_in(broker.uses_links, broker, HEARTBEAT_SECONDS, timeout)
    }

    fn open_in(has_session: bool, broker: &Broker, heartbeat_seconds: u16, timeout: Duration) -> Result<Self> {
        let open = || -> Result<Self> {
            let mut connection = Self {
                socket: Socket::connect(&broker.address, broker.tls.as_ref(), timeout)?,
                inbox: Inbox::new(),
                has_session,
                rest: Bytes::new(),
                outbox: Vec::new(),
                flushed: 0,
                frame_max: FRAME_MAX,
                heartbeat: Duration::from_secs(heartbeat_seconds.into()),
                last_beat: Instant::now(),
                readable: true,
                writable: true,
                hung_up: false,
            };
            if has_session {
                connection.begin_session(broker)
            } else {
                connection.handshake(broker, heartbeat_seconds)
            }?;
            Ok(connection)
        };
        open().with_context(|| format!("cannot connect to {}", broker.address))
    }

    fn handshake(&mut self, broker: &Broker, heartbeat: u16) -> Result<()> {
        let capabilities = TableBuf::default()
            .with("authentication_failure_close", Value::Bool(true))
            .with("consumer_cancel_notify", Value::Bool(true));
        let properties = TableBuf::default()
            .with("product", Value::Text(b"duemq perf"))
            .with("capabilities", Value::Table(capabilities.as_table()));
        let mut handshake = ClientHandshake::new(ClientLogin {
            client_properties: properties.as_table(),
            mechanism: b"PLAIN",
            response: &broker.login,
            virtual_host: &broker.vhost,
            tuning: Tuning { channel_max: 0, frame_max: FRAME_MAX, heartbeat },
            channel: CHANNEL,
        });
        while !handshake.is_done() {
            handshake.write_request(&mut self.outbox);
            handshake = self.await_method(|method| handshake.advance(method))?;
        }
        self.frame_max = handshake.tuning().map_or(FRAME_MAX, |tuning| tuning.frame_max);
        Ok(())
    }

    /// Queues a method on the channel.
    #[inline]
    pub fn send(&mut self, method: Method<'_>) {
        method.write_frame(CHANNEL, &mut self.outbox);
    }

    /// Sends a method and waits for its answer.
    pub fn call(&mut self, method: Method<'_>) -> Result<()> {
        self.send(method);
        self.await_replies(1)
    }

    /// Writes what is queued, and waits for `count` methods.
    pub fn await_replies(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.await_method(|_| Some(())))
    }

    /// Writes what is queued, and skips frames until `pick` takes a method.
    pub fn await_method<T>(&mut self, pick: impl Fn(Method<'_>) -> Option<T>) -> Result<T> {
        self.write_all()?;
        loop {
            while let Some(frame) = self.inbox.next_frame().context("the answer is not AMQP 0-9-1")? {
                if frame.kind == FrameKind::Method {
                    let method = Method::decode(frame.payload)?;
                    check_refusal(&method)?;
                    if let Some(picked) = pick(method) {
                        return Ok(picked);
                    }
                }
            }
            self.await_input()?;
        }
    }

    pub(super) fn write_all(&mut self) -> Result<()> {
        self.socket.write_all(&std::mem::take(&mut self.rest)).map_err(name_timeout)?;
        self.socket.write_all(&self.outbox[self.flushed..]).and_then(|()| self.socket.flush()).map_err(name_timeout)?;
        self.outbox.clear();
        self.flushed = 0;
        Ok(())
    }

    pub(super) fn await_input(&mut self) -> Result<()> {
        match self.inbox.fill(&mut self.socket) {
            Err(error) if error.kind() != ErrorKind::Interrupted => Err(name_timeout(error).into()),
            _ => Ok(()),
        }
    }

    /// Closes politely, after whatever is queued.
    pub fn close(mut self) -> Result<()> {
        self.socket.set_blocking(true)?;
        if self.has_session {
            return self.close_session();
        }
        self.close_channel()?;
        let reply_code = ReplyCode::Success.code();
        Method::ConnectionClose { reply_code, reply_text: b"", class_id: 0, method_id: 0 }
            .write_frame(0, &mut self.outbox);
        self.await_method(|method| (method == Method::ConnectionCloseOk).then_some(()))
    }

    pub fn close_channel(&mut self) -> Result<()> {
        let reply_code = ReplyCode::Success.code();
        self.send(Method::ChannelClose { reply_code, reply_text: b"", class_id: 0, method_id: 0 });
        self.await_method(|method| (method == Method::ChannelCloseOk).then_some(()))
    }
}

/// Non-blocking use. Readiness is edge-triggered, so the connection remembers it.
impl Connection {
    pub fn stop_blocking(&mut self) -> Result<()> {
        Ok(self.socket.set_blocking(false)?)
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> Result<()> {
        self.stop_blocking()?;
        Ok(registry.register(
            &mut SourceFd(&self.socket.as_raw_fd()),
            token,
            Interest::READABLE | Interest::WRITABLE,
        )?)
    }

    pub fn note(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Whether `write_direct` may be called.
    pub fn is_clear(&self) -> bool {
        self.writable && self.rest.is_empty() && self.outbox.is_empty()
    }

    /// Reads once, and returns whether that brought anything.
    pub fn read(&mut self) -> Result<bool> {
        let got = ready(self.inbox.fill(&mut self.socket))?.is_some();
        self.readable = got && (self.inbox.is_full() || self.hung_up);
        Ok(got)
    }

    /// Hands each whole frame that has been read to `handle`, with the outbox for its answer.
    #[inline]
    pub fn each_frame(&mut self, mut handle: impl FnMut(Frame<'_>, &mut Vec<u8>) -> Result<()>) -> Result<()> {
        while let Some(frame) = self.inbox.next_frame()? {
            handle(frame, &mut self.outbox)?;
        }
        Ok(())
    }

    /// Reads once on a connection that expects only heartbeats, and returns whether that brought anything.
    pub fn read_heartbeats(&mut self) -> Result<bool> {
        let got = self.read()?;
        self.each_frame(|frame, _| match frame.kind {
            FrameKind::Method => check_refusal(&Method::decode(frame.payload)?),
            _ => Ok(()),
        })?;
        Ok(got)
    }

    /// Writes as much of `bytes` as the socket takes, without copying them to the outbox.
    pub fn write_direct(&mut self, bytes: &[u8]) -> Result<usize> {
        let written = ready(self.socket.write(bytes))?.unwrap_or(0);
        self.writable = written == bytes.len();
        Ok(written)
    }

    /// Writes as much of the outbox as the socket takes.
    pub fn flush(&mut self) -> Result<()> {
        if self.writable && !self.rest.is_empty() {
            self.rest.advance(ready(self.socket.write(&self.rest))?.unwrap_or(0));
            self.writable = self.rest.is_empty();
        }
        if self.writable && !self.outbox.is_empty() {
            self.flushed += ready(self.socket.write(&self.outbox[self.flushed..]))?.unwrap_or(0);
            self.writable = self.flushed == self.outbox.len();
            if self.writable {
                self.outbox.clear();
                self.flushed = 0;
            }
        }
        self.writable = self.writable && ready(self.socket.flush())?.is_some();
        Ok(())
    }

    /// Sends a heartbeat if one is due, and returns whether it was.
    pub fn beat(&mut self, now: Instant) -> Result<bool> {
        let due = !self.heartbeat.is_zero() && now - self.last_beat >= self.heartbeat / 3;
        if due {
            self.last_beat = now;
            self.outbox.extend_from_slice(if self.has_session { &duemq_wire10::HEARTBEAT } else { &HEARTBEAT });
            self.flush()?;
        }
        Ok(due)
    }
}

/// Fails if the broker ends a connection, a channel or a consumer with this method.
pub fn check_refusal(method: &Method<'_>) -> Result<()> {
    match *method {
        Method::ConnectionClose { reply_code, reply_text, .. } => {
            bail!("the broker closed the connection: {reply_code} {}", printable(reply_text))
        }
        Method::ChannelClose { reply_code, reply_text, .. } => {
            bail!("the broker closed the channel: {reply_code} {}", printable(reply_text))
        }
        Method::BasicCancel { .. } => bail!("the broker cancelled a consumer; was its queue deleted?"),
        _ => Ok(()),
    }
}

fn ready<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

fn name_timeout(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "the broker did not answer within --timeout"),
        _ => error,
    }
}
