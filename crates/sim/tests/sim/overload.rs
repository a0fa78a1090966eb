//! Loops, floods and clients that do not read cost bounded memory, and bounded work in each turn.
//!
//! Work is counted in copies that enter a queue. Turns without disk work stand for a disk that cannot keep up,
//! so whatever the broker makes in them stays in memory.

use duemq_core::{Config, Limits, UNDELIVERABLE_QUEUE};
use duemq_sim::{Client, Letter, Node};
use duemq_wire::{Frame, Method, Table, Value};

use crate::limits::half_sent;
use crate::stage::*;

/// The copies that each of some turns makes.
fn copies_by_turn(node: &mut Node, turns: usize) -> Vec<u64> {
    let turn = |_| {
        let before = node.core().statistics().routed;
        node.turn();
        node.core().statistics().routed - before
    };
    (0..turns).map(turn).collect()
}

/// Each queue dead-letters into all of them, so one message has a copy for each order of the queues.
fn dead_letter_mesh(queues: usize, cause: &str) -> Stage {
    let mut stage = Stage::new();
    for name in (0..queues).map(|number| format!("mesh-{number}")) {
        stage.declare(&name, &[(cause, Value::I64(0)), ("x-dead-letter-exchange", text("amq.fanout"))]);
        stage.bind_to_fanout(&name);
    }
    stage.client.publish(&mut stage.node, &Letter::to("mesh-0", b""));
    stage
}

#[test]
fn a_dead_letter_loop_ends_with_the_copies_kept_as_undeliverable() {
    for cause in ["x-max-length", "x-message-ttl"] {
        let mut stage = dead_letter_mesh(6, cause);
        stage.node.settle();
        assert_eq!(stage.ready(UNDELIVERABLE_QUEUE), 5 * 4 * 3 * 2);
    }
}

#[test]
fn a_dead_letter_loop_that_multiplies_waits_for_the_disk() {
    for cause in ["x-max-length", "x-message-ttl"] {
        let mut stage = dead_letter_mesh(12, cause);
        (0..20).for_each(|_| stage.node.turn());
        let count = stage.node.core().statistics().dead_lettered.iter().sum::<u64>();
        assert!((1..1000).contains(&count), "{count} dead letters are in memory with {cause}");
    }
}

#[test]
fn a_wide_fan_out_of_timers_is_spread_over_turns() {
    let mut node = Node::new(Config::default());
    let mut stage = Stage { client: Client::connect(&mut node), node };
    stage.declare("expiring", &[("x-dead-letter-exchange", text("amq.fanout")), ("x-message-ttl", millis(HOUR))]);
    for name in (0..500).map(|number| format!("subscriber-{number}")) {
        stage.client.send(&mut stage.node, declaration(&name, true, Table::EMPTY));
        stage.bind_to_fanout(&name);
    }
    let held = Letter { exchange: "amq.fanout", ..Letter::default() }.with("x-opt-delivery-delay", millis(HOUR));
    for letter in [held, Letter::to("expiring", b"")] {
        (0..200).for_each(|_| stage.client.publish(&mut stage.node, &letter));
        stage.node.jump(2 * HOUR);
        let copies = copies_by_turn(&mut stage.node, 200);
        assert_eq!(copies.iter().sum::<u64>(), 100_000);
        assert!(copies.iter().all(|count| *count <= 10_000), "{copies:?}");
    }
}

