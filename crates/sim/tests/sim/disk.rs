//! What stays on the disk, and what happens when it fills.

use duemq_core::{Config, Limits, Span, UNDELIVERABLE_QUEUE};
use duemq_sim::{Client, Letter, Node, Reply};
use duemq_store::Space;
use duemq_wire::{Method, Value};

use crate::stage::*;

const GIB: u64 = 1 << 30;

fn publish_undeliverable(stage: &mut Stage, body: &str) {
    stage.publish(&Letter::to("nowhere", body.as_bytes()).with("x-opt-delivery-delay", millis(MS)));
    stage.pass(2 * MS);
}

fn names(replies: &[Reply]) -> Vec<&'static str> {
    replies.iter().map(|reply| reply.method().name()).collect()
}

fn run_count(stage: &Stage) -> usize {
    stage.node.disk.files().keys().filter(|name| name.ends_with(".run")).count()
}

#[test]
fn undeliverable_messages_stay_for_seven_days() {
    let mut stage = Stage::new();
    publish_undeliverable(&mut stage, "first");
    stage.pass(DAY);
    publish_undeliverable(&mut stage, "second");
    let mut stage = stage.restart(|time| time.system += 6 * DAY - 2 * MS);
    assert_eq!(stage.ready(UNDELIVERABLE_QUEUE), 2);
    stage.pass(MS);
    assert_eq!(stage.take_all(UNDELIVERABLE_QUEUE), ["second"]);
    assert_eq!(stage.node.core().statistics().undeliverable_dropped, 1);
}

#[test]
fn undeliverable_messages_take_a_tenth_of_the_disk_and_the_oldest_go() {
    let mut stage = Stage::new();
    stage.node.core_mut().set_space(Space { free: 1_000_000, total: 1_000_000 });
    let body = |number| format!("{number:>9000}");
    (0..30).for_each(|number| publish_undeliverable(&mut stage, &body(number)));
    assert_eq!(stage.take_all(UNDELIVERABLE_QUEUE), (20..30).map(body).collect::<Vec<_>>());
    assert_eq!(stage.node.core().statistics().undeliverable_dropped, 20);
}

#[test]
fn an_id_that_is_replaced_very_many_times_leaves_nothing_behind() {
    replace_again_and_again(Span::ZERO, 1000, 8 << 10);
}

#[test]
fn the_history_of_such_an_id_stays_small_and_goes_with_its_age() {
    replace_again_and_again(Span::DAY, 300, 24 << 10);
}

fn replace_again_and_again(schedule_history: Span, rounds: u64, limit: u64) {
    let mut stage = Stage::of(Node::new(Config { schedule_history, ..Node::small_config() }));
    let named = |id, body| Letter::to("q", body).with("x-schedule-id", text(id));
    // An earlier timer keeps the fire cursor from passing the replaced ones.
    stage.publish(&named("guard", b"guard").with("x-opt-delivery-delay", millis(HOUR)));
    let mut most_bytes = 0;
    for round in 1..=rounds {
        let letter = named("session", b"session").with("x-opt-delivery-delay", millis(DAY));
        (0..30).for_each(|_| stage.client.publish(&mut stage.node, &letter));
        stage.node.settle();
        stage.node.core_mut().request_checkpoint();
        stage.pass(if round < rounds { 100 * MS } else { SECOND });
        most_bytes = most_bytes.max(stage.node.core().state().store().run_bytes());
    }
    assert!(most_bytes < limit, "runs grew to {most_bytes} bytes");
    assert_eq!(stage.node.core().statistics().cancelled, 30 * rounds - 1);
    stage.pass(DAY);
    assert_eq!(stage.take_all("q"), ["guard", "session"]);
    stage.pass(schedule_history.0 as u32 * MS + SECOND);
    stage.node.run_for(10 * SECOND);
    assert_eq!(run_count(&stage), 0);
}

#[test]
fn space_that_a_full_disk_would_not_take_back_is_given_back_later() {
    for changes in 0..24 {
        let mut stage = Stage::new();
        stage.publish(&Letter::to("q", "body".repeat(20_000).as_bytes()));
        stage.node.run_for(10 * SECOND);
        assert_eq!((run_count(&stage), stage.take_all("q").len()), (1, 1));
        stage.node.disk.fill_after(Some(changes));
        for _ in 0..10 {
            stage.node.jump(SECOND);
            assert!(stage.node.try_to_settle().err().is_none_or(|error| error.is_disk_full()));
        }
        stage.node.disk.fill_after(None);
        stage.node.run_for(10 * SECOND);
        let files = stage.node.disk.files();
        assert!(run_count(&stage) == 0 && files.values().all(|size| *size <= 32 << 10), "{files:?}");
    }
}

