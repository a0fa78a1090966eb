//! Whole runs over loopback against a broker that misbehaves on purpose.

use std::sync::Arc;

use super::*;
use crate::shape::Wave;

const COUNT: u64 = 300;

fn monitor() -> Monitor {
    Monitor::new("test", None, Arc::default())
}

/// Returns the run, its lost, repeated and early counts, and how many queues it left behind.
fn flow(shape: Shape, copies: fn(u64) -> usize) -> (Run, [f64; 3], usize) {
    let (broker, shared) = fake_broker::start(copies);
    let shape = Shape { limit: Limit::count(COUNT), ..shape };
    let run = run(Workload::Flow, &shape, &broker, monitor());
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
    held::cancel_nine_tenths(&mut Trial::new(&broker, &shape, monitor()))?;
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

#[test]
fn bodies_of_a_range_of_sizes_all_arrive() {
    let (run, faults, _) = flow(Shape { size: 16, size_spread: 9_000, fresh_bodies: true, ..Shape::default() }, |_| 1);
    assert_eq!((run.failure, faults), (None, [0.0; 3]));
}

/// A third of the held ids.
fn among_held(workload: Workload) -> Shape {
    Shape { limit: Limit::count(COUNT / 3), held: COUNT, ..workload.shape() }
}

#[test]
fn a_kept_fill_serves_any_number_of_later_runs() {
    let (broker, shared) = fake_broker::start(|_| 1);
    let mut reuse = None;
    for (workload, metric, held_afterwards) in [
        (Workload::Cancel, Metric::CancelPerSecond, 300),
        (Workload::Replace, Metric::ReplacePerSecond, 300),
        (Workload::NewIds, Metric::NewIdsPerSecond, 400),
        (Workload::Cancel, Metric::CancelPerSecond, 400),
    ] {
        let shape = Shape { keep: true, reuse, ..among_held(workload) };
        let run = run(workload, &shape, &broker, monitor());
        assert!(run.failure.is_none() && run.figures.contains_key(&metric), "{run:?}");
        assert_eq!(run.figures.contains_key(&Metric::LastTenthPerSecond), shape.reuse.is_none());
        assert_eq!(shared.lock().unwrap().schedule_ids.len(), held_afterwards, "{run:?}");
        reuse = run.kept;
    }
    let too_many = Shape { keep: true, reuse, held: COUNT + 1, ..among_held(Workload::Replace) };
    let failure = run(Workload::Replace, &too_many, &broker, monitor()).failure.unwrap();
    assert!(failure.contains("with --held 301"), "{failure}");
}

#[test]
fn a_broker_that_confirms_ids_without_holding_them_fails() {
    for workload in [Workload::Cancel, Workload::Replace, Workload::NewIds] {
        let (broker, _) = fake_broker::start(|_| 0);
        let failure = run(workload, &among_held(workload), &broker, monitor()).failure.unwrap();
        assert!(failure.contains("a cancel came back"), "{failure}");
    }
}

#[test]
fn a_bystander_with_early_messages_fails_the_run_and_deletes_its_queue() {
    let (broker, shared) = fake_broker::start(|_| 1);
    let shape = Shape { bystander: true, ..among_held(Workload::Cancel) };
    let run = run(Workload::Cancel, &shape, &broker, monitor());
    assert!(run.figures[&Metric::BystanderEarly] > 0.0 && run.figures[&Metric::CancelPerSecond] > 0.0, "{run:?}");
    assert!(run.failure.unwrap().starts_with("the bystander: 0 lost, 0 repeated"));
    assert!(shared.lock().unwrap().queues.is_empty());
}

#[test]
fn a_wave_that_begins_before_its_fill_ends_is_refused() {
    let (broker, _) = fake_broker::start(|_| 0);
    let timing = Timing::DueTtls(Wave { lead_ms: 1, per_second: 1_000 });
    let shape = Shape { limit: Limit::count(COUNT), timing, ..Shape::default() };
    let failure = run(Workload::DueTtls, &shape, &broker, monitor()).failure.unwrap();
    assert!(failure.contains("give a longer --delay"), "{failure}");
}
