//! The settings that bound what clients can make the broker hold.

use std::num::{NonZeroU64, NonZeroUsize};
use std::ops::RangeInclusive;

use anyhow::{anyhow, ensure};
use bytesize::ByteSize;
use clap::value_parser;
use duemq_core::limits::{DefaultLimits, Limit};
use duemq_core::{Config, Limits, Pattern};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

fn default<T: ToString>(field: fn(Limits) -> T) -> String {
    field(Limits::default()).to_string()
}

/// Reads a number of bytes, which may have a unit.
fn size(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| {
        let ByteSize(bytes) = text.trim().parse().map_err(|_| "expected a size, such as 1048576, 16MiB or 2GB")?;
        match bytes {
            _ if bytes < *range.start() => Err(format!("the least is {}", ByteSize(*range.start()))),
            _ if bytes > *range.end() => Err(format!("the most is {}", ByteSize(*range.end()))),
            _ => Ok(bytes),
        }
    }
}

/// Reads limits and then perhaps a pattern, which may have spaces: `max-connections=100 max-queues=50 pattern=^dev`.
fn default_limits(text: &str) -> anyhow::Result<DefaultLimits> {
    let (limits, pattern) = text.split_once("pattern=").unwrap_or((text, ""));
    let read = |word: &str| {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        Limit::named(name, Limit::OF_VHOST)?;
        let value = value.parse().map_err(|_| anyhow!("{name} needs an integer, as in {name}=100, not {value:?}"))?;
        Ok((name.to_owned(), value))
    };
    let values = limits.split_whitespace().map(read).collect::<anyhow::Result<_>>()?;
    Ok(DefaultLimits { pattern: Pattern::try_from(pattern.to_owned())?, values })
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitSettings {
    /// What the broker sizes its caches and buffers for
    #[arg(long, value_name = "SIZE", default_value_t = Config::DEFAULT_MEMORY, value_parser = size(64 * MIB..=MIB * MIB))]
    pub(super) memory: u64,
    /// The largest message body
    #[arg(long, value_name = "SIZE", default_value = default(|l| l.max_message_size), value_parser = size(1..=512 * MIB))]
    max_message_size: u64,
    /// The largest AMQP frame, as offered to clients
    #[arg(long, value_name = "SIZE", default_value = default(|l| l.frame_max), value_parser = size(4 * KIB..=MIB))]
    frame_max: u64,
    /// Channels on one connection, as offered to clients
    #[arg(long, value_name = "N", default_value = default(|l| l.channel_max), value_parser = value_parser!(u16).range(1..))]
    channel_max: u16,
    /// The time between heartbeats, as offered to clients. 0 offers none
    #[arg(long, value_name = "SECONDS", default_value = default(|l| l.heartbeat))]
    heartbeat: u16,
    /// The time for a TLS handshake, for an AMQP login, and for the headers of an HTTP request
    #[arg(long, value_name = "MS", default_value = default(|l| l.handshake_timeout_ms))]
    #[arg(value_parser = value_parser!(u64).range(100..=3_600_000))]
    handshake_timeout_ms: u64,
    /// Open AMQP connections
    #[arg(long, value_name = "N", default_value = default(|l| l.max_connections))]
    max_connections: NonZeroUsize,
    /// Open connections on each HTTP listener
    #[arg(long, value_name = "N", default_value = "1024")]
    pub max_http_connections: NonZeroUsize,
    /// Open channels, and consumers, on all connections together
    #[arg(long, value_name = "N", default_value = default(|l| l.max_channels))]
    max_channels: NonZeroUsize,
    /// What one open transaction holds
    #[arg(long, value_name = "SIZE", default_value = default(|l| l.max_transaction_bytes), value_parser = size(1..=1024 * MIB))]
    max_transaction_bytes: u64,
    /// Messages in one transaction, each counted once for every queue or exchange that gets it
    #[arg(long, value_name = "N", default_value = default(|l| l.max_transaction_messages))]
    max_transaction_messages: NonZeroU64,
    /// Half-received messages and open transactions, on all connections together
    #[arg(long, value_name = "SIZE", default_value = default(|l| l.max_pending_bytes), value_parser = size(1..=u64::MAX))]
    max_pending_bytes: u64,
    /// Messages of one queue that were delivered and are not settled
    #[arg(long, value_name = "N", default_value = default(|l| l.max_outstanding))]
    max_outstanding: NonZeroU64,
    /// Publishers are blocked while less disk than this, or than a quarter of the volume, is free
    #[arg(long, value_name = "SIZE", default_value = default(|l| l.disk_free_limit), value_parser = size(0..=u64::MAX))]
    disk_free_limit: u64,
    /// Limits for each new vhost, such as 'max-connections=100 max-queues=50 pattern=^dev'. Of several, the first
    /// whose pattern matches the vhost's name counts
    #[arg(long, value_name = "RULE", value_delimiter = '\n', value_parser = default_limits)]
    pub(super) default_vhost_limits: Vec<DefaultLimits>,
}

impl LimitSettings {
    pub(super) fn core(&self) -> anyhow::Result<Limits> {
        let Self { max_message_size, max_pending_bytes, .. } = *self;
        ensure!(
            max_message_size <= max_pending_bytes,
            "max_pending_bytes ({max_pending_bytes}) must be at least max_message_size ({max_message_size})"
        );
        Ok(Limits {
            max_message_size,
            frame_max: self.frame_max.try_into()?,
            channel_max: self.channel_max,
            heartbeat: self.heartbeat,
            handshake_timeout_ms: self.handshake_timeout_ms,
            max_connections: self.max_connections.get(),
            max_channels: self.max_channels.get(),
            max_transaction_bytes: self.max_transaction_bytes,
            max_transaction_messages: self.max_transaction_messages.get(),
            max_pending_bytes,
            max_outstanding: self.max_outstanding.get(),
            disk_free_limit: self.disk_free_limit,
        })
    }
}
