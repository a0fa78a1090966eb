//! A client connection with one channel.
//!
//! It is built on the wire crate because general clients decode properties into UTF-8 strings and sorted maps, and a
//! shovel has to pass them on byte for byte.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context as Waker, Poll};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BytesMut};
use duemq_wire::{
    ClientHandshake, ClientLogin, Frame, FrameKind, HEARTBEAT, Method, ReplyCode, Table, TableBuf, Tuning, Value,
    printable,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use crate::uri::Uri;

pub(crate) const CHANNEL: u16 = 1;
/// The capability of passing messages of AMQP 1.0 without a conversion.
const ENVELOPES: &str = "envelopes";
const FRAME_MAX: u32 = 131_072;
/// A header frame cannot be split, so it may pass the agreed size. The largest has 1 MiB of annotations, and their
/// headers beside them.
const MOST_FRAME_BYTES: u32 = 12 << 20;
const READ_BYTES: usize = 128 << 10;
/// A tick is half a heartbeat.
const MOST_SILENT_TICKS: u8 = 4;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The broker has closed the channel. The connection is still good.
#[derive(Debug, thiserror::Error)]
#[error("{code} {text}")]
pub(crate) struct ChannelClosed {
    pub code: u16,
    pub text: String,
}

pub struct Link {
    stream: Box<dyn Stream>,
    inbox: BytesMut,
    /// How much of the inbox has been handed out.
    taken: usize,
    pub(crate) outbox: Vec<u8>,
    /// How much of the outbox has been written.
    written: usize,
    pub(crate) frame_max: u32,
    /// Whether the broker is a DueMQ that takes messages of AMQP 1.0 as they are stored.
    pub(crate) takes_envelopes: bool,
    ticks: Option<Interval>,
    silent_ticks: u8,
    timeout: Duration,
}

impl Link {
    /// Connects to another broker. `name` is what that one shows for the connection.
    pub async fn connect(uri: &Uri, name: &str) -> Result<Self> {
        Self::over(dial(uri).await?, uri, name).await
    }

    /// Adds TLS if the URI asks for it, and logs in.
    pub(crate) async fn over(socket: TcpStream, uri: &Uri, name: &str) -> Result<Self> {
        let stream: Box<dyn Stream> = match uri.tls.as_ref().zip(uri.host.as_ref()) {
            Some((tls, host)) => {
                Box::new(timeout(uri.timeout, tls.connect(host, socket)).await.context("no answer to TLS")??)
            }
            None => Box::new(socket),
        };
        Self::open(stream, uri, name).await
    }

    pub(crate) async fn open(stream: Box<dyn Stream>, uri: &Uri, name: &str) -> Result<Self> {
        let mut link = Self {
            stream,
            inbox: BytesMut::new(),
            taken: 0,
            outbox: Vec::new(),
            written: 0,
            frame_max: FRAME_MAX,
            takes_envelopes: false,
            ticks: None,
            silent_ticks: 0,
            timeout: uri.timeout,
        };
        link.log_in(uri, name).await?;
        Ok(link)
    }

    async fn log_in(&mut self, uri: &Uri, name: &str) -> Result<()> {
        let capabilities =
            ["authentication_failure_close", "consumer_cancel_notify", "connection.blocked", "basic.nack", ENVELOPES]
                .into_iter()
                .fold(TableBuf::default(), |all, name| all.with(name, Value::Bool(true)));
        let properties = TableBuf::default()
            .with("product", Value::Text(b"DueMQ"))
            .with("connection_name", Value::Text(name.as_bytes()))
            .with("capabilities", Value::Table(capabilities.as_table()));
        let (mechanism, response): (&[u8], _) = match &uri.external {
            Some(identity) => (b"EXTERNAL", identity.clone().into_bytes()),
            None => (b"PLAIN", [&[], uri.user.as_bytes(), &uri.password].join(&0)),
        };
        let mut handshake = ClientHandshake::new(ClientLogin {
            client_properties: properties.as_table(),
            mechanism,
            response: &response,
            virtual_host: uri.vhost.as_bytes(),
            tuning: Tuning { channel_max: CHANNEL, frame_max: FRAME_MAX, heartbeat: uri.heartbeat_seconds },
            channel: CHANNEL,
        });
        handshake.write_request(&mut self.outbox);
        let greeted = self.reply(|method| Some((handshake.advance(method)?, offers_envelopes(method)))).await;
        (handshake, self.takes_envelopes) =
            greeted.context("no AMQP 0-9-1 greeting; check the port, and amqp:// or amqps://")?;
        while !handshake.is_done() {
            handshake.write_request(&mut self.outbox);
            handshake = self.reply(|method| handshake.advance(method)).await?;
            if let Some(tuning) = handshake.tuning() {
                self.tune(tuning);
            }
        }
        Ok(())
    }

    fn tune(&mut self, Tuning { frame_max, heartbeat, .. }: Tuning) {
        self.frame_max = frame_max;
        self.ticks = (heartbeat > 0).then(|| {
            let period = Duration::from_secs(heartbeat.into()) / 2;
            let mut ticks = interval_at(Instant::now() + period, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        });
    }

    /// Queues a method on the channel.
    pub(crate) fn send(&mut self, method: Method<'_>) {
        method.write_frame(CHANNEL, &mut self.outbox);
    }

    /// Sends a method and waits for its answer.
    pub async fn call(&mut self, method: Method<'_>) -> Result<()> {
        let (class, id) = method.ids();
        self.send(method);
        self.reply(|answer| (answer.ids() == (class, id + 1)).then_some(())).await
    }

    /// Gives the queue's name and how many messages are ready.
    pub(crate) async fn declare(&mut self, declaration: Method<'_>) -> Result<(Vec<u8>, u64)> {
        self.send(declaration);
        self.reply(|answer| match answer {
            Method::QueueDeclareOk { queue, message_count, .. } => Some((queue.to_vec(), message_count.into())),
            _ => None,
        })
        .await
    }

    /// Declares a fanout exchange that goes with its last binding or, if `passive`, checks that any has this name.
    pub async fn declare_fanout(&mut self, exchange: &[u8], passive: bool) -> Result<()> {
        let (kind, arguments) = (b"fanout", Table::EMPTY);
        let (durable, auto_delete, internal, no_wait) = (false, true, false, false);
        self.call(Method::ExchangeDeclare {
            exchange,
            kind,
            passive,
            durable,
            auto_delete,
            internal,
            no_wait,
            arguments,
        })
        .await
    }

    /// How many messages are ready in a queue, or `None` if there is no such queue.
    pub async fn count(&mut self, queue: &[u8]) -> Result<Option<u64>> {
        let is_missing = |closed: &ChannelClosed| closed.code == ReplyCode::NotFound.code();
        match self.declare(inquiry(queue)).await {
            Err(error) if error.downcast_ref().is_some_and(is_missing) => self.reopen().await.map(|()| None),
            declared => Ok(Some(declared?.1)),
        }
    }

    /// How many messages are ready in a queue and how many consumers it has, or `None` if there is no such queue.
    /// One that exists and cannot answer, as when its node is down, is an error, although its code is also 404.
    pub async fn inquire(&mut self, queue: &[u8]) -> Result<Option<(u64, u64)>> {
        self.send(inquiry(queue));
        let answer = self.reply(|answer| match answer {
            Method::QueueDeclareOk { message_count, consumer_count, .. } => {
                Some((message_count.into(), consumer_count.into()))
            }
            _ => None,
        });
        let is_missing = |closed: &ChannelClosed| closed.text.starts_with("NOT_FOUND - no queue ");
        match answer.await {
            Err(error) if error.downcast_ref().is_some_and(is_missing) => self.reopen().await.map(|()| None),
            counts => counts.map(Some),
        }
    }

    /// Answers the broker's `channel.close`, and opens the channel again.
    pub(crate) async fn reopen(&mut self) -> Result<()> {
        self.send(Method::ChannelCloseOk);
        self.call(Method::ChannelOpen).await
    }

    /// Swaps the channel for a fresh one. The broker has then dealt with everything that was sent.
    pub(crate) async fn renew(&mut self) -> Result<()> {
        let reply_code = ReplyCode::Success.code();
        self.call(Method::ChannelClose { reply_code, reply_text: b"", class_id: 0, method_id: 0 }).await?;
        self.call(Method::ChannelOpen).await
    }

    pub async fn close(mut self) -> Result<()> {
        let reply_code = ReplyCode::Success.code();
        Method::ConnectionClose { reply_code, reply_text: b"", class_id: 0, method_id: 0 }
            .write_frame(0, &mut self.outbox);
        self.reply(|method| (method == Method::ConnectionCloseOk).then_some(())).await
    }

    /// Skips frames until `pick` takes a method.
    async fn reply<T>(&mut self, pick: impl Fn(Method<'_>) -> Option<T>) -> Result<T> {
        let limit = self.timeout;
        let wait = async {
            loop {
                while let Some(frame) = self.next_frame()? {
                    if let Some(picked) = method_in(frame)?.and_then(&pick) {
                        return Ok(picked);
                    }
                }
                self.turn(true).await?;
            }
        };
        timeout(limit, wait).await.ok().with_context(|| format!("no answer within {limit:?}"))?
    }

    /// The next whole frame of those that were read.
    pub(crate) fn next_frame(&mut self) -> Result<Option<Frame<'_>>> {
        let frame = Frame::parse(&self.inbox[self.taken..], MOST_FRAME_BYTES)?;
        self.taken += frame.map_or(0, |frame| frame.wire_len());
        Ok(frame)
    }

    /// Writes, and keeps up heartbeats, until something has been read. Dropping the future loses nothing.
    pub(crate) async fn turn(&mut self, may_read: bool) -> Result<()> {
        poll_fn(|waker| {
            while self.ticks.as_mut().is_some_and(|ticks| ticks.poll_tick(waker).is_ready()) {
                self.silent_ticks += u8::from(may_read);
                if self.silent_ticks > MOST_SILENT_TICKS {
                    return Poll::Ready(Err(anyhow::anyhow!("the broker's heartbeats have stopped")));
                }
                if self.outbox.is_empty() {
                    self.outbox.extend_from_slice(&HEARTBEAT);
                }
            }
            // What a broker says before it hangs up tells more than the failed write.
            let written = self.write(waker);
            match if may_read { self.read(waker) } else { Poll::Pending } {
                Poll::Pending => written.map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending),
                read => read,
            }
        })
        .await
    }

    fn write(&mut self, waker: &mut Waker<'_>) -> Result<()> {
        while self.written < self.outbox.len()
            && let Poll::Ready(count) = Pin::new(&mut self.stream).poll_write(waker, &self.outbox[self.written..])?
        {
            ensure!(count > 0, "the broker hung up");
            self.written += count;
        }
        if self.written >= self.outbox.len() / 2 {
            self.outbox.drain(..std::mem::take(&mut self.written));
        }
        let _ = Pin::new(&mut self.stream).poll_flush(waker)?;
        Ok(())
    }

    fn read(&mut self, waker: &mut Waker<'_>) -> Poll<Result<()>> {
        self.inbox.advance(std::mem::take(&mut self.taken));
        self.inbox.reserve(READ_BYTES);
        pin!(self.stream.read_buf(&mut self.inbox)).poll(waker).map(|count| {
            ensure!(count? > 0, "the broker hung up");
            self.silent_ticks = 0;
            Ok(())
        })
    }
}

fn offers_envelopes(start: Method<'_>) -> bool {
    let Method::ConnectionStart { server_properties, .. } = start else { return false };
    let Some(Value::Table(capabilities)) = server_properties.get("capabilities") else { return false };
    capabilities.get(ENVELOPES) == Some(Value::Bool(true))
}

pub(crate) async fn dial(uri: &Uri) -> Result<TcpStream> {
    let host = uri.host.as_deref().context("the URI has no host")?;
    let socket = timeout(uri.timeout, TcpStream::connect((host, uri.port))).await.context("no answer")??;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// The passive declare of a queue.
pub(crate) fn inquiry(queue: &[u8]) -> Method<'_> {
    let (durable, exclusive, auto_delete, no_wait) = (false, false, false, false);
    Method::QueueDeclare { queue, passive: true, durable, exclusive, auto_delete, no_wait, arguments: Table::EMPTY }
}

/// The frame's method, if it has one. One that ends the connection, the channel or the consumer is an error.
pub(crate) fn method_in(frame: Frame<'_>) -> Result<Option<Method<'_>>> {
    match (frame.kind == FrameKind::Method).then(|| Method::decode(frame.payload)).transpose()? {
        Some(Method::ConnectionClose { reply_code, reply_text, .. }) => bail!("{reply_code} {}", printable(reply_text)),
        Some(Method::ChannelClose { reply_code, reply_text, .. }) => {
            bail!(ChannelClosed { code: reply_code, text: printable(reply_text) })
        }
        Some(Method::BasicCancel { .. }) => bail!("the broker cancelled the consumer; was its queue deleted?"),
        other => Ok(other),
    }
}