#[test]
fn the_disk_alarm_blocks_publishers_lets_consumers_and_timers_go_on_and_ends_by_itself() {
    let mut stage = Stage::limited(Limits { disk_free_limit: 2 * GIB, ..Limits::default() });
    let set_free = |stage: &mut Stage, free| stage.node.core_mut().set_space(Space { free, total: 100 * GIB });
    stage.call(Method::ConfirmSelect { no_wait: false });
    set_free(&mut stage, 2 * GIB);
    assert_eq!(names(&stage.publish(&Letter::to("q", b"before"))), ["basic.ack"]);
    stage.publish(&Letter::to("q", b"timer").with("x-opt-delivery-delay", Value::I64(1000)));

    set_free(&mut stage, 2 * GIB - 1);
    assert_eq!(names(&stage.publish(&Letter::to("q", b"after"))), ["connection.blocked"]);
    stage.pass(HOUR);
    let consumer = Client::connect(&mut stage.node);
    let publisher = std::mem::replace(&mut stage.client, consumer);
    assert_eq!(stage.take_all("q"), ["before", "timer"]);

    stage.client = publisher;
    set_free(&mut stage, 2 * GIB);
    assert!(stage.replies().is_empty(), "the alarm does not flap at the limit");
    set_free(&mut stage, 3 * GIB);
    assert_eq!(names(&stage.replies()), ["connection.unblocked", "basic.ack"]);
    assert_eq!(stage.take_all("q"), ["after"]);
}

#[test]
fn a_large_body_that_expires_or_is_released_is_not_logged_again() {
    let mut stage = Stage::of(Node::new(Config::default()));
    stage.declare("waiting", &[("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("q"))]);
    let bodies = ["copied in its timer", "looked up", "at the head", "scheduled"].map(|name| format!("{name:>20000}"));
    for (body, ttl) in [(2, 3000), (0, 2000), (1, 1000)] {
        stage.publish(&Letter { ttl: Some(ttl), ..Letter::to("waiting", bodies[body].as_bytes()) });
    }
    let schedule = Letter::to("q", bodies[3].as_bytes()).with("x-schedule-id", text("id"));
    stage.publish(&schedule.with("x-opt-delivery-delay", millis(3500 * MS)));
    stage.node.core_mut().request_checkpoint();
    stage.node.settle();

    let in_log = |stage: &Stage| {
        let spaces = |log| stage.node.disk.edit(log, |bytes| bytes.iter().filter(|byte| **byte == b' ').count());
        spaces("log-a") + spaces("log-b")
    };
    let (before, runs) = (in_log(&stage), stage.node.disk.files());
    stage.pass(3501 * MS);
    assert_eq!(stage.ready("q"), 4);
    assert!(in_log(&stage) < before + 1000, "a body is in the log again");
    assert!(stage.node.disk.files().keys().eq(runs.keys()), "a checkpoint has come between");

    let mut stage = Stage::of(Node::open(stage.node.disk.copy(), Config::default(), stage.node.time).unwrap());
    assert!(stage.take_all("q") == [1, 0, 2, 3].map(|body| bodies[body].clone()), "a body has changed");
}

#[test]
fn a_large_message_whose_consumer_was_busy_waits_for_no_batch_after_its_own() {
    let (mut stage, body) = (Stage::of(Node::new(Config::default())), vec![7; 2 << 20]);
    let consumer = Client::connect(&mut stage.node);
    consumer.send(&mut stage.node, subscription("q", true));
    (0..40).for_each(|_| _ = stage.publish(&Letter::to("q", b"makes the queue a busy one")));
    consumer.read(&mut stage.node);
    consumer.set_deaf(&mut stage.node, true);
    (0..2).for_each(|_| _ = stage.publish(&Letter::to("q", &body)));
    assert_eq!(stage.ready("q"), 1);

    stage.client.publish(&mut stage.node, &Letter::to("q", &body));
    let committed = stage.node.core().state().store().journal.committed();
    consumer.set_deaf(&mut stage.node, false);
    (0..3).for_each(|_| stage.node.turn());
    assert_eq!(stage.node.core().state().store().journal.committed(), committed);
    assert_eq!(consumer.read(&mut stage.node).len(), 2, "the third is not on disk yet");
}
