//! The shape of a workload (how many messages, how large, how routed, how timed) and the flags that change it.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::value_parser;
use serde::Serialize;

use crate::workload::Workload;

const MAX_SIZE: u64 = 16 << 20;
/// Queues and bindings are numbered with six digits.
const MAX_TARGETS: i64 = 1_000_000;
const MAX_DEFAULT_CLIENTS: u32 = 64;
const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);

/// Publishing stops at whichever comes first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Limit {
    pub count: Option<u64>,
    pub duration: Option<Duration>,
}

impl Limit {
    pub fn count(count: u64) -> Self {
        Self { count: Some(count), duration: None }
    }
}

/// A range of waits, both ends included, from which each message draws its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Span {
    pub min_ms: u64,
    pub max_ms: u64,
}

impl Span {
    pub fn exactly(ms: u64) -> Self {
        Self { min_ms: ms, max_ms: ms }
    }

    fn single(self) -> Result<u64> {
        ensure!(self.min_ms == self.max_ms, "it takes one --delay for all messages, not a range");
        Ok(self.min_ms)
    }
}

impl FromStr for Span {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let millis = |text| -> Result<u64> {
            let wait = parse_duration(text)?;
            ensure!(wait.subsec_nanos().is_multiple_of(1_000_000), "AMQP counts waits in whole milliseconds");
            Ok(wait.as_millis() as u64)
        };
        let (min, max) = text.split_once("..").unwrap_or((text, text));
        let span = Self { min_ms: millis(min)?, max_ms: millis(max)? };
        ensure!(span.min_ms <= span.max_ms, "write the shorter wait first, as in 500ms..3s");
        Ok(span)
    }
}

/// What makes a message wait.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    Immediate,
    QueueTtl(u64),
    MessageTtl(Span),
    Delay(Span),
    /// Delays that all end this many milliseconds after the start. Without a number, a pilot run finds one.
    Storm(Option<u64>),
}

/// The exchange type that takes messages to the queues.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Routing {
    Direct,
    Fanout,
    Topic { words: u32, bindings: u32 },
}

/// The fields mean what the flags of the same name in [`Overrides`] mean. Where a flag can be off, that is 0.
#[derive(Clone, Debug, Serialize)]
pub struct Shape {
    pub limit: Limit,
    pub timing: Timing,
    pub routing: Routing,
    pub size: usize,
    pub queues: u32,
    pub clients: Option<u32>,
    pub window: u64,
    pub prefetch: u16,
    pub rate: u64,
    pub headers: u16,
    pub priorities: u8,
    pub transaction: u64,
    pub get: bool,
    pub redeclare: bool,
    pub idle_connections: u32,
    pub stalled_consumers: u32,
    pub keep: bool,
    pub timeout: Duration,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            limit: Limit { count: None, duration: Some(Duration::from_secs(5)) },
            timing: Timing::Immediate,
            routing: Routing::Direct,
            size: 256,
            queues: 1,
            clients: None,
            window: 1_000,
            prefetch: 1_000,
            rate: 0,
            headers: 0,
            priorities: 0,
            transaction: 0,
            get: false,
            redeclare: false,
            idle_connections: 0,
            stalled_consumers: 0,
            keep: false,
            timeout: Duration::from_secs(30),
        }
    }
}

impl Shape {
    pub fn consumers(&self) -> u32 {
        self.clients.unwrap_or(self.queues.min(MAX_DEFAULT_CLIENTS))
    }

    pub fn publishers(&self) -> u32 {
        if self.routing == Routing::Fanout { self.clients.unwrap_or(1) } else { self.consumers() }
    }

    /// How many queues each message reaches.
    pub fn copies(&self) -> u32 {
        if self.routing == Routing::Fanout { self.queues } else { 1 }
    }
}

#[derive(Debug, Default, clap::Args)]
pub struct Overrides {
    /// Publish this many messages; with --duration too, stop at whichever comes first
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Publish for this long, such as 30s or 2m
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration)]
    duration: Option<Duration>,

    /// Body size, from 0 to 16MiB
    #[arg(long, value_name = "BYTES", value_parser = parse_size)]
    size: Option<usize>,

    /// Messages a second, over all publishers
    #[arg(long, value_name = "N|unlimited", value_parser = parse_or_unlimited::<u64>)]
    rate: Option<u64>,

    /// The delay or TTL, or a range such as 500ms..3s; for storm, the time until all fall due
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

    /// Declare and bind the queue again before every publish, and wait for the answers
    #[arg(long)]
    redeclare: bool,

    /// Keep N more connections open that only exchange heartbeats
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=1_000_000))]
    idle_connections: Option<u32>,

    /// Add N consumers with unlimited prefetch that never read, and disconnect when publishing ends
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=100_000))]
    stalled_consumers: Option<u32>,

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
        let shape = Shape {
            limit: match (self.count, self.duration) {
                (None, None) => own.limit,
                (count, duration) => Limit { count, duration },
            },
            timing: self.timing(own.timing)?,
            routing: self.routing(queues)?,
            size: self.size.unwrap_or(own.size),
            queues,
            clients: self.clients,
            window: self.window.unwrap_or(own.window),
            prefetch: self.prefetch.unwrap_or(own.prefetch),
            rate: self.rate.unwrap_or(own.rate),
            headers: self.headers.unwrap_or(own.headers),
            priorities: self.priorities.unwrap_or(own.priorities),
            transaction: self.transaction.unwrap_or(own.transaction),
            get: self.get,
            redeclare: self.redeclare,
            idle_connections: self.idle_connections.unwrap_or(own.idle_connections),
            stalled_consumers: self.stalled_consumers.unwrap_or(own.stalled_consumers),
            keep: self.keep,
            timeout: self.timeout.unwrap_or(own.timeout),
        };
        ensure!(workload != Workload::Storm || self.duration.is_none(), "it takes --count and --delay, not --duration");
        Ok(shape)
    }

    fn timing(&self, own: Timing) -> Result<Timing> {
        let Some(span) = self.delay else { return Ok(own) };
        Ok(match own {
            Timing::Immediate | Timing::Delay(_) => Timing::Delay(span),
            Timing::MessageTtl(_) => Timing::MessageTtl(span),
            Timing::QueueTtl(_) => Timing::QueueTtl(span.single()?),
            Timing::Storm(_) => Timing::Storm(Some(span.single()?)),
        })
    }

    fn routing(&self, queues: u32) -> Result<Routing> {
        Ok(match (self.fanout, self.topic_words, self.bindings) {
            (Some(_), ..) => Routing::Fanout,
            (None, None, None) => Routing::Direct,
            (None, _, Some(bindings)) if bindings < queues => {
                bail!("--bindings {bindings} cannot reach {queues} queues; give at least one for each")
            }
            (None, words, bindings) => {
                Routing::Topic { words: words.unwrap_or(3), bindings: bindings.unwrap_or(queues) }
            }
        })
    }
}

fn parse_duration(text: &str) -> Result<Duration> {
    let duration = duemq_calendar::parse_duration(text).context("expected a duration such as 500ms, 30s or 2d")?;
    ensure!(duration <= CENTURY, "the most is 100 years");
    Ok(duration)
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
    }
}
