//! One shovel's life: it connects, declares, moves, and after a failure starts again with back-off.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use duemq_core::Parameter;
use duemq_engine::Handle;
use duemq_session::Endpoints;
use duemq_wire::{Method, Table};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::definition::{Definition, DeleteAfter, End};
use crate::link::{Link, dial};
use crate::mover::{Care, Ending, Move, Progress, Quota};
use crate::requests::{Creator, DeleteShovel, ReadTerms};
use crate::uri::Uri;

const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);
const CLOSING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) enum State {
    Starting,
    Running,
    /// With the reason. It stays so between tries.
    Terminated(String),
}

#[derive(Clone)]
pub(crate) struct Phase {
    pub state: State,
    pub since: jiff::Timestamp,
    /// Numbers the tries, and so chooses among an end's URIs.
    pub attempt: usize,
}

pub(crate) struct Shovel {
    pub handle: Handle,
    pub vhost: String,
    pub parameter: Arc<Parameter>,
    pub definition: Definition,
    pub phase: watch::Sender<Phase>,
    pub progress: watch::Sender<Progress>,
    pub stop: watch::Sender<bool>,
}

impl Shovel {
    pub fn new(handle: Handle, vhost: String, parameter: Arc<Parameter>) -> Result<Self> {
        let definition = Definition::parse(&parameter.json)?;
        let phase = watch::Sender::new(Phase { state: State::Starting, since: jiff::Timestamp::now(), attempt: 0 });
        Ok(Self { handle, vhost, parameter, definition, phase, progress: Default::default(), stop: Default::default() })
    }

    /// The source's URI and the destination's. Every pair gets its turn.
    pub fn uris(&self, attempt: usize) -> (&Uri, &Uri) {
        let (from, to) = (&self.definition.source.uris, &self.definition.destination.uris);
        (&from[attempt % from.len()], &to[attempt / from.len() % to.len()])
    }

    pub async fn run(self: Arc<Self>) {
        let (least, name, vhost) = (self.definition.reconnect_delay, &self.parameter.name, &self.vhost);
        let mut wait = least;
        for attempt in 0.. {
            let start = Instant::now();
            let reason = match self.attempt(attempt).await {
                Ok(Ending::Stopped) => return,
                Ok(Ending::Finished) => return self.delete_itself().await,
                Err(error) => format!("{error:#}"),
            };
            let was_steady = matches!(self.phase.borrow().state, State::Running) && start.elapsed() > LONGEST_BACK_OFF;
            wait = if was_steady { least } else { wait };
            tracing::warn!(shovel = ?name, ?vhost, retry_in = ?wait, "a shovel has failed: {reason}");
            self.enter(State::Terminated(reason), attempt);
            tokio::select! {
                () = tokio::time::sleep(wait), if !least.is_zero() => wait = (wait * 2).min(LONGEST_BACK_OFF).max(least),
                () = self.stopped() => return,
            }
        }
    }

    async fn stopped(&self) {
        let _ = self.stop.subscribe().wait_for(|stop| *stop).await;
    }

    fn enter(&self, state: State, attempt: usize) {
        self.phase.send_replace(Phase { state, since: jiff::Timestamp::now(), attempt });
    }

    async fn attempt(&self, attempt: usize) -> Result<Ending> {
        let (from, to) = self.uris(attempt);
        // The destination comes first: a delivery that cannot go anywhere would count against its delivery limit.
        let set_up = async {
            let destination = self.destination(to).await.with_context(|| format!("at the destination {to}"))?;
            anyhow::Ok((self.source(from).await.with_context(|| format!("at the source {from}"))?, destination))
        };
        let ((mut source, queue, ready), mut destination) = tokio::select! {
            ends = set_up => ends?,
            () = self.stopped() => return Ok(Ending::Stopped),
        };
        let Definition { consumer_arguments, prefetch, delete_after, .. } = &self.definition;
        let quota = match delete_after {
            DeleteAfter::Never => Quota::Endless,
            DeleteAfter::QueueLength => Quota::AtMost(ready),
            DeleteAfter::Count(count) => Quota::Exactly(count.saturating_sub(self.progress.borrow().forwarded)),
        };
        let (from, to) = (from.to_string(), to.to_string());
        let (_, config) = self.handle.query(ReadTerms(self.parameter.clone())).await?;
        let target = self.definition.target(&[
            ("shovelled-by", &config.cluster_name),
            ("shovel-type", "dynamic"),
            ("shovel-name", &self.parameter.name),
            ("shovel-vhost", &self.vhost),
            ("src-uri", &from),
            ("dest-uri", &to),
        ]);
        tracing::info!(shovel = ?self.parameter.name, vhost = ?self.vhost, from, to, "a shovel is running");
        self.enter(State::Running, attempt);
        let consumer_arguments = consumer_arguments.as_table();
        let order = Move {
            queue: &queue,
            consumer_arguments,
            prefetch: *prefetch,
            quota,
            waits_for_refused: true,
            care: Care::default(),
            target: &target,
        };
        let ending = order.run(&mut source, &mut destination, &self.progress, self.stopped()).await;
        // All is settled by now. This only keeps a warning out of the other broker's log.
        let _ = tokio::time::timeout(CLOSING_TIME, async { tokio::join!(source.close(), destination.close()) }).await;
        ending
    }

