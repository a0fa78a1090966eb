//! The flags that change a workload's shape.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use clap::value_parser;

use crate::cold;
use crate::load::Stamp;
use crate::shape::{HashType, Limit, Routing, Shape, Span, Timing, Wave, parse_duration};
use crate::topology::parse_prefix;
use crate::workload::Workload;

const MAX_SIZE: u64 = 16 << 20;
/// Queues and bindings are numbered with six digits.
const MAX_TARGETS: i64 = 1_000_000;

#[derive(Debug, Default, clap::Args)]
pub struct Overrides {
    /// Publish this many messages; with --duration too, stop at whichever comes first
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Publish for this long, such as 30s or 2m
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration)]
    duration: Option<Duration>,

    /// Body size, from 0 to 16MiB, or a range such as 1KiB..8KiB
    #[arg(long, value_name = "BYTES[..BYTES]", value_parser = parse_sizes)]
    size: Option<(usize, usize)>,

    /// Messages a second, over all publishers; for due-delays and due-ttls, how many fall due a second
    #[arg(long, value_name = "N|unlimited", value_parser = parse_or_unlimited::<u64>)]
    rate: Option<u64>,

    /// The delay or TTL, or a range such as 500ms..3s; for storm and due-*, the time until the first falls due
    #[arg(long, value_name = "TIME[..TIME]")]
    delay: Option<Span>,

    /// Spread the messages over this many queues
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_TARGETS))]
    queues: Option<u32>,

    /// Pairs of publisher and consumer, each on its own connection [default: one for each queue, up to 64]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    clients: Option<u32>,

    /// The most unconfirmed messages of each publisher
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000))]
    window: Option<u64>,

    /// The most unacknowledged messages of each consumer
    #[arg(long, value_name = "N|unlimited", value_parser = parse_or_unlimited::<u16>)]
    prefetch: Option<u16>,

    /// Extra headers on each message
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(..=1_000))]
    headers: Option<u16>,

    /// Use priority queues, and random priorities from 0 to N
    #[arg(long, value_name = "N")]
    priorities: Option<u8>,

    /// Publish in transactions of N messages, without confirms
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), conflicts_with = "window")]
    transaction: Option<u64>,

    /// Fetch with basic.get and not with basic.consume
    #[arg(long, conflicts_with = "prefetch")]
    get: bool,

    /// Copy each message to N queues through a fanout exchange
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_TARGETS))]
    #[arg(conflicts_with_all = ["queues", "topic_words", "bindings"])]
    fanout: Option<u32>,

    /// Route through a topic exchange, with keys of N words [default with --bindings: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=120))]
    topic_words: Option<u32>,

    /// Route through a topic exchange with N bindings, of which each key matches one
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_TARGETS))]
    bindings: Option<u32>,

    /// Spread 10,000 keys over the queues through an x-consistent-hash or an x-modulus-hash exchange
    #[arg(long, value_name = "TYPE", conflicts_with_all = ["fanout", "topic_words", "bindings", "redeclare"])]
    hash: Option<HashType>,

    /// Declare and bind the queue again before every publish, and wait for the answers
    #[arg(long)]
    redeclare: bool,

    /// Keep N more connections open that only exchange heartbeats
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=1_000_000))]
    idle_connections: Option<u32>,

    /// Add N consumers with unlimited prefetch that never read, and disconnect when publishing ends
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=100_000))]
    stalled_consumers: Option<u32>,

    /// Meanwhile, send 200 delays of 0.1 to 0.5 s a second as another client, and report how late they are
    #[arg(long)]
    bystander: bool,

    /// After filling, drop the files of this data folder from the page cache (Linux); repeat it for several
    #[arg(long, value_name = "DATA_DIR", value_parser = cold::parse_folder)]
    cold: Vec<PathBuf>,

    /// For hold: give each held message an x-schedule-id
    #[arg(long)]
    ids: bool,

    /// For new-ids: the x-schedule-mode of the new messages
    #[arg(long, value_parser = ["keep", "once"])]
    mode: Option<String>,

    /// For cancel: put the ids into groups of this size, and cancel groups
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), conflicts_with_all = ["keep", "reuse"])]
    group_size: Option<u64>,

    /// For cancel, replace and new-ids: how many ids the broker holds beforehand [default: 1000000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 62))]
    held: Option<u64>,

    /// For cancel, replace and new-ids: do not fill, but use and keep the ids that --keep left under this name
    #[arg(long, value_name = "perf-NAME", value_parser = parse_prefix, requires = "held")]
    reuse: Option<String>,

    /// Leave the queues, the exchange and the held messages on the broker
    #[arg(long)]
    keep: bool,

    /// Give up after this long without progress [default: 30s, for first-trip 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration)]
    timeout: Option<Duration>,
}

