//! Whole runs over loopback against a broker that misbehaves on purpose.

use std::sync::Arc;

use super::*;

const COUNT: u64 = 300;

/// Returns the run, its lost, repeated and early counts, and how many queues it left behind.
fn flow(shape: Shape, copies: fn(u64) -> usize) -> (Run, [f64; 3], usize) {
    let (broker, shared) = fake_broker::start(copies);
    let shape = Shape { limit: Limit::count(COUNT), ..shape };
    let run = run(Workload::Flow, &shape, &broker, Monitor::new("test", None, Arc::default()));
    assert_eq!(run.figures.get(&Metric::Count), Some(&(COUNT as f64)), "{run:?}");
    let faults = [Metric::Lost, Metric::Repeated, Metric::Early].map(|metric| run.figures[&metric]);
    let queues = shared.lock().unwrap().queues.len();
    (run, faults, queues)
}

#[test]
fn a_faithful_broker_passes_with_bodies_of_any_size() {
    for size in [0, 15, 16, 100_000] {
        let (run, faults, queues) = flow(Shape { size, ..Shape::default() }, |_| 1);
        assert_eq!((run.failure, faults, queues), (None, [0.0; 3], 0), "size {size}");
    }
}

#[test]
fn lost_messages_fail_the_run_and_the_queue_is_still_deleted() {
    let shape = Shape { timeout: Duration::from_secs(2), ..Shape::default() };
    let (run, faults, queues) = flow(shape, |number| usize::from(number % 100 != 0));
    assert_eq!((faults, queues), ([3.0, 0.0, 0.0], 0));
    assert_eq!(run.failure.as_deref(), Some("3 lost, 0 repeated and 0 early of 300"));
}

#[test]
fn a_repeat_of_the_very_last_message_fails_the_run() {
    let (run, faults, _) = flow(Shape::default(), |number| if number == COUNT { 2 } else { 1 });
    assert_eq!((run.failure.is_some(), faults), (true, [0.0, 1.0, 0.0]));
}

#[test]
fn ignoring_the_delay_fails_the_run() {
    let (run, faults, _) = flow(Shape { timing: Timing::Delay(Span::exactly(600_000)), ..Shape::default() }, |_| 1);
    assert_eq!((run.failure.is_some(), faults), (true, [0.0, 0.0, COUNT as f64]));
}

#[test]
fn a_kept_queue_stays_and_is_named() {
    let (run, _, queues) = flow(Shape { keep: true, ..Shape::default() }, |_| 1);
    assert_eq!(queues, 1);
    assert!(run.outline().contains("kept perf-"));
}

/// Schedules keyed messages through several publishers, cancels, and returns how many the broker still holds.
fn keyed(copies: fn(u64) -> usize) -> Result<usize> {
    let (broker, shared) = fake_broker::start(copies);
    let shape = Shape { limit: Limit::count(COUNT), queues: 3, ..Workload::Keyed.shape() };
    Trial::new(&broker, &shape, Monitor::new("test", None, Arc::default())).schedule(Cargo::KeyedMessages)?;
    Ok(shared.lock().unwrap().schedule_ids.len())
}

#[test]
fn cancels_leave_a_tenth_of_the_keyed_messages() {
    assert_eq!(keyed(|_| 1).unwrap(), 30);
}

#[test]
fn a_cancel_that_finds_nothing_fails_the_run() {
    let error = keyed(|number| usize::from(number != 2)).unwrap_err();
    assert!(error.to_string().contains("a cancel came back"), "{error}");
}
