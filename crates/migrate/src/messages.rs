//! Moves the queued messages, one queue after another, and counts on both sides afterwards.

use anyhow::{Context, Result};
use duemq_shovel::{Link, Uri};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::census::Census;
use crate::entry::describe_queue;
use crate::leases;
use crate::management::Management;
use crate::passage::{Passage, Surroundings};
use crate::report::{Report, say};
use crate::settings::Queue;
use crate::twin::{TALLY_COLUMNS, Twin};

const CONNECTION_NAME: &str = "duemq migrate";

/// One of the two brokers.
pub struct Side<'a> {
    pub api: &'a Management,
    pub amqp: Uri,
}

impl Side<'_> {
    pub async fn connect(&self, vhost: &str) -> Result<Link> {
        connect(&self.amqp.in_vhost(vhost)).await
    }
}

pub struct Transfer<'a> {
    pub from: Side<'a>,
    pub to: Side<'a>,
    /// With none, all are meant.
    pub vhosts: &'a [String],
    pub dry_run: bool,
}

impl Transfer<'_> {
    pub async fn run(self, queues: Vec<Queue>, report: &mut Report) -> Result<()> {
        let (start, first) = (Instant::now(), Census::take(&self.from, &queues).await?);
        let counts = first.stocks.iter().map(|stock| stock.as_ref().map_or(0, |stock| stock.ready));
        let filled: Vec<_> = queues.iter().zip(counts).filter(|(_, count)| *count > 0).collect();
        let planned = filled.iter().map(|(_, count)| count).sum::<u64>();
        if self.dry_run {
            say!("\nMessages to move: {planned}, from {} queues", filled.len());
            first.report_obstacles(&queues, report);
            return Ok(());
        }
        let leased: Vec<_> = filled.iter().map(|(queue, _)| *queue).filter(|queue| queue.lease.is_some()).collect();
        let _leases = leases::hold(&leased, [&self.from.amqp, &self.to.amqp]);
        let interrupted = interruption()?;
        let style = ProgressStyle::with_template("{bar:30} {human_pos}/{human_len}, {eta} left  {wide_msg}")?;
        let bar = ProgressBar::new(planned).with_style(style);
        let around = Surroundings { rabbitmq: self.from.api, duemq: self.to.api, bar: &bar, interrupted: &interrupted };
        let mut passages = Vec::new();
        for in_vhost in filled.chunk_by(|(one, _), (next, _)| one.place.0 == next.place.0) {
            passages.extend(self.move_vhost(in_vhost, &around, report).await);
        }
        bar.finish_and_clear();
        passages.retain(|passage| passage.moved() > 0);
        say!("\nMessages moved: {}", passages.iter().map(Passage::moved).sum::<u64>());
        if let Some(lease) = leased.iter().filter_map(|queue| queue.lease).min() {
            say!("Start the consumers: the first queue that expires when unused does so {lease:?} after this run.");
        }
        if *interrupted.borrow() {
            report.leave("interrupted", "run the same command again to move the rest");
        } else {
            let last = Census::take_final(&self.from, &queues, &first, start).await?;
            last.report_obstacles(&queues, report);
            last.report_rest(&queues, self.vhosts, report);
        }
        self.count_on_duemq(&passages, report)
    }

    async fn move_vhost<'q>(
        &self,
        queues: &[(&'q Queue, u64)],
        around: &Surroundings<'_>,
        report: &mut Report,
    ) -> Vec<Passage<'q>> {
        let (mut links, mut passages) = (None, Vec::new());
        for &(Queue { place, .. }, waiting) in queues.iter().take_while(|_| !*around.interrupted.borrow()) {
            around.bar.set_message(describe_queue(place));
            let moved = async {
                let mut links = match links.take() {
                    Some(links) => links,
                    None => tokio::try_join!(self.from.connect(&place.0), self.to.connect(&place.0))?,
                };
                let before = Twin(self.to.api.queue(&place.0, &place.1, &[])?);
                let passage = Passage { place, waiting, before, progress: watch::Sender::default() };
                let outcome = passage.run(&mut links, around).await;
                passages.push(passage);
                outcome.map(|()| links)
            };
            links = moved.await.map_err(|error| report.leave(&describe_queue(place), format!("{error:#}"))).ok();
        }
        if let Some((source, destination)) = links {
            // All is settled by now.
            let _ = tokio::join!(source.close(), destination.close());
        }
        passages
    }

    fn count_on_duemq(&self, passages: &[Passage], report: &mut Report) -> Result<()> {
        let mut listing = self.to.api.queues(TALLY_COLUMNS, &[])?;
        for passage in passages {
            let after = Twin(listing.remove(passage.place).unwrap_or_default());
            if let Err(why) = after.check_kept(&passage.before, passage.moved()) {
                report.leave(&describe_queue(passage.place), why);
            }
        }
        Ok(())
    }
}

pub async fn connect(uri: &Uri) -> Result<Link> {
    Link::connect(uri, CONNECTION_NAME).await.with_context(|| format!("cannot connect to {uri}"))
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
