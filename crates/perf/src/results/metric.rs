//! The figures that a run can give: their names in JSON and in the table, and their units.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// In the order of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    FlowPerSecond,
    PublishPerSecond,
    DrainPerSecond,
    CancelPerSecond,
    ReplacePerSecond,
    NewIdsPerSecond,
    CyclesPerSecond,
    FirstTripMs,
    PurgeMs,
    FirstTenthPerSecond,
    LastTenthPerSecond,
    LatencyP50Ms,
    LatencyP99Ms,
    LatencyP999Ms,
    LatencyMaxMs,
    LateP50Ms,
    LateP99Ms,
    LateP999Ms,
    LateMaxMs,
    BystanderLateP50Ms,
    BystanderLateP99Ms,
    BystanderLateMaxMs,
    LongestSilenceMs,
    MissedHeartbeats,
    BrokerCpuUs,
    PeakMemoryBytes,
    DataFolderBytes,
    GeneratorCpuUs,
    Count,
    Lost,
    Repeated,
    Early,
    MostEarlyMs,
    BystanderEarly,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    PerSecond,
    Millis,
    Micros,
    Bytes,
    Count,
}

impl Metric {
    /// Each with its quantile.
    pub const LATENCY: [(Self, f64); 4] = [
        (Self::LatencyP50Ms, 0.5),
        (Self::LatencyP99Ms, 0.99),
        (Self::LatencyP999Ms, 0.999),
        (Self::LatencyMaxMs, 1.0),
    ];
    pub const LATENESS: [(Self, f64); 4] =
        [(Self::LateP50Ms, 0.5), (Self::LateP99Ms, 0.99), (Self::LateP999Ms, 0.999), (Self::LateMaxMs, 1.0)];

    fn describe(self) -> (&'static str, Unit) {
        match self {
            Self::FlowPerSecond => ("rate", Unit::PerSecond),
            Self::PublishPerSecond => ("publish rate", Unit::PerSecond),
            Self::DrainPerSecond => ("drain rate", Unit::PerSecond),
            Self::CancelPerSecond => ("cancel rate", Unit::PerSecond),
            Self::ReplacePerSecond => ("replace rate", Unit::PerSecond),
            Self::NewIdsPerSecond => ("new id rate", Unit::PerSecond),
            Self::CyclesPerSecond => ("cycle rate", Unit::PerSecond),
            Self::FirstTripMs => ("first arrival", Unit::Millis),
            Self::PurgeMs => ("purge time", Unit::Millis),
            Self::FirstTenthPerSecond => ("publish rate, first tenth", Unit::PerSecond),
            Self::LastTenthPerSecond => ("publish rate, last tenth", Unit::PerSecond),
            Self::LatencyP50Ms => ("latency p50", Unit::Millis),
            Self::LatencyP99Ms => ("latency p99", Unit::Millis),
            Self::LatencyP999Ms => ("latency p99.9", Unit::Millis),
            Self::LatencyMaxMs => ("latency max", Unit::Millis),
            Self::LateP50Ms => ("late p50", Unit::Millis),
            Self::LateP99Ms => ("late p99", Unit::Millis),
            Self::LateP999Ms => ("late p99.9", Unit::Millis),
            Self::LateMaxMs => ("late max", Unit::Millis),
            Self::BystanderLateP50Ms => ("bystander late p50", Unit::Millis),
            Self::BystanderLateP99Ms => ("bystander late p99", Unit::Millis),
            Self::BystanderLateMaxMs => ("bystander late max", Unit::Millis),
            Self::LongestSilenceMs => ("longest silence", Unit::Millis),
            Self::MissedHeartbeats => ("missed heartbeats", Unit::Count),
            Self::BrokerCpuUs => ("broker CPU each", Unit::Micros),
            Self::PeakMemoryBytes => ("broker peak memory", Unit::Bytes),
            Self::DataFolderBytes => ("data folder", Unit::Bytes),
            Self::GeneratorCpuUs => ("generator CPU each", Unit::Micros),
            Self::Count => ("count", Unit::Count),
            Self::Lost => ("lost", Unit::Count),
            Self::Repeated => ("repeated", Unit::Count),
            Self::Early => ("early", Unit::Count),
            Self::MostEarlyMs => ("early by up to", Unit::Millis),
            Self::BystanderEarly => ("bystander early", Unit::Count),
        }
    }

    pub fn label(self) -> &'static str {
        self.describe().0
    }

    pub fn unit(self) -> Unit {
        self.describe().1
    }

    /// A fault is reported from the worst run, since a median could hide it.
    pub fn is_fault(self) -> bool {
        matches!(
            self,
            Self::Lost
                | Self::Repeated
                | Self::Early
                | Self::MostEarlyMs
                | Self::BystanderEarly
                | Self::MissedHeartbeats
        )
    }

    /// Whether the figure sums a run up, for the chart and the line after each run.
    pub fn is_headline_of(self, workload: &str) -> bool {
        match (workload, self) {
            (_, Self::BystanderLateP99Ms) => true,
            // These run at a fixed rate.
            ("latency" | "mixed-ttl" | "due-delays" | "due-ttls", _) => {
                matches!(self, Self::LatencyP99Ms | Self::LateP99Ms)
            }
            ("hold" | "keyed", Self::PeakMemoryBytes) => true,
            _ => self <= Self::PurgeMs || self == Self::LateP99Ms,
        }
    }

    pub fn format(self, value: f64) -> String {
        match self.unit() {
            Unit::PerSecond => format!("{}/s", abbreviate(value)),
            Unit::Millis if value >= 1_000.0 => format!("{} s", three_digits(value / 1_000.0)),
            Unit::Millis if value < 1.0 => format!("{} µs", three_digits(value * 1_000.0)),
            Unit::Millis => format!("{} ms", three_digits(value)),
            Unit::Micros => format!("{} µs", three_digits(value)),
            Unit::Bytes => ByteSize(value as u64).to_string(),
            Unit::Count => format!("{value:.0}"),
        }
    }
}

/// Such as `364k` or `1.01M`.
pub fn abbreviate(value: f64) -> String {
    match value {
        ..999.5 => format!("{value:.0}"),
        ..999_500.0 => format!("{}k", three_digits(value / 1e3)),
        _ => format!("{}M", three_digits(value / 1e6)),
    }
}

/// Rounds to three significant digits, but keeps all digits before the point.
pub fn three_digits(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize } else { 0 };
    format!("{value:.decimals$}")
}
