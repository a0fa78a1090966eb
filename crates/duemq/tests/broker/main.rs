//! Tests of the real `duemq` binary through lapin: what needs a process to start, stop or kill.
//!
//! They form one test binary, so that they are linked once. `process`, `client` and `operator` are the harness, and
//! every other module is a scenario.

mod client;
mod metrics;
mod operator;
mod process;

mod backup;
mod crash;
mod ctl;
mod ctl_schedules;
mod programs;
mod restart;
mod schedules;
mod settings;
mod shutdown;
mod startup;
mod tls;

use std::time::Duration;

/// How long to wait for something that must happen. No test asserts that anything is fast.
const PATIENCE: Duration = Duration::from_secs(30);

/// A wait in milliseconds that does not end during a test.
const HOUR: i64 = 3_600_000;
