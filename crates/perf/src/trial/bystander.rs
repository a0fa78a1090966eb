//! The bystander: a run of short delays on its own thread, connections and exchange, beside the measured work.

use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::Trial;
use crate::results::Metric;
use crate::workload::{self, Workload};

/// The bystander starts this far ahead, so that its delays are falling due at their full rate when the work begins.
pub const HEAD_START: Duration = Duration::from_millis(500);

/// The figures of the bystander's run, and their names among those of the work.
const FIGURES: [(Metric, Metric); 4] = [
    (Metric::LateP50Ms, Metric::BystanderLateP50Ms),
    (Metric::LateP99Ms, Metric::BystanderLateP99Ms),
    (Metric::LateMaxMs, Metric::BystanderLateMaxMs),
    (Metric::Early, Metric::BystanderEarly),
];

/// Does `work`, with a bystander if the shape has one. The bystander's failure is kept for the end of the trial, so
/// that the work still gives its figures.
pub fn beside<'a, T>(
    trial: &mut Trial<'a>,
    head_start: Duration,
    work: impl FnOnce(&mut Trial<'a>) -> Result<T>,
) -> Result<T> {
    if !trial.shape.bystander {
        return work(trial);
    }
    let (broker, shape) = (trial.broker, workload::bystander(trial.shape));
    thread::scope(|scope| {
        let (monitor, leave) = trial.monitor.for_bystander();
        let thread = scope.spawn(|| super::run(Workload::DelayFlow, &shape, broker, monitor));
        let outcome = trial.monitor.pause(head_start, "starting the bystander").and_then(|()| work(trial));
        drop(leave);
        let run = thread.join().map_err(|_| anyhow!("the bystander panicked"))?;
        trial.figures.extend(FIGURES.iter().filter_map(|(own, name)| Some((*name, *run.figures.get(own)?))));
        trial.bystander_failure = run.failure.map(|failure| format!("the bystander: {failure}"));
        outcome
    })
}