    async fn destination(&self, uri: &Uri) -> Result<Link> {
        let (mut link, end) = (self.connect(uri).await?, &self.definition.destination);
        if let Some(queue) = &end.queue {
            ensure_queue(&mut link, queue, end).await?;
        }
        if let Some(exchange) = end.exchange.as_deref().map(str::as_bytes).filter(|name| !name.is_empty()) {
            link.declare_fanout(exchange, true).await?;
        }
        Ok(link)
    }

    /// Also gives the queue to consume from, and how many messages are ready there.
    async fn source(&self, uri: &Uri) -> Result<(Link, Vec<u8>, u64)> {
        let (mut link, end) = (self.connect(uri).await?, &self.definition.source);
        if let Some(queue) = &end.queue {
            let ready = ensure_queue(&mut link, queue, end).await?;
            return Ok((link, queue.clone().into_bytes(), ready));
        }
        let (queue, ready) = link.declare(declaration(b"", Table::EMPTY)).await?;
        let [exchange, routing_key] =
            [&end.exchange, &end.exchange_key].map(|it| it.as_deref().unwrap_or("").as_bytes());
        link.call(Method::QueueBind { queue: &queue, exchange, routing_key, no_wait: false, arguments: Table::EMPTY })
            .await?;
        Ok((link, queue, ready))
    }

    /// A shovel must give its creator no more than the creator has. So it stops with the creator's tag, and only
    /// for an administrator does it use what the broker's host has: its key files and its loopback logins.
    async fn connect(&self, uri: &Uri) -> Result<Link> {
        let (creator, config) = self.handle.query(ReadTerms(self.parameter.clone())).await?;
        ensure!(
            creator != Creator::Barred,
            "its creator {:?} is deleted, or no longer a policymaker; set the shovel again",
            self.parameter.user.as_deref().unwrap_or_default()
        );
        let (is_administrator, is_loopback_login) =
            (creator == Creator::Administrator, config.loopback_users.contains(&uri.user));
        let name = format!("Shovel {}", self.parameter.name);
        if uri.is_local() {
            let (own, brokers) = UnixStream::pair()?;
            self.handle.attach(brokers.into_std()?.into(), Endpoints::IN_PROCESS);
            let mut uri = uri.clone();
            uri.external = Some(Endpoints::vouch_for(self.parameter.user.as_deref()));
            return Link::open(Box::new(own), &uri, &name).await;
        }
        let names_files = uri.tls.as_ref().is_some_and(|tls| tls.names_files());
        ensure!(is_administrator || !names_files, "only an administrator's shovel may name files on the broker's host");
        let socket = dial(uri).await?;
        let is_from_loopback = socket.local_addr()?.ip().to_canonical().is_loopback();
        ensure!(
            is_administrator || !(is_loopback_login && is_from_loopback),
            "only an administrator's shovel may log in as {:?} on the broker's host; use amqp:// or another user",
            uri.user
        );
        Link::over(socket, uri, &name).await
    }

    async fn delete_itself(&self) {
        let name = &self.parameter.name;
        tracing::info!(shovel = ?name, vhost = ?self.vhost, "a shovel has moved its messages, and is deleted");
        self.enter(State::Terminated("finished".into()), 0);
        let delete = DeleteShovel { vhost: self.vhost.clone(), parameter: self.parameter.clone() };
        // If the broker is stopping, the shovel runs once more after the next start.
        let _ = self.handle.command(delete).await;
    }
}

/// An unnamed queue is exclusive, and any other durable.
fn declaration<'a>(queue: &'a [u8], arguments: Table<'a>) -> Method<'a> {
    let (exclusive, passive, auto_delete, no_wait) = (queue.is_empty(), false, false, false);
    Method::QueueDeclare { queue, passive, durable: !exclusive, exclusive, auto_delete, no_wait, arguments }
}

/// Takes an existing queue as it is. Gives the number of ready messages.
async fn ensure_queue(link: &mut Link, queue: &str, end: &End) -> Result<u64> {
    if let Some(ready) = link.count(queue.as_bytes()).await? {
        return Ok(ready);
    }
    ensure!(!end.is_predeclared, "there is no queue {queue:?} yet");
    Ok(link.declare(declaration(queue.as_bytes(), end.queue_arguments.as_table())).await?.1)
}
