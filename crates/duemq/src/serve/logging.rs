//! The log, on standard error.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use crate::settings::LogFormat;

/// So many lines wait for a standard error that is blocked. Later ones are dropped.
const WAITING_LINES: usize = 4096;

static IS_SERVING: AtomicBool = AtomicBool::new(false);
static SOURCES: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// From now on no line makes its thread wait, unless it is an error: that may be the last thing that the process says.
pub fn stop_waiting() {
    IS_SERVING.store(true, Relaxed);
}

/// The lines that still wait are written when the guard is dropped.
pub fn start(level: LevelFilter, format: LogFormat) -> WorkerGuard {
    let (queue, guard) = NonBlockingBuilder::default().buffered_lines_limit(WAITING_LINES).finish(std::io::stderr());
    let writer =
        std::io::stderr.with_filter(|line| *line.level() == Level::ERROR || !IS_SERVING.load(Relaxed)).or_else(queue);
    let (sources, handle) = reload::Layer::new(sources(level));
    let _ = SOURCES.set(handle);
    let log = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let filtered = tracing_subscriber::registry().with(sources);
    match format {
        LogFormat::Text => filtered.with(log).init(),
        LogFormat::Json => filtered.with(log.json().flatten_event(true)).init(),
    }
    guard
}

pub fn set_level(level: LevelFilter) {
    SOURCES.get().map(|handle| handle.reload(sources(level)));
}

fn sources(level: LevelFilter) -> Targets {
    // The cluster says what matters in its own words. Raft's account has several lines for each retry.
    let raft = if level >= LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    Targets::new().with_default(level).with_target("openraft", raft)
}
