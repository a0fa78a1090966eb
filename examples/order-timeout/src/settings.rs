//! The shop's flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};

#[derive(Args, Clone)]
pub struct Settings {
    /// Address of the shop's HTTP API
    #[arg(long, default_value = "127.0.0.1:8080")]
    pub listen: String,
    /// The SQLite file, created if missing
    #[arg(long, default_value = "shop.db")]
    pub database: PathBuf,
    /// The broker
    #[arg(long, env = "AMQP_URL", hide_env_values = true, default_value = "amqp://127.0.0.1:5672")]
    pub amqp_url: String,
    /// The payment provider
    #[arg(long, default_value = "http://127.0.0.1:8081")]
    pub provider_url: reqwest::Url,
    /// How many seats are on sale
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub seats: u32,
    /// How long an order may stay unpaid, such as 90s or 30m
    #[arg(long, default_value = "30m", value_parser = parse_duration)]
    pub timeout: Duration,
    /// How the broker times an order
    #[arg(long, value_enum, default_value_t = Mechanism::Schedule)]
    pub mechanism: Mechanism,
    /// What starts the sweep for overdue orders
    #[arg(long, value_enum, default_value_t = Sweep::Schedule)]
    pub sweep: Sweep,
    /// The time between sweeps
    #[arg(long, default_value = "1m", value_parser = parse_duration)]
    pub sweep_every: Duration,
}

impl Settings {
    /// Otherwise the broker may be RabbitMQ.
    pub fn needs_duemq(&self) -> bool {
        self.mechanism == Mechanism::Schedule || self.sweep == Sweep::Schedule
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mechanism {
    /// A waiting queue with a TTL and a dead-letter exchange
    QueueTtl,
    /// A waiting queue with a dead-letter exchange, and a TTL on each message
    MessageTtl,
    /// An x-delayed-message exchange
    DelayedExchange,
    /// A schedule that payment cancels (DueMQ only)
    Schedule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Sweep {
    /// A recurring schedule in the broker (DueMQ only)
    Schedule,
    /// A timer in the shop's process
    Local,
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    // The upper limit keeps within the 32 bits of milliseconds that RabbitMQ's delayed exchange can wait.
    let allowed = Duration::from_millis(1)..=Duration::from_hours(1000);
    let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| signed.try_into().ok());
    duration.filter(|duration| allowed.contains(duration)).ok_or("give a time from 1ms to 1000h, such as 30m".into())
}