impl Overrides {
    pub fn apply(&self, workload: Workload) -> Result<Shape> {
        let own = workload.shape();
        let queues = self.fanout.or(self.queues).unwrap_or(own.queues);
        let (size, max_size) = self.size.unwrap_or((own.size, own.size + own.size_spread));
        let shape = Shape {
            limit: self.limit(workload, &own)?,
            timing: self.timing(own.timing)?,
            routing: self.routing(queues)?,
            size,
            size_spread: max_size - size,
            fresh_bodies: own.fresh_bodies || !self.cold.is_empty(),
            queues,
            clients: self.clients,
            window: self.window.unwrap_or(own.window),
            prefetch: self.prefetch.unwrap_or(own.prefetch),
            rate: self.rate.filter(|_| own.timing.wave().is_none()).unwrap_or(own.rate),
            headers: self.headers.unwrap_or(own.headers),
            priorities: self.priorities.unwrap_or(own.priorities),
            transaction: self.transaction.unwrap_or(own.transaction),
            get: self.get,
            redeclare: self.redeclare,
            idle_connections: self.idle_connections.unwrap_or(own.idle_connections),
            stalled_consumers: self.stalled_consumers.unwrap_or(own.stalled_consumers),
            bystander: self.bystander,
            cold: self.cold.clone(),
            ids: self.ids,
            mode: self.mode.clone(),
            group_size: self.group_size.unwrap_or(0),
            held: self.held.unwrap_or(own.held),
            reuse: self.reuse.clone(),
            keep: self.keep || self.reuse.is_some(),
            timeout: self.timeout.unwrap_or(own.timeout),
        };
        ensure!(!self.ids || workload == Workload::Hold, "--ids is only for hold");
        ensure!(self.mode.is_none() || workload == Workload::NewIds, "--mode is only for new-ids");
        ensure!(self.group_size.is_none() || workload == Workload::Cancel, "--group-size is only for cancel");
        ensure!(self.held.is_none() || own.held > 0, "--held and --reuse are only for cancel, replace and new-ids");
        ensure!(
            self.cold.is_empty() || workload != Workload::FirstTrip,
            "it starts with the broker, too late for --cold"
        );
        Ok(shape)
    }

    fn limit(&self, workload: Workload, own: &Shape) -> Result<Limit> {
        let planned = workload == Workload::Storm || own.timing.wave().is_some();
        ensure!(!planned || self.duration.is_none(), "it takes --count and --delay, not --duration");
        let mut limit = match (self.count, self.duration) {
            (None, None) => own.limit,
            (count, duration) => Limit { count, duration },
        };
        if matches!(workload, Workload::Cancel | Workload::Replace) {
            let held = self.held.unwrap_or(own.held).div_ceil(self.group_size.unwrap_or(1));
            let count = *limit.count.get_or_insert(held);
            ensure!(count <= held, "--count {count} is more than the {held} ids or groups held; raise --held");
        }
        Ok(limit)
    }

    fn timing(&self, own: Timing) -> Result<Timing> {
        Ok(match (own, self.delay) {
            (Timing::DueDelays(wave), _) => Timing::DueDelays(self.wave(wave)?),
            (Timing::DueTtls(wave), _) => Timing::DueTtls(self.wave(wave)?),
            (_, None) => own,
            (Timing::Immediate | Timing::Delay(_), Some(span)) => Timing::Delay(span),
            (Timing::MessageTtl(_), Some(span)) => Timing::MessageTtl(span),
            (Timing::QueueTtl(_), Some(span)) => Timing::QueueTtl(span.single()?),
            (Timing::Storm(_), Some(span)) => Timing::Storm(Some(span.single()?)),
        })
    }

