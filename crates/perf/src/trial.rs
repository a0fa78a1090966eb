//! One run of one workload against one broker: set up, go through the steps, take the figures, tidy up.

mod bystander;
mod due;
mod held;

use std::io;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use duemq_wire::{Method, Table};

use crate::client::{Broker, Connection, HEARTBEAT_SECONDS};
use crate::cold;
use crate::load::{Cargo, Latencies, Ledger, Outcome, Quota, Roles, Step};
use crate::monitor::{CpuTimes, Monitor, TICK};
use crate::results::{Figures, Metric, Run, abbreviate};
use crate::shape::{Limit, Shape, Span, Timing};
use crate::topology::{Topology, declare_queue, delete_queue};
use crate::workload::Workload;

const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub fn run(workload: Workload, shape: &Shape, broker: &Broker, monitor: Monitor) -> Run {
    let mut trial = Trial::new(broker, shape, monitor);
    let measured = trial.set_up(workload).and_then(|()| trial.measure(workload)).and_then(|()| trial.conclude());
    let tidied = trial.tidy_up().with_context(|| format!("cannot delete {}*", trial.topology.prefix));
    let mut errors: Vec<String> =
        [measured, tidied].into_iter().filter_map(Result::err).map(|e| format!("{e:#}")).collect();
    errors.extend(trial.bystander_failure);
    Run {
        workload: workload.name(),
        broker: broker.name.clone(),
        shape: serde_json::json!(shape),
        figures: trial.figures,
        kept: (trial.declared && shape.keep).then_some(trial.topology.prefix),
        failure: (!errors.is_empty()).then(|| errors.join("; ")),
    }
}

struct Trial<'a> {
    broker: &'a Broker,
    shape: &'a Shape,
    topology: Topology,
    ledger: Ledger,
    monitor: Monitor,
    figures: Figures,
    /// Whether the broker may hold some of the topology.
    declared: bool,
    bystander_failure: Option<String>,
}

/// Before and after.
impl<'a> Trial<'a> {
    fn new(broker: &'a Broker, shape: &'a Shape, monitor: Monitor) -> Self {
        let (topology, ledger) = (Topology::new(shape), Ledger::new(shape.copies()));
        Self {
            broker,
            shape,
            topology,
            ledger,
            monitor,
            figures: Figures::new(),
            declared: false,
            bystander_failure: None,
        }
    }

    /// A connection for setting up. Nothing would send its heartbeats, so it has none.
    fn connect(&self) -> Result<Connection> {
        Connection::open(self.broker, 0, self.shape.timeout)
    }

    fn set_up(&mut self, workload: Workload) -> Result<()> {
        let mut connection = if workload == Workload::FirstTrip { self.await_broker()? } else { self.connect()? };
        self.declared = true;
        if self.shape.reuse.is_none() {
            self.topology.declare(&mut connection, &mut self.monitor)?;
        }
        connection.close()?;
        for number in 0..self.shape.idle_connections {
            self.monitor.tick(|| format!("{number} idle connections"))?;
            let mut idle = Connection::open(self.broker, HEARTBEAT_SECONDS, self.shape.timeout)
                .with_context(|| format!("after {number} idle connections"))?;
            idle.stop_blocking()?;
            self.monitor.idle.push(idle);
        }
        Ok(())
    }

    /// Retries while nobody answers. A refusal in so many words, such as a wrong password, is final.
    fn await_broker(&mut self) -> Result<Connection> {
        loop {
            match self.connect() {
                Err(error) if error.is::<io::Error>() && self.elapsed() < self.shape.timeout => sleep(RETRY_PAUSE),
                outcome => return outcome,
            }
            self.monitor.tick(|| "waiting for the broker".to_owned())?;
        }
    }

    /// Takes the last figures, and fails if a message was lost, repeated or early.
    fn conclude(&mut self) -> Result<()> {
        if let Some(bytes) = self.monitor.peak_memory() {
            self.figures.insert(Metric::PeakMemoryBytes, bytes as f64);
        }
        let (lost, repeated, early) = (self.ledger.missing(), self.ledger.repeated, self.ledger.early);
        if self.ledger.arrived + lost > 0 {
            let faults = [(Metric::Lost, lost), (Metric::Repeated, repeated), (Metric::Early, early)];
            self.figures.extend(faults.map(|(metric, count)| (metric, count as f64)));
        }
        if early > 0 {
            self.time(Metric::MostEarlyMs, self.ledger.most_early);
        }
        let expected = self.ledger.arrived + lost;
        ensure!(lost + repeated + early == 0, "{lost} lost, {repeated} repeated and {early} early of {expected}");
        self.monitor.idle.drain(..).try_for_each(Connection::close).context("an idle connection failed")
    }

    fn tidy_up(&mut self) -> Result<()> {
        self.monitor.begin_tidying();
        if !self.declared || self.shape.keep {
            return Ok(());
        }
        let mut connection = self.connect()?;
        self.topology.delete(&mut connection, &mut self.monitor)?;
        connection.close()
    }
}

