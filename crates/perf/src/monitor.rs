//! The chores that go on throughout a run: live progress, Ctrl-C, idle connections and the broker's memory.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish};

use crate::client::Connection;
use crate::usage::Usage;

/// How often the chores are done.
pub const TICK: Duration = Duration::from_millis(100);

/// CPU time so far, where it can be known.
#[derive(Clone, Copy)]
pub struct CpuTimes {
    pub broker: Option<Duration>,
    pub generator: Option<Duration>,
}

/// A bystander publishes until this is dropped.
pub struct Leave {
    _alive: Arc<()>,
}

pub struct Monitor {
    label: String,
    progress: ProgressBar,
    next_tick: Instant,
    /// Gone once the run is tidying up, which a first Ctrl-C must not stop.
    interrupted: Option<Arc<AtomicBool>>,
    /// Only a bystander has this.
    leave: Option<Weak<()>>,
    pub idle: Vec<Connection>,
    pid: Option<i32>,
    at_start: Option<Usage>,
    most_resident: u64,
}

impl Monitor {
    pub fn new(label: &str, pid: Option<i32>, interrupted: Arc<AtomicBool>) -> Self {
        Self {
            label: label.to_owned(),
            progress: ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear),
            next_tick: Instant::now(),
            interrupted: Some(interrupted),
            leave: None,
            idle: Vec::new(),
            pid,
            at_start: pid.and_then(|pid| Usage::of(pid).ok()),
            most_resident: 0,
        }
    }

    /// A monitor that shows nothing and heeds the same Ctrl-C.
    pub fn for_bystander(&self) -> (Self, Leave) {
        let alive = Arc::new(());
        let plain = Self::new(&self.label, None, self.interrupted.clone().unwrap_or_default());
        let monitor = Self { progress: ProgressBar::hidden(), leave: Some(Arc::downgrade(&alive)), ..plain };
        (monitor, Leave { _alive: alive })
    }

    /// Whether this run is a bystander's, and the work that it stood by is over.
    pub fn is_dismissed(&self) -> bool {
        self.leave.as_ref().is_some_and(|leave| leave.strong_count() == 0)
    }

    pub fn warn(&self, text: &str) {
        self.progress.suspend(|| eprintln!("{}: {text}", self.label));
    }

    /// Does nothing but the chores for a time.
    pub fn pause(&mut self, time: Duration, status: &str) -> Result<()> {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.tick(|| status.to_owned())?;
            sleep(left.min(TICK));
        }
        Ok(())
    }

    /// Does the chores if it is time, and fails if the run has to stop.
    pub fn tick(&mut self, status: impl FnOnce() -> String) -> Result<()> {
        ensure!(!self.interrupted.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)), "interrupted");
        let now = Instant::now();
        if now < self.next_tick {
            return Ok(());
        }
        self.next_tick = now + TICK;
        if !self.progress.is_hidden() {
            self.progress.set_message(format!("{}: {}", self.label, status()));
            self.progress.tick();
        }
        if let Some(usage) = self.broker_usage() {
            self.most_resident = self.most_resident.max(usage.resident_bytes);
        }
        let mut keep_alive = || -> Result<()> {
            for connection in &mut self.idle {
                if connection.beat(now)? {
                    connection.read_heartbeats()?;
                }
            }
            Ok(())
        };
        keep_alive().context("an idle connection failed")
    }

    /// Lets later ticks pass whatever has stopped the run.
    pub fn begin_tidying(&mut self) {
        self.interrupted = None;
        self.idle.clear();
    }

    fn broker_usage(&self) -> Option<Usage> {
        Usage::of(self.pid?).ok()
    }

    pub fn cpu_times(&self) -> CpuTimes {
        CpuTimes {
            broker: self.broker_usage().map(|usage| usage.cpu),
            generator: Usage::of(std::process::id() as i32).ok().map(|usage| usage.cpu),
        }
    }

    /// The broker's peak during this run. The kernel's exact mark may stem from an earlier run, so unless it has risen
    /// the highest sample stands in.
    pub fn peak_memory(&self) -> Option<u64> {
        let (start, now) = (self.at_start?, self.broker_usage()?);
        Some(if now.peak_bytes > start.peak_bytes {
            now.peak_bytes
        } else {
            self.most_resident.max(now.resident_bytes)
        })
    }
}
