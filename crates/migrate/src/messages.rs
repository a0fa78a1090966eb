//! Moves the queued messages, one queue after another.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use duemq_shovel::{Ending, Link, Move, Progress, Quota, Target, Uri};
use duemq_wire::{Method, Table};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::report::{Report, say};

const CONNECTION_NAME: &str = "duemq migrate";
const PREFETCH: u16 = 1000;
/// A queue is given up when nothing has moved for this long.
const STALL_TIME: Duration = Duration::from_secs(15);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Queue {
    pub vhost: String,
    pub name: String,
    pub has_consumers: bool,
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {:?} in vhost {:?}", self.name, self.vhost)
    }
}

pub struct Transfer {
    pub from: Uri,
    pub to: Uri,
    pub dry_run: bool,
}

impl Transfer {
    pub async fn run(self, queues: Vec<Queue>, report: &mut Report) -> Result<()> {
        let counts = self.count(&queues, report, "the messages in").await;
        for queue in queues.iter().filter(|queue| queue.has_consumers) {
            report.leave(&queue.to_string(), "it has consumers on RabbitMQ; what they hold or take does not move");
        }
        if self.dry_run {
            let filled = counts.iter().filter(|count| **count > 0).count();
            say!("\nMessages to move: {}, from {filled} queues", counts.iter().sum::<u64>());
            return Ok(());
        }
        let interrupted = interruption()?;
        let style = ProgressStyle::with_template("{bar:30} {human_pos}/{human_len}, {eta} left  {wide_msg}")?;
        let bar = ProgressBar::new(counts.iter().sum()).with_style(style);
        let filled: Vec<_> = queues.iter().zip(counts).filter(|(_, count)| *count > 0).collect();
        for in_vhost in filled.chunk_by(|(one, _), (next, _)| one.vhost == next.vhost) {
            let mut links = None;
            for (queue, count) in in_vhost.iter().take_while(|_| !*interrupted.borrow()) {
                bar.set_message(queue.to_string());
                let moved = async {
                    let mut links = match links.take() {
                        Some(links) => links,
                        None => self.connect(&queue.vhost).await?,
                    };
                    move_queue(&mut links, queue, *count, &bar, &interrupted).await.map(|()| links)
                };
                links = moved.await.map_err(|error| report.leave(&queue.to_string(), format!("{error:#}"))).ok();
            }
            if let Some((source, destination)) = links {
                // All is settled by now.
                let _ = tokio::join!(source.close(), destination.close());
            }
        }
        bar.finish_and_clear();
        say!("\nMessages moved: {}", bar.position());
        if *interrupted.borrow() {
            report.leave("interrupted", "run the same command again to move the rest");
            return Ok(());
        }
        let counts = self.count(&queues, report, "the final count of").await;
        for (queue, count) in queues.iter().zip(counts).filter(|(_, count)| *count > 0) {
            report.leave(&queue.to_string(), format!("messages still on RabbitMQ: {count}"));
        }
        Ok(())
    }

    /// The ready messages in each queue. The management API's counts are seconds old, so AMQP is asked.
    async fn count(&self, queues: &[Queue], report: &mut Report, at_stake: &str) -> Vec<u64> {
        let mut counts = Vec::new();
        for in_vhost in queues.chunk_by(|one, next| one.vhost == next.vhost) {
            let (vhost, end) = (&in_vhost[0].vhost, counts.len() + in_vhost.len());
            if let Err(error) = count_into(&self.from.in_vhost(vhost), in_vhost, &mut counts).await {
                report.leave(&format!("{at_stake} vhost {vhost:?}"), format!("{error:#}"));
            }
            counts.resize(end, 0);
        }
        counts
    }

    async fn connect(&self, vhost: &str) -> Result<(Link, Link)> {
        let (from, to) = (self.from.in_vhost(vhost), self.to.in_vhost(vhost));
        tokio::try_join!(connect(&from), connect(&to))
    }
}

async fn move_queue(
    (source, destination): &mut (Link, Link),
    queue: &Queue,
    count: u64,
    bar: &ProgressBar,
    interrupted: &watch::Receiver<bool>,
) -> Result<()> {
    let exchange = format!("duemq.migrate.{:016x}", name_hash(&queue.name));
    let entrance = Entrance { exchange: exchange.as_bytes(), queue: queue.name.as_bytes() };
    entrance.open(destination).await.context("on DueMQ")?;

    let target = Target { exchange: Some(exchange.clone()), mandatory: true, leaves_timed: true, ..Target::default() };
    let (progress, before) = (watch::Sender::new(Progress::default()), bar.position());
    let stop = async {
        let (mut moved, mut since) = (0, Instant::now());
        while !*interrupted.borrow() && since.elapsed() < STALL_TIME {
            tokio::time::sleep(LOOK_INTERVAL).await;
            if std::mem::replace(&mut moved, progress.borrow().forwarded) != moved {
                since = Instant::now();
                bar.set_position(before + moved);
            }
        }
        progress.borrow().blocked.clone()
    };
    let mut blocked = None;
    let order = Move {
        queue: entrance.queue,
        consumer_arguments: Table::EMPTY,
        prefetch: PREFETCH,
        quota: Quota::AtMost(count),
        waits_for_refused: false,
        target: &target,
    };
    let ending = order.run(source, destination, &progress, async { blocked = stop.await }).await;
    let Progress { forwarded, set_aside, refusal, .. } = progress.borrow().clone();
    bar.set_position(before + forwarded);
    let removed = entrance.remove(destination).await;
    match (ending?, refusal.filter(|_| set_aside > 0).or(blocked)) {
        (_, Some(why)) => bail!(why),
        (Ending::Stopped, None) if !*interrupted.borrow() => bail!("nothing moved for {STALL_TIME:?}"),
        _ => removed,
    }
}

/// A fanout exchange with one queue. Unlike the default exchange it leaves a message its routing key, which
/// consumers and dead-lettering go by.
#[derive(Clone, Copy)]
struct Entrance<'a> {
    exchange: &'a [u8],
    queue: &'a [u8],
}

impl Entrance<'_> {
    async fn open(&self, link: &mut Link) -> Result<()> {
        let (Self { exchange, queue }, arguments) = (*self, Table::EMPTY);
        link.declare_fanout(exchange, false).await?;
        link.call(Method::QueueBind { queue, exchange, routing_key: b"", no_wait: false, arguments }).await
    }

    async fn remove(&self, link: &mut Link) -> Result<()> {
        link.call(Method::ExchangeDelete { exchange: self.exchange, if_unused: false, no_wait: false }).await
    }
}

/// The same in every run of one build, so that the next one removes the exchange that a killed one left.
fn name_hash(name: &str) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name)
}

async fn connect(uri: &Uri) -> Result<Link> {
    Link::connect(uri, CONNECTION_NAME).await.with_context(|| format!("cannot connect to {uri}"))
}

async fn count_into(uri: &Uri, queues: &[Queue], counts: &mut Vec<u64>) -> Result<()> {
    let mut link = connect(uri).await?;
    for queue in queues {
        counts.push(link.count(queue.name.as_bytes()).await?.unwrap_or(0));
    }
    link.close().await
}

/// Turns true at SIGINT or SIGTERM.
fn interruption() -> Result<watch::Receiver<bool>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (sender, receiver) = watch::channel(false);
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        sender.send_replace(true);
    });
    Ok(receiver)
}
