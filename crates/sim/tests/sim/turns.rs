//! A turn's work is bounded, however much one request asks for.

use duemq_core::{Config, Limits};
use duemq_sim::{Client, Letter, Node};
use duemq_wire::Method;

use crate::stage::*;

const MANY: u64 = 30_000;

/// Its client has all of `MANY` messages unacknowledged.
fn with_many_deliveries() -> Stage {
    let mut stage = Stage::of(Node::new(Config::default()));
    let mut publishes = Vec::new();
    (0..MANY).for_each(|_| Letter::to("q", b"").write(1, &mut publishes));
    stage.client.write(&mut stage.node, &publishes);
    assert_eq!(stage.call(subscription("q", false)).len() as u64, MANY);
    stage
}

#[test]
fn an_acknowledgement_of_everything_takes_several_turns() {
    let mut stage = with_many_deliveries();
    stage.client.send(&mut stage.node, Method::BasicAck { delivery_tag: 0, multiple: true });
    assert!((MANY / 2..MANY).contains(&stage.counts("q").unacknowledged.messages));
    assert!(stage.replies().is_empty());
    assert_eq!(stage.counts("q").unacknowledged.messages, 0);
}

#[test]
fn a_recover_that_takes_several_turns_returns_each_message_once() {
    let mut stage = with_many_deliveries();
    let replies = stage.call(Method::BasicRecover { requeue: true });
    let again = replies.iter().filter(|it| matches!(it.method(), Method::BasicDeliver { redelivered: true, .. }));
    assert_eq!((again.count() as u64, replies.len() as u64), (MANY, MANY + 1));
}

#[test]
fn what_a_lost_client_had_is_requeued_in_slices() {
    let mut stage = with_many_deliveries();
    stage.client.vanish(&mut stage.node);
    assert!(stage.ready("q") < MANY / 2);
    stage.node.settle();
    assert_eq!(stage.ready("q"), MANY);
}

#[test]
fn a_transaction_counts_each_copy_against_its_limit() {
    let mut stage = Stage::limited(Limits { max_transaction_messages: 5, ..Limits::default() });
    stage.declare("other", &[]);
    ["q", "other"].into_iter().for_each(|queue| stage.bind_to_fanout(queue));
    let commit = |stage: &mut Stage, count| {
        stage.client = Client::connect(&mut stage.node);
        stage.call(Method::TxSelect);
        (0..count).for_each(|_| {
            stage.client.publish(&mut stage.node, &Letter { exchange: "amq.fanout", ..Letter::default() })
        });
        stage.call(Method::TxCommit)
    };
    assert!(matches!(commit(&mut stage, 2)[0].method(), Method::TxCommitOk));
    assert_refused(&commit(&mut stage, 3), 406, "limit of 5 messages");
    assert_eq!((stage.ready("q"), stage.ready("other")), (2, 2));
}