/// The workloads.
impl Trial<'_> {
    fn measure(&mut self, workload: Workload) -> Result<()> {
        if let Some(wave) = self.shape.timing.wave() {
            return due::measure(self, wave);
        }
        match workload {
            Workload::Backlog => self.backlog(),
            Workload::Purge => self.purge(),
            Workload::Hold => held::hold(self),
            Workload::Keyed => held::keyed(self),
            Workload::Cancel | Workload::Replace | Workload::NewIds => held::change_ids(self, workload),
            // A head start would count towards the time that this measures.
            Workload::FirstTrip => bystander::beside(self, Duration::ZERO, Self::first_trip),
            Workload::Storm => self.cool_and_watch(Self::storm),
            Workload::ChurnConnections | Workload::ChurnChannels | Workload::ChurnQueues => {
                self.cool_and_watch(|trial| trial.churn(workload))
            }
            _ => self.cool_and_watch(Self::flow),
        }
    }

    /// Makes the data cold, if the shape asks for that.
    fn cool(&mut self, patience: Duration) -> Result<()> {
        if !self.shape.cold.is_empty() {
            let bytes = cold::cool(&self.shape.cold, patience, &mut self.monitor)?;
            self.figures.insert(Metric::DataFolderBytes, bytes as f64);
        }
        Ok(())
    }

    /// Does the measured part of a workload, which is the one that a bystander sees.
    fn watch<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        bystander::beside(self, bystander::HEAD_START, work)
    }

    fn cool_and_watch<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.cool(cold::PATIENCE)?;
        self.watch(work)
    }

    fn step(&mut self, shape: &Shape, roles: Roles) -> Result<Outcome> {
        Step { broker: self.broker, shape, topology: &self.topology, roles }.run(&mut self.ledger, &mut self.monitor)
    }

    fn flow(&mut self) -> Result<()> {
        let outcome = self.step(self.shape, Roles::Both)?;
        if self.shape.timing == Timing::Immediate {
            self.rate(Metric::FlowPerSecond, self.ledger.arrived, outcome.start_ns, self.ledger.last_arrival_ns);
            self.figures.extend(percentiles(&self.ledger.lateness, Metric::LATENCY));
        } else {
            self.publish_rate(Metric::PublishPerSecond, &outcome);
            self.figures.extend(percentiles(&self.ledger.lateness, Metric::LATENESS));
        }
        self.cost(outcome.cpu_before, outcome.cpu_after, outcome.confirmed);
        Ok(())
    }

    fn fill(&mut self) -> Result<Outcome> {
        let fill = self.step(self.shape, Roles::Publish(Cargo::Messages))?;
        self.book_fill(&fill);
        Ok(fill)
    }

    fn backlog(&mut self) -> Result<()> {
        let fill = self.fill()?;
        let drain = self.cool_and_watch(|trial| trial.step(trial.shape, Roles::Consume))?;
        self.rate(Metric::DrainPerSecond, self.ledger.arrived, drain.start_ns, self.ledger.last_arrival_ns);
        self.cost(fill.cpu_before, drain.cpu_after, fill.confirmed);
        Ok(())
    }

    fn purge(&mut self) -> Result<()> {
        self.fill()?;
        let expected = self.ledger.missing();
        self.ledger.leave_held();
        let mut connection = self.connect()?;
        let purged = self.cool_and_watch(|trial| {
            let before = trial.elapsed();
            let purged = trial.topology.purge(&mut connection)?;
            trial.time(Metric::PurgeMs, trial.elapsed() - before);
            Ok(purged)
        })?;
        ensure!(purged == expected, "the purge counted {purged} messages of {expected}");
        connection.close()
    }

    fn storm(&mut self) -> Result<()> {
        let (outcome, due_ns) = self.gather_storm()?;
        let from_ns = due_ns.min(self.ledger.first_arrival_ns);
        self.rate(Metric::DrainPerSecond, self.ledger.arrived, from_ns, self.ledger.last_arrival_ns);
        self.cost(outcome.cpu_before, outcome.cpu_after, outcome.confirmed);
        if let Some(pulse) = outcome.pulse {
            self.figures.insert(Metric::MissedHeartbeats, pulse.missed as f64);
            self.time(Metric::LongestSilenceMs, pulse.longest_silence);
        }
        Ok(())
    }

    /// Runs the storm, and returns the moment it fell due. If that came before all was confirmed and the time was only
    /// an estimate, it tries again with more: some brokers slow down as they fill.
    fn gather_storm(&mut self) -> Result<(Outcome, u64)> {
        let (mut lead_ms, mut retries) = match self.shape.timing {
            Timing::Storm(Some(lead_ms)) => (lead_ms, 0),
            _ => (self.storm_lead_ms()?, 2),
        };
        loop {
            let limit = Limit { duration: Some(Duration::from_millis(lead_ms)), ..self.shape.limit };
            let shape = Shape { limit, timing: Timing::Storm(Some(lead_ms)), ..self.shape.clone() };
            let outcome = self.step(&shape, Roles::Both)?;
            let due_ns = outcome.start_ns + lead_ms * 1_000_000;
            if Some(outcome.confirmed) == limit.count && outcome.last_confirm_ns < due_ns {
                return Ok((outcome, due_ns));
            }
            ensure!(
                retries > 0,
                "the storm fell due after {lead_ms} ms, before all was confirmed; give a longer --delay"
            );
            ensure!(self.ledger.missing() + self.ledger.repeated == 0, "messages were lost or repeated in a first try");
            (lead_ms, retries) = (lead_ms * 3, retries - 1);
            self.ledger = Ledger::new(shape.copies());
        }
    }

    /// Times a tenth of the storm, off the books, and allows the whole three times what that suggests.
    fn storm_lead_ms(&mut self) -> Result<u64> {
        let count = self.shape.limit.count.unwrap_or(1);
        let limit = Limit { count: Some(count.div_ceil(10)), duration: Some(Duration::from_secs(1)) };
        let shape = Shape { limit, timing: Timing::Delay(Span::exactly(1_000)), ..self.shape.clone() };
        let pilot = Step { broker: self.broker, shape: &shape, topology: &self.topology, roles: Roles::Both }
            .run(&mut Ledger::new(shape.copies()), &mut self.monitor)?;
        let ms_each = (pilot.last_confirm_ns - pilot.start_ns) as f64 / 1e6 / pilot.confirmed.max(1) as f64;
        Ok(2_000 + u64::from((3.0 * ms_each * count as f64) as u32))
    }

    fn first_trip(&mut self) -> Result<()> {
        self.step(self.shape, Roles::Both)?;
        if self.ledger.arrived > 0 {
            self.time(Metric::FirstTripMs, Duration::from_nanos(self.ledger.first_arrival_ns));
        }
        Ok(())
    }

    fn churn(&mut self, workload: Workload) -> Result<()> {
        let mut connection = self.connect()?;
        let mut latencies = Latencies::new();
        let cpu_before = self.monitor.cpu_times();
        let mut quota = Quota::new(self.shape, self.ledger.now_ns());
        while !quota.is_spent(self.ledger.now_ns()) {
            self.monitor.tick(|| format!("{} cycles", abbreviate(quota.issued as f64)))?;
            let before_ns = self.ledger.now_ns();
            if before_ns < quota.next_ns() {
                sleep(Duration::from_nanos(quota.next_ns() - before_ns).min(TICK));
                continue;
            }
            match workload {
                Workload::ChurnConnections => self.connect()?.close()?,
                Workload::ChurnChannels => {
                    connection.close_channel().and_then(|()| connection.call(Method::ChannelOpen))?
                }
                _ => {
                    let name = format!("{}-c{}", self.topology.prefix, quota.issued);
                    connection.call(declare_queue(&name, Table::EMPTY))?;
                    connection.call(delete_queue(&name))?;
                }
            }
            latencies.record_ns(self.ledger.now_ns() - before_ns);
            quota.issued += 1;
        }
        self.rate(Metric::CyclesPerSecond, quota.issued, quota.start_ns, self.ledger.now_ns());
        self.figures.extend(percentiles(&latencies, Metric::LATENCY));
        self.cost(cpu_before, self.monitor.cpu_times(), quota.issued);
        connection.close()
    }
}

