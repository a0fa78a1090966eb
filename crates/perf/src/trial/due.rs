//! The workloads in which a fill falls due at a steady rate: `due-delays` and `due-ttls`.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Trial, bystander, percentiles};
use crate::cold;
use crate::load::Roles;
use crate::results::Metric;
use crate::shape::Wave;

/// The time for consumers to connect before the first deadline.
const CONNECTING: Duration = Duration::from_millis(250);
/// The time left for syncing and dropping the files if the data folder does not come to rest.
const EVICTING: Duration = Duration::from_secs(5);

pub fn measure(trial: &mut Trial<'_>, wave: Wave) -> Result<()> {
    let fill = trial.fill()?;
    let first_due = Duration::from_nanos(fill.start_ns) + Duration::from_millis(wave.lead_ms);
    let start = first_due.saturating_sub(CONNECTING + bystander::HEAD_START);
    trial.cool(cold::PATIENCE.min(start.saturating_sub(trial.elapsed() + EVICTING)))?;
    let ready = trial.elapsed();
    ensure!(
        ready <= start,
        "getting ready took {ready:.1?}, and the first message is due after {} ms; give a longer --delay",
        wave.lead_ms
    );
    trial.monitor.pause(start - ready, "waiting for the first deadline")?;
    let drain = trial.watch(|trial| trial.step(trial.shape, Roles::Consume))?;
    let from_ns = trial.ledger.first_arrival_ns.min(first_due.as_nanos() as u64);
    trial.rate(Metric::DrainPerSecond, trial.ledger.arrived, from_ns, trial.ledger.last_arrival_ns);
    trial.figures.extend(percentiles(&trial.ledger.lateness, Metric::LATENESS));
    trial.cost(fill.cpu_before, drain.cpu_after, fill.confirmed);
    Ok(())
}
