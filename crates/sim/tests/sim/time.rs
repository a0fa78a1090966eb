//! Calendars, long delays, downtime and steps of the system clock.

use duemq_core::{ClockReading, queues};
use duemq_sim::{Letter, Node};
use duemq_wire::{Method, Table, Value};

use crate::stage::*;

fn cron<'a>(expression: &str) -> Letter<'a> {
    Letter::to("q", b"tick")
        .with("x-schedule-id", text("job"))
        .with("x-schedule-cron", text(expression))
        .with("x-schedule-timezone", text("Europe/Berlin"))
}

fn every<'a>(period: Value) -> Letter<'a> {
    Letter::to("q", b"tick").with("x-schedule-id", text("job")).with("x-schedule-every", period)
}

fn delayed<'a>(delay: Value) -> Letter<'a> {
    Letter::to("q", b"delay").with("x-opt-delivery-delay", delay)
}

fn dated<'a>(rfc3339: &str) -> Letter<'a> {
    Letter::to("q", b"date").with("x-opt-delivery-time", text(rfc3339))
}

/// A delay and a TTL of two hours, and a date two hours ahead.
fn three_deadlines() -> Stage {
    let mut stage = Stage::at("2030-01-01T10:00:00Z");
    stage.declare("waiting", &[("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("q"))]);
    stage.publish(&delayed(millis(2 * HOUR)));
    stage.publish(&Letter { ttl: Some(7_200_000), ..Letter::to("waiting", b"ttl") });
    stage.publish(&dated("2030-01-01T12:00:00Z"));
    stage
}

#[test]
fn a_cron_time_that_daylight_saving_skips_fires_at_the_end_of_the_gap() {
    let mut stage = Stage::at("2030-03-30T00:00:00+01:00");
    stage.publish(&cron("30 2 * * *"));
    for time in ["2030-03-30T02:30:00+01:00", "2030-03-31T03:00:00+02:00", "2030-04-01T02:30:00+02:00"] {
        stage.expect_at(time, &["tick"]);
    }
}

#[test]
fn a_cron_time_that_daylight_saving_repeats_fires_once_even_with_a_restart_in_between() {
    let mut stage = Stage::at("2030-10-27T00:00:00+02:00");
    stage.publish(&cron("30 2 * * *"));
    stage.expect_at("2030-10-27T02:30:00+02:00", &["tick"]);
    stage.pass(SECOND);
    stage.restart(|time| time.system += 3 * HOUR / 4).expect_at("2030-10-28T02:30:00+01:00", &["tick"]);
}

#[test]
fn an_interval_keeps_its_length_across_daylight_saving() {
    let mut stage = Stage::at("2030-03-29T12:00:00+01:00");
    stage.publish(&every(millis(DAY)).with("x-opt-delivery-time", text("2030-03-30T09:00:00+01:00")));
    stage.expect_at("2030-03-30T09:00:00+01:00", &["tick"]);
    stage.expect_at("2030-03-31T10:00:00+02:00", &["tick"]);
}

#[test]
fn occurrences_that_were_missed_in_downtime_fire_once_and_keep_their_phase() {
    for (letter, next) in
        [(cron("0 * * * *"), "2030-01-04T01:00:00Z"), (every(millis(HOUR)), "2030-01-04T01:00:00.001Z")]
    {
        let mut stage = Stage::at("2030-01-01T00:00:00Z");
        stage.publish(&letter);
        let mut stage = stage.restart(|time| time.system += 3 * DAY + HOUR / 3);
        assert_eq!(stage.take_all("q"), ["tick"]);
        stage.expect_at(next, &["tick"]);
    }
}

#[test]
fn an_interval_does_not_drift_when_each_occurrence_is_late() {
    let mut stage = Stage::new();
    stage.publish(&every(millis(SECOND)));
    (0..100).for_each(|_| stage.pass(SECOND + 7 * MS));
    assert_eq!(stage.take_all("q").len(), 100);
    stage.expect_after(301 * MS, &["tick"]);
}

#[test]
fn a_delay_of_a_year_ends_on_its_millisecond_after_a_restart_each_month() {
    let mut stage = Stage::new();
    stage.publish(&delayed(millis(365 * DAY)));
    for _ in 0..12 {
        stage.pass(29 * DAY);
        stage = stage.restart(|time| time.system += DAY);
    }
    stage.expect_after(5 * DAY + MS, &["delay"]);
}

#[test]
fn a_step_forward_moves_only_dates() {
    let mut stage = three_deadlines();
    stage.node.step_clock(3_600_000_000);
    stage.expect_after(HOUR, &["date"]);
    stage.restart(|_| ()).expect_after(HOUR + MS, &["delay", "ttl"]);
}

#[test]
fn a_step_back_moves_only_dates() {
    let mut stage = three_deadlines();
    stage.node.step_clock(-3_600_000_000);
    stage.pass(SECOND);
    let mut stage = stage.restart(|_| ());
    stage.expect_after(2 * HOUR - SECOND + MS, &["delay", "ttl"]);
    stage.expect_at("2030-01-01T12:00:00Z", &["date"]);
}

#[test]
fn a_step_of_part_of_a_millisecond_makes_no_date_early() {
    for micros in [-999, -501, -499, 499, 501, 999] {
        let mut stage = Stage::at("2030-01-01T00:00:00Z");
        stage.publish(&dated("2030-01-01T00:00:01Z"));
        stage.node.step_clock(micros);
        stage.pass(SECOND - std::time::Duration::from_micros((1001 + micros) as u64) + MS);
        assert_eq!(stage.ready("q"), 0);
        stage.node.run_for(2 * MS);
        assert_eq!(stage.ready("q"), 1);
    }
}

#[test]
fn a_date_that_the_clock_has_shown_before_a_step_back_is_still_kept() {
    let mut stage = Stage::at("2030-01-01T11:00:00Z");
    stage.publish(&dated("2030-01-01T12:00:00Z"));
    stage.expect_at("2030-01-01T12:00:00Z", &["date"]);
    stage.node.step_clock(-3_600_000_000);
    stage.publish(&dated("2030-01-01T11:30:00Z"));
    stage.expect_at("2030-01-01T11:30:00.001Z", &["date"]);
}

#[test]
fn a_clock_that_went_back_during_downtime_makes_no_delay_longer_or_shorter() {
    three_deadlines().restart(|time| time.system -= DAY).expect_after(2 * HOUR + MS, &["delay", "ttl"]);
}

#[test]
fn a_waiting_queue_dead_letters_before_its_lease_ends_after_downtime() {
    let mut stage = Stage::new();
    let lease = [("x-message-ttl", millis(SECOND)), ("x-expires", millis(2 * SECOND))];
    let target = [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("q"))];
    stage.declare("waiting", &[lease, target].concat());
    stage.publish(&Letter::to("waiting", b"kept"));
    let mut stage = stage.restart(|time| time.system += DAY);
    assert_eq!(stage.take_all("q"), ["kept"]);
    stage.pass(2 * SECOND + MS);
    assert!(stage.node.queue_id("waiting").is_none());
}

#[test]
fn a_dead_letter_that_must_arrive_does_so_within_a_second_of_its_target() {
    let mut stage = Stage::new();
    let target = [("x-dead-letter-exchange", text("amq.fanout")), ("x-dead-letter-strategy", text("at-least-once"))];
    stage.declare("careful", &target);
    stage.publish(&Letter { ttl: Some(0), ..Letter::to("careful", b"kept") });
    stage.node.run_for(60 * SECOND);
    stage.bind_to_fanout("q");
    stage.node.run_for(SECOND + MS);
    assert_eq!(stage.take_all("q"), ["kept"]);
}

#[test]
fn a_dead_letter_that_waits_for_one_target_reaches_each_once_across_restarts() {
    let mut stage = Stage::new();
    let target = [("x-dead-letter-exchange", text("amq.fanout")), ("x-dead-letter-strategy", text("at-least-once"))];
    stage.declare("careful", &target);
    for full in ["full", "doomed"] {
        stage.declare(full, &[("x-max-length", Value::I64(1)), ("x-overflow", text("reject-publish"))]);
        stage.publish(&Letter::to(full, b"filler"));
    }
    ["q", "full", "doomed"].into_iter().for_each(|queue| stage.bind_to_fanout(queue));
    stage.publish(&Letter { ttl: Some(5), ..Letter::to("careful", b"dead") });
    stage.node.run_for(10 * MS);
    assert_eq!(stage.ready("q"), 1);
    let pending =
        |it: &Stage| it.node.core().state().backlog(it.node.queue_id("careful").unwrap()).pending_dead_letters();
    // From the log, and then from a checkpoint.
    for _ in 0..2 {
        stage = stage.restart(|_| ());
        stage.node.run_for(10 * SECOND);
        assert_eq!((stage.ready("q"), pending(&stage)), (1, 1));
    }
    stage.call(Method::QueuePurge { queue: b"full", no_wait: false });
    stage.node.run_for(2 * SECOND);
    assert_eq!((stage.take_all("full"), pending(&stage)), (vec!["dead".into()], 1));
    stage.call(Method::QueueDelete { queue: b"doomed", if_unused: false, if_empty: false, no_wait: false });
    stage.node.run_for(2 * SECOND);
    assert_eq!((stage.ready("q"), stage.ready("full"), pending(&stage)), (1, 0, 0));
}

#[test]
fn a_held_message_is_not_delivered_from_a_transient_queue_before_its_release_is_on_disk() {
    let mut stage = Stage::new();
    stage.call(declaration("transient", false, Table::EMPTY));
    stage.call(subscription("transient", true));
    stage.publish(&Letter::to("transient", b"").with("x-opt-delivery-delay", millis(MS)));
    stage.node.jump(2 * MS);
    stage.node.turn();
    assert!(stage.client.read(&mut stage.node).is_empty(), "after a crash it would be released again");
    assert!(matches!(stage.replies()[0].method(), Method::BasicDeliver { .. }));
}

#[test]
fn a_look_at_one_queue_after_a_start_keeps_what_was_overdue_in_due_order() {
    let mut stage = Stage::new();
    let route = [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("q"))];
    for queue in ["first", "second"] {
        stage.declare(queue, &[route[0], route[1], ("x-message-ttl", millis(HOUR))]);
        stage.publish(&Letter::to(queue, queue.as_bytes()));
        stage.pass(SECOND);
    }
    let Node { disk, time, .. } = stage.node;
    disk.cut_power();
    let mut node = Node::open(disk, Node::small_config(), ClockReading { system: time.system + DAY, ..time }).unwrap();
    let second = node.queue_id("second").unwrap();
    queues::touch(node.core_mut(), second);
    assert_eq!(Stage::of(node).take_all("q"), ["first", "second"]);
}

#[test]
fn a_dead_letter_that_gets_back_into_its_own_queue_at_a_retry_expires_there() {
    let mut stage = Stage::new();
    let (exchange, strategy) =
        (("x-dead-letter-exchange", text("amq.fanout")), ("x-dead-letter-strategy", text("at-least-once")));
    stage
        .declare("own", &[exchange, strategy, ("x-overflow", text("reject-publish")), ("x-message-ttl", millis(HOUR))]);
    stage.publish(&Letter::to("own", b"again"));
    stage.call(Method::BasicGet { queue: b"own", no_ack: false });
    stage.call(Method::BasicReject { delivery_tag: 1, requeue: false });
    stage.bind_to_fanout("own");
    stage.node.run_for(2 * SECOND);
    assert_eq!(stage.ready("own"), 1);
    stage.node.run_for(HOUR);
    assert_eq!(stage.ready("own"), 0);
}
