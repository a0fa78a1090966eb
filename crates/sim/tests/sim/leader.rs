//! What a broker does differently as the leader of a cluster.

use duemq_sim::{Letter, START};
use duemq_wire::{Method, Properties, write_content};

use crate::stage::*;

const OFFSET_MICROS: i64 = (START.system.as_micros() - START.steady.as_micros()) as i64;
const HOUR_MICROS: i64 = HOUR.as_micros() as i64;

#[test]
fn a_forward_step_of_the_system_clock_moves_dates_only_once_the_cluster_agrees() {
    let mut stage = Stage::leading();
    stage.node.core_mut().limit_dates(OFFSET_MICROS);
    stage.publish(&Letter::to("q", b"first").with("x-opt-delivery-time", text("2030-01-01T00:00:01Z")));
    stage.publish(&Letter::to("q", b"second").with("x-opt-delivery-time", text("2030-01-01T00:30:00Z")));
    stage.node.step_clock(HOUR_MICROS);
    stage.expect_after(SECOND, &["first"]);
    stage.node.core_mut().limit_dates(OFFSET_MICROS + HOUR_MICROS);
    stage.pass(MS);
    assert_eq!(stage.take_all("q"), ["second"]);
}

/// Sends a request to `q`, and gives the address for direct replies to it.
fn reply_address(stage: &mut Stage) -> String {
    stage.call(subscription("amq.rabbitmq.reply-to", true));
    let (mut properties, mut bytes) = (Vec::new(), Vec::new());
    Properties { reply_to: Some(b"amq.rabbitmq.reply-to"), ..Properties::default() }.write(&mut properties);
    Method::BasicPublish { exchange: b"", routing_key: b"q", mandatory: false, immediate: false }
        .write_frame(1, &mut bytes);
    write_content(&mut bytes, 1, &properties, b"request", 4096);
    stage.client.write(&mut stage.node, &bytes);
    let request = stage.call(Method::BasicGet { queue: b"q", no_ack: true }).remove(0);
    String::from_utf8(request.reply_to().unwrap().to_vec()).unwrap()
}

/// How many replies arrive before and after the commit, when a timer or else a dead letter makes one.
fn replies_around_the_commit(mut stage: Stage, by_timer: bool) -> [usize; 2] {
    let address = reply_address(&mut stage);
    stage.declare("waiting", &[("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(&address))]);
    stage.publish(&match by_timer {
        true => Letter::to(&address, b"reply").with("x-opt-delivery-delay", millis(SECOND)),
        false => Letter { ttl: Some(1000), ..Letter::to("waiting", b"reply") },
    });
    stage.node.jump(2 * SECOND);
    stage.node.turn();
    [stage.client.read(&mut stage.node).len(), stage.replies().len()]
}

#[test]
fn only_a_leader_holds_a_direct_reply_from_a_timer_or_a_dead_letter_until_the_commit() {
    for by_timer in [true, false] {
        assert_eq!(replies_around_the_commit(Stage::leading(), by_timer), [0, 1]);
        assert_eq!(replies_around_the_commit(Stage::new(), by_timer), [1, 0]);
    }
}
