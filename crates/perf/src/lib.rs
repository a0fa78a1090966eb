//! `duemq perf`: a load generator for any AMQP 0-9-1 broker, which can also carry its load over AMQP 1.0.
//!
//! - `args`, `workload` and `overrides` say what to run.
//! - `trial` runs one workload once against one broker, in steps of `load` over the connections of `client`.
//! - `results` turns the runs into a table, JSON and a chart.

mod args;
mod client;
mod cold;
mod load;
mod monitor;
mod overrides;
mod results;
mod shape;
mod topology;
mod trial;
mod usage;
mod workload;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};

pub use args::Args;
use client::Broker;
use monitor::Monitor;
use results::Results;

/// Runs the command. The exit code is a failure if any run failed; an error means that the arguments were unusable.
pub fn run(args: Args) -> Result<ExitCode> {
    let results = if args.from.is_empty() { measure(&args)? } else { Results::load(&args.from)? };
    let text = if args.json { results.to_json()? } else { results::table(&results) };
    writeln!(io::stdout(), "{text}")?;
    if let Some(path) = &args.chart {
        std::fs::write(path, results::chart(&results)?)
            .with_context(|| format!("cannot write the chart to {}", path.display()))?;
    }
    let failed = args.from.is_empty() && results.runs.iter().any(|run| run.failure.is_some());
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Takes the brokers in turn within each workload, so that a noisy minute falls on all of them.
fn measure(args: &Args) -> Result<Results> {
    let brokers = Broker::list(&args.brokers, &args.pids)?;
    let mut workloads = Vec::new();
    for workload in args.workloads() {
        let shape = args.overrides.apply(workload).with_context(|| format!("cannot run {}", workload.name()))?;
        workloads.push((workload, shape));
    }
    let interrupted = catch_interrupts()?;
    // Thousands of connections need more files than the usual soft limit. If this is refused, connecting will say so.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let mut results = Results::default();
    for round in 1..=args.repeat {
        for (workload, shape) in &workloads {
            for broker in &brokers {
                if interrupted.load(Ordering::Relaxed) {
                    return Ok(results);
                }
                let label = format!("[{round}/{}] {} on {}", args.repeat, workload.name(), broker.name);
                let monitor = Monitor::new(&label, broker.pid, Arc::clone(&interrupted));
                let run = trial::run(*workload, shape, broker, monitor);
                eprintln!("{label}: {}", run.outline());
                results.runs.push(run);
            }
        }
    }
    Ok(results)
}

/// The first signal ends the current run, which then deletes what it declared. The second ends the process.
fn catch_interrupts() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&interrupted))?;
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    Ok(interrupted)
}
