//! Tests of clusters of real processes. The first group of modules is the harness, and every other module
//! is a scenario. Each node has a loopback address of its own, which needs Linux.
#![cfg(target_os = "linux")]

mod faults;
mod nodes;
mod queue;
mod relay;
mod tampering;
mod traffic;

mod failover;
mod folders;
mod members;
mod nemesis;
mod pipelining;
mod refusals;
mod stalls;
mod upgrade;

use std::time::{Duration, Instant};

/// How long to wait for something that must happen. No test asserts that anything is fast.
const PATIENCE: Duration = Duration::from_secs(90);

async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
