//! Earlier values of counts, for a request that asks for them with `lengths_age`, `msg_rates_age` or `data_rates_age`.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::rates::Reading;

/// Every reading is kept this long, and after that one for each such span.
const RECENT_MS: u64 = 60_000;
const KEPT_MS: u64 = 3_600_000;
/// The objects in all kept readings together. A busy broker with many keeps a shorter past.
const MOST_KEPT_OBJECTS: usize = 50_000;
/// The samples of one count, and those of all objects in one answer.
const MOST_SAMPLES: usize = 360;
const MOST_SAMPLES_IN_ALL: usize = 10_000;

/// How far back a request wants samples, and how far apart, in seconds.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Sampling {
    lengths_age: Option<u64>,
    lengths_incr: Option<u64>,
    #[serde(alias = "data_rates_age")]
    msg_rates_age: Option<u64>,
    #[serde(alias = "data_rates_incr")]
    msg_rates_incr: Option<u64>,
}

/// Readings, each with the time that it stands for, the newest first.
pub(crate) type Series = Vec<(u64, Arc<Reading>)>;

/// The oldest first.
#[derive(Default)]
pub(crate) struct KeptReadings(VecDeque<Arc<Reading>>);

impl KeptReadings {
    pub fn add(&mut self, reading: Arc<Reading>) {
        let (now, mut last_span) = (reading.at, None);
        self.0.retain(|it| match now.checked_sub(it.at) {
            Some(..=RECENT_MS) => true,
            Some(..=KEPT_MS) => last_span.replace(it.at / RECENT_MS) != Some(it.at / RECENT_MS),
            _ => false,
        });
        self.0.push_back(reading);
        while self.0.len() > 2 && self.0.iter().map(|it| it.len()).sum::<usize>() > MOST_KEPT_OBJECTS {
            self.0.pop_front();
        }
    }

    /// For the lengths and for the other counts of so many objects.
    pub fn series(&self, asked: Sampling, objects: usize) -> [Series; 2] {
        let most = (MOST_SAMPLES_IN_ALL / objects.max(1)).clamp(1, MOST_SAMPLES) as u64;
        [(asked.lengths_age, asked.lengths_incr), (asked.msg_rates_age, asked.msg_rates_incr)]
            .map(|(age, step)| age.zip(step).and_then(|(age, step)| self.back(age, step, most)).unwrap_or_default())
    }

    /// If that would take more than the `most` steps, they are longer.
    fn back(&self, age: u64, step: u64, most: u64) -> Option<Series> {
        let [age, step] = [age, step].map(|seconds| seconds.saturating_mul(1000).min(KEPT_MS));
        let (step, now) = (step.max(age / most).max(1000), self.0.back()?.at);
        let reading_at = |at: u64| Some((at, self.0.iter().rfind(|it| it.at <= at)?.clone()));
        Some((0..=age / step).map_while(|steps| reading_at(now.checked_sub(steps * step)?)).collect())
    }
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct CountSample {
    pub sample: u64,
    /// Epoch milliseconds.
    pub timestamp: u64,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Samples {
    /// The newest first.
    pub samples: Vec<CountSample>,
    pub avg: f64,
    /// Per second, from the oldest to the newest.
    pub avg_rate: f64,
}

impl Samples {
    /// From times and counts, the newest first. `None` if there are none.
    pub(crate) fn of(counts: impl Iterator<Item = (u64, u64)>) -> Option<Self> {
        let samples: Vec<_> = counts.map(|(timestamp, sample)| CountSample { sample, timestamp }).collect();
        let (newest, oldest) = (samples.first()?, samples.last()?);
        let span_ms = (newest.timestamp - oldest.timestamp).max(1);
        let avg_rate = (newest.sample as f64 - oldest.sample as f64) * 1e3 / span_ms as f64;
        let avg = samples.iter().map(|it| it.sample as f64).sum::<f64>() / samples.len() as f64;
        Some(Self { samples, avg, avg_rate })
    }
}
