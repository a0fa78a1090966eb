//! The shape of a workload: how many messages, how large, how routed, how timed.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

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

    pub fn single(self) -> Result<u64> {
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

/// Deadlines that follow each other at a steady rate, in another order than their messages were sent in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Wave {
    /// From the first publish to the first deadline.
    pub lead_ms: u64,
    /// With 0, all fall due together.
    pub per_second: u64,
}

impl Wave {
    /// The time from the first publish to the deadline with this place in the wave.
    #[inline]
    pub fn due_ms(self, place: u64) -> u64 {
        self.lead_ms.saturating_add(place.saturating_mul(1_000).checked_div(self.per_second).unwrap_or(0))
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
    DueDelays(Wave),
    DueTtls(Wave),
}

impl Timing {
    /// Whether messages carry an `x-delay`.
    pub fn is_delay(self) -> bool {
        matches!(self, Self::Delay(_) | Self::Storm(_) | Self::DueDelays(_))
    }

    pub fn wave(self) -> Option<Wave> {
        match self {
            Self::DueDelays(wave) | Self::DueTtls(wave) => Some(wave),
            _ => None,
        }
    }
}

/// The exchange type that takes messages to the queues.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Routing {
    Direct,
    Fanout,
    Topic { words: u32, bindings: u32 },
    Hash(HashType),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum HashType {
    Consistent,
    Modulus,
}

/// The fields mean what the flags of the same name mean. Where a flag can be off, that is 0.
#[derive(Clone, Debug, Serialize)]
pub struct Shape {
    pub limit: Limit,
    pub timing: Timing,
    pub routing: Routing,
    pub size: usize,
    /// Bodies are up to this many bytes longer than `size`.
    pub size_spread: usize,
    /// Whether every body is drawn anew. Otherwise a few are sent again and again, which is cheaper but compresses.
    pub fresh_bodies: bool,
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
    pub bystander: bool,
    pub cold: Vec<PathBuf>,
    pub ids: bool,
    /// The `x-schedule-mode` of the measured messages.
    pub mode: Option<String>,
    /// So many ids in a row form a group, and a cancel names a group. With 0 there are none.
    pub group_size: u64,
    pub held: u64,
    pub reuse: Option<String>,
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
            size_spread: 0,
            fresh_bodies: false,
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
            bystander: false,
            cold: Vec::new(),
            ids: false,
            mode: None,
            group_size: 0,
            held: 0,
            reuse: None,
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

pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = duemq_calendar::parse_duration(text).context("expected a duration such as 500ms, 30s or 2d")?;
    ensure!(duration <= CENTURY, "the most is 100 years");
    Ok(duration)
}