/// Taking figures.
impl Trial<'_> {
    fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.ledger.now_ns())
    }

    fn time(&mut self, metric: Metric, time: Duration) {
        self.figures.insert(metric, millis(time));
    }

    fn rate(&mut self, metric: Metric, count: u64, from_ns: u64, to_ns: u64) {
        if to_ns > from_ns {
            self.figures.insert(metric, count as f64 * 1e9 / (to_ns - from_ns) as f64);
        }
    }

    fn publish_rate(&mut self, metric: Metric, outcome: &Outcome) {
        self.rate(metric, outcome.confirmed, outcome.start_ns, outcome.last_confirm_ns);
    }

    fn book_fill(&mut self, fill: &Outcome) {
        self.publish_rate(Metric::PublishPerSecond, fill);
        self.cost(fill.cpu_before, fill.cpu_after, fill.confirmed);
    }

    fn cost(&mut self, before: CpuTimes, after: CpuTimes, count: u64) {
        self.figures.insert(Metric::Count, count as f64);
        let spans = [
            (Metric::BrokerCpuUs, before.broker.zip(after.broker)),
            (Metric::GeneratorCpuUs, before.generator.zip(after.generator)),
        ];
        for (metric, span) in spans {
            if let Some((before, after)) = span.filter(|_| count > 0) {
                self.figures.insert(metric, after.saturating_sub(before).as_micros() as f64 / count as f64);
            }
        }
    }
}

fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

fn percentiles(latencies: &Latencies, metrics: [(Metric, f64); 4]) -> impl Iterator<Item = (Metric, f64)> {
    metrics.into_iter().filter_map(|(metric, quantile)| Some((metric, millis(latencies.quantile(quantile)?))))
}

#[cfg(test)]
mod fake_broker;
#[cfg(test)]
mod tests;