#[test]
fn a_backlog_that_is_rejected_with_one_frame_is_dead_lettered_at_the_pace_of_the_disk() {
    let mut stage = Stage::new();
    stage.declare("work", &[("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("q"))]);
    let bodies: Vec<_> = (0..200).map(|number| format!("{number:>20000}")).collect();
    bodies.iter().for_each(|body| _ = stage.publish(&Letter::to("work", body.as_bytes())));
    assert_eq!(stage.call(subscription("work", false)).len(), 200);
    stage.client.send(&mut stage.node, Method::BasicNack { delivery_tag: 0, multiple: true, requeue: false });
    (0..10).for_each(|_| stage.node.turn());
    assert!(stage.ready("q") <= 25, "{} bodies are in memory", stage.ready("q"));
    stage.node.demand_sync();
    stage.node.settle();
    assert_eq!(stage.restart(|_| ()).take_all("q"), bodies);
}

#[test]
fn exchanges_that_are_all_bound_to_each_other_deliver_one_copy() {
    let mut stage = Stage::new();
    let names: Vec<_> = (0..40).map(|number| format!("ring-{number}")).chain(["amq.fanout".into()]).collect();
    let (passive, auto_delete, internal, no_wait, arguments) = (false, false, false, true, Table::EMPTY);
    for exchange in names.iter().map(String::as_bytes) {
        let (kind, durable) = (b"fanout", true);
        stage.call(Method::ExchangeDeclare {
            exchange,
            kind,
            passive,
            durable,
            auto_delete,
            internal,
            no_wait,
            arguments,
        });
    }
    for source in names.iter().map(String::as_bytes) {
        for destination in names.iter().map(String::as_bytes) {
            let binding = Method::ExchangeBind { destination, source, routing_key: b"", no_wait, arguments };
            stage.client.send(&mut stage.node, binding);
        }
    }
    stage.bind_to_fanout("q");
    stage.publish(&Letter { exchange: "ring-0", body: b"once", ..Letter::default() });
    assert_eq!(stage.take_all("q"), ["once"]);
}

#[test]
fn half_sent_messages_on_thousands_of_channels_stop_at_the_limit_and_hinder_nobody() {
    let mut stage = Stage::limited(Limits { max_pending_bytes: 4 << 20, ..Limits::default() });
    let hog = Client::connect(&mut stage.node);
    for channel in 2..=2047 {
        hog.send_on(&mut stage.node, channel, Method::ChannelOpen);
        hog.write(&mut stage.node, &half_sent(channel, &[0; 4 * 4088 + 1]));
    }
    let refused = hog.read(&mut stage.node).iter().filter(|reply| reply.refusal().is_some()).count();
    assert!((250..=256).contains(&(2046 - refused)), "{refused} were refused");
    assert!(stage.publish(&Letter::to("q", &[0; 100_000])).is_empty());
    assert_eq!(stage.ready("q"), 1);
}

#[test]
fn a_consumer_that_never_reads_holds_a_megabyte_and_the_rest_goes_to_others() {
    let mut stage = Stage::new();
    let deaf = Client::connect(&mut stage.node);
    deaf.send(&mut stage.node, subscription("q", true));
    deaf.set_deaf(&mut stage.node, true);
    (0..60).for_each(|_| _ = stage.publish(&Letter::to("q", &[0; 100_000])));
    assert!(stage.node.broker.output(deaf.0).flatten().count() < 1_200_000);
    assert_eq!(stage.call(subscription("q", true)).len(), 49);
}

#[test]
fn a_client_that_asks_and_never_reads_is_no_longer_read_until_it_does() {
    let mut stage = Stage::new();
    stage.client.set_deaf(&mut stage.node, true);
    let returned = Letter { mandatory: true, ..Letter::to("nowhere", &[0; 100_000]) };
    (0..100).for_each(|_| stage.client.publish(&mut stage.node, &returned));
    stage.node.settle();
    assert!(stage.node.broker.output(stage.client.0).flatten().count() < 4_400_000);
    assert!(stage.client.unread_by_broker(&mut stage.node) > 5_000_000);
    stage.client.set_deaf(&mut stage.node, false);
    assert_eq!(stage.replies().len(), 100);
}

#[test]
fn publishes_that_were_begun_on_many_channels_are_taken_in_at_the_pace_of_the_disk() {
    let mut stage = Stage::new();
    let (client, body, mut rests) = (Client::connect(&mut stage.node), [0; 100_000], Vec::new());
    for channel in 2..102 {
        let mut bytes = Vec::new();
        Letter::to("q", &body).write(channel, &mut bytes);
        let (method, content) = bytes.split_at(Frame::parse(&bytes, 4096).unwrap().unwrap().wire_len());
        client.send_on(&mut stage.node, channel, Method::ChannelOpen);
        client.write(&mut stage.node, method);
        rests.extend_from_slice(content);
    }
    client.write(&mut stage.node, &rests);
    (0..10).for_each(|_| stage.node.turn());
    assert!(stage.ready("q") <= 4, "{} bodies are in memory", stage.ready("q"));
    stage.node.run_for(SECOND);
    assert_eq!(stage.ready("q"), 100);
}

/// Another client has sent 5,000 messages to the queue `other`, and waits for the disk. Gives how many are in.
fn flood(stage: &mut Stage) -> u64 {
    let mut publishes = Vec::new();
    stage.declare("other", &[]);
    (0..5000).for_each(|_| Letter::to("other", &[0; 100]).write(1, &mut publishes));
    Client::connect(&mut stage.node).write(&mut stage.node, &publishes);
    stage.node.turn();
    assert!(!stage.node.core().may_publish() && stage.ready("other") < 5000);
    stage.ready("other")
}

#[test]
fn a_publisher_that_brings_little_has_an_allowance_while_one_that_brings_much_has_to_wait() {
    let mut stage = Stage::new();
    let flooded = flood(&mut stage);
    for _ in 0..100 {
        stage.client.publish(&mut stage.node, &Letter::to("q", b"little"));
        stage.node.turn();
    }
    let allowed = stage.ready("q");
    assert!((2..20).contains(&allowed), "{allowed} are in memory");

    stage.node.jump(200 * MS);
    (0..3).for_each(|_| stage.node.turn());
    assert_eq!((stage.ready("q") > allowed, stage.ready("other")), (true, flooded));
    stage.node.run_for(SECOND);
    assert_eq!([stage.ready("q"), stage.ready("other")], [100, 5000]);
}

#[test]
fn a_large_transaction_is_not_little_because_its_commit_is() {
    let mut stage = Stage::new();
    stage.call(Method::TxSelect);
    (0..200).for_each(|_| stage.client.publish(&mut stage.node, &Letter::to("q", &[0; 100])));
    flood(&mut stage);
    stage.client.send(&mut stage.node, Method::TxCommit);
    stage.node.turn();
    assert_eq!(stage.ready("q"), 0);
    stage.node.run_for(SECOND);
    assert_eq!(stage.ready("q"), 200);
}

#[test]
fn a_huge_message_that_waits_for_the_log_holds_up_no_timer() {
    let mut stage = Stage::of(Node::new(Config::default()));
    let to_q =
        [("x-message-ttl", millis(MS)), ("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("q"))];
    stage.declare("short", &to_q);
    stage.declare("other", &[]);
    for (queue, bytes) in [("short", 1), ("other", 16 << 20)] {
        stage.client.publish(&mut stage.node, &Letter::to(queue, &vec![0; bytes]));
    }
    stage.node.jump(5 * MS);
    stage.node.broker.advance();
    assert!(!stage.node.core().may_publish());
    assert_eq!([stage.ready("q"), stage.ready("other")], [1, 1]);
}
