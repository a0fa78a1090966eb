//! `x-max-delivery-rate`, to the microsecond.

use std::time::Duration;

use duemq_core::Config;
use duemq_sim::{Letter, Node};
use duemq_wire::{Method, Value};

use crate::stage::*;

const RATE: &str = "x-max-delivery-rate";

fn roomy() -> Stage {
    Stage::of(Node::new(Config::default()))
}

fn fill(stage: &mut Stage, queue: &str, rate: Value, count: u64) {
    stage.declare(queue, &[(RATE, rate)]);
    let mut publishes = Vec::new();
    (0..count).for_each(|_| Letter::to(queue, b"").write(1, &mut publishes));
    stage.client.write(&mut stage.node, &publishes);
}

/// Sleeps as long as the broker asks, and then `late`. Gives the time that passed and the number of deliveries.
fn next_turn(stage: &mut Stage, late: Duration) -> (Duration, usize) {
    let sleep = stage.node.broker.idle_for() + late;
    stage.pass(sleep);
    (sleep, stage.replies().len())
}

#[test]
fn the_rate_holds_although_every_turn_is_late() {
    for rate in [1, 7, 19, 20, 333, 2500] {
        let mut stage = roomy();
        fill(&mut stage, "paced", Value::I64(rate), 5 * rate as u64);
        let burst = (rate as usize / 10).max(1);
        assert_eq!(stage.call(subscription("paced", true)).len(), burst);
        let worth = |time: Duration| (time * rate as u32).as_secs() as usize;
        let (mut passed, mut delivered) = (Duration::ZERO, 0);
        while passed < 3 * SECOND {
            let (sleep, count) = next_turn(&mut stage, 5 * MS);
            (passed, delivered) = (passed + sleep, delivered + count);
            assert!(count <= burst && delivered <= worth(passed), "too many at {rate}");
        }
        assert!(delivered >= worth(passed - 7 * MS), "{delivered} in {passed:?} at {rate}");
    }
}

#[test]
fn a_stall_is_made_up_for_with_one_burst_at_most() {
    for (rate, burst) in [(5, 1), (25, 2), (1000, 100)] {
        let mut stage = roomy();
        fill(&mut stage, "paced", Value::I64(rate), 500);
        stage.call(subscription("paced", true));
        assert_eq!(next_turn(&mut stage, HOUR).1, burst);
    }
}

#[test]
fn a_fraction_spaces_gets_by_more_than_a_second() {
    let mut stage = roomy();
    fill(&mut stage, "paced", Value::F64(0.25), 3);
    let mut finds_one_after = |wait| {
        stage.pass(wait);
        let replies = stage.call(Method::BasicGet { queue: b"paced", no_ack: true });
        matches!(replies[0].method(), Method::BasicGetOk { .. })
    };
    let micro = Duration::from_micros(1);
    assert_eq!([HOUR, Duration::ZERO, 4 * SECOND - micro, micro].map(&mut finds_one_after), [true, false, false, true]);
}

#[test]
fn each_of_many_queues_keeps_its_own_rate() {
    let (mut stage, rate) = (roomy(), |queue: u64| 1 + queue % 4);
    let queues = || (0..1000).map(|queue| (format!("paced-{queue}"), rate(queue)));
    queues().for_each(|(name, rate)| fill(&mut stage, &name, Value::I64(rate as i64), 20));
    queues().for_each(|(name, _)| stage.client.send(&mut stage.node, subscription(&name, true)));
    let mut passed = Duration::ZERO;
    stage.replies();
    while passed < 3 * SECOND + 10 * MS {
        stage.pass(7 * MS);
        stage.replies();
        passed += 7 * MS;
    }
    queues().for_each(|(name, rate)| assert_eq!(20 - stage.ready(&name), 1 + 3 * rate, "{name}"));
}