    fn wave(&self, own: Wave) -> Result<Wave> {
        let lead_ms = self.delay.map_or(Ok(own.lead_ms), Span::single)?;
        Ok(Wave { lead_ms, per_second: self.rate.unwrap_or(own.per_second) })
    }

    fn routing(&self, queues: u32) -> Result<Routing> {
        Ok(match (self.fanout, self.topic_words, self.bindings) {
            (Some(_), ..) => Routing::Fanout,
            (None, None, None) => self.hash.map_or(Routing::Direct, Routing::Hash),
            (None, _, Some(bindings)) if bindings < queues => {
                bail!("--bindings {bindings} cannot reach {queues} queues; give at least one for each")
            }
            (None, words, bindings) => {
                Routing::Topic { words: words.unwrap_or(3), bindings: bindings.unwrap_or(queues) }
            }
        })
    }
}

fn parse_positive_duration(text: &str) -> Result<Duration> {
    let duration = parse_duration(text)?;
    ensure!(!duration.is_zero(), "it must be more than zero");
    Ok(duration)
}

fn parse_size(text: &str) -> Result<usize> {
    let size = text.parse::<ByteSize>().map_err(anyhow::Error::msg)?.as_u64();
    ensure!(size <= MAX_SIZE, "the most is 16MiB");
    Ok(size as usize)
}

/// The smallest and the largest body.
fn parse_sizes(text: &str) -> Result<(usize, usize)> {
    let (min, max) = text.split_once("..").unwrap_or((text, text));
    let (min, max) = (parse_size(min)?, parse_size(max)?);
    ensure!(min <= max, "write the smaller size first, as in 1KiB..8KiB");
    ensure!(min == max || min >= Stamp::LEN, "a range starts at {} bytes or more", Stamp::LEN);
    Ok((min, max))
}

fn parse_or_unlimited<N: FromStr + Default>(text: &str) -> Result<N, N::Err> {
    if text.eq_ignore_ascii_case("unlimited") { Ok(N::default()) } else { text.parse() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_replaces_the_workloads_duration() {
        let shape = Overrides { count: Some(7), ..Overrides::default() }.apply(Workload::Hold).unwrap();
        assert_eq!(shape.limit, Limit::count(7));
    }

    #[test]
    fn a_delay_range_keeps_the_workloads_way_of_waiting() {
        let overrides = Overrides { delay: Some("0.5s..1m".parse().unwrap()), ..Overrides::default() };
        let span = Span { min_ms: 500, max_ms: 60_000 };
        assert_eq!(overrides.apply(Workload::MixedTtl).unwrap().timing, Timing::MessageTtl(span));
        assert_eq!(overrides.apply(Workload::Flow).unwrap().timing, Timing::Delay(span));
        assert!(overrides.apply(Workload::QueueTtl).is_err());
    }

    #[test]
    fn waits_and_sizes_that_cannot_be_sent_are_refused() {
        for text in ["3s..1s", "10us", "500", "36601d", "1year", ""] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
        assert_eq!(parse_size("16MiB").unwrap(), 16 << 20);
        assert!(parse_size("16777217").is_err());
        assert_eq!(parse_sizes("1KiB..8KiB").unwrap(), (1_024, 8_192));
        assert!(parse_sizes("8KiB..1KiB").is_err() && parse_sizes("0..1KiB").is_err());
    }

    #[test]
    fn the_rate_of_a_wave_paces_its_deadlines_and_not_its_fill() {
        let shape = Overrides { rate: Some(500), ..Overrides::default() }.apply(Workload::DueTtls).unwrap();
        let wave = shape.timing.wave().unwrap();
        assert_eq!((shape.rate, wave.due_ms(1_000) - wave.due_ms(0)), (0, 2_000));
    }

    #[test]
    fn no_more_ids_are_cancelled_than_are_held() {
        let held = |count| Overrides { held: Some(10), count, ..Overrides::default() };
        assert_eq!(held(None).apply(Workload::Cancel).unwrap().limit.count, Some(10));
        assert!(held(Some(11)).apply(Workload::Cancel).is_err());
        assert!(held(Some(11)).apply(Workload::NewIds).is_ok());
        assert!(held(None).apply(Workload::Flow).is_err());
    }
}
