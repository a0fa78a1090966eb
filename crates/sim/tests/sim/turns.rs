//! A turn's work is bounded, however much one request asks for.

use duemq_core::{ApplyTo, Config, Limits, Policy, admin, schedules};
use duemq_sim::{Client, Letter, Node, replica_of};
use duemq_wire::{Method, Table, TableBuf, Value};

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

const QUEUES: usize = 2000;

fn with_many_queues() -> Stage {
    let mut node = Node::new(Config::default());
    node.batches = Some(Vec::new());
    let mut stage = Stage::of(node);
    (1..QUEUES).for_each(|it| stage.client.send(&mut stage.node, declaration(&format!("q{it}"), true, Table::EMPTY)));
    stage.replies();
    stage
}

/// Its name and its length limit are its priority.
fn set_policy(node: &mut Node, priority: i64) {
    let (vhost, name, pattern) = (node.caller().vhost, priority.to_string(), String::from("q").try_into().unwrap());
    let definition = TableBuf::default().with("max-length", Value::I64(priority));
    let policy = Policy { vhost, name, operator: false, pattern, apply_to: ApplyTo::Queues, priority, definition };
    admin::set_policy(node.core_mut(), policy).unwrap();
}

fn under_first_policy(node: &Node) -> usize {
    let queues = node.core().catalog().queues().keys().filter_map(|id| node.core().queue(*id));
    queues.filter(|queue| queue.settings.max_length == Some(1)).count()
}

#[test]
fn policies_reach_the_queues_of_a_large_vhost_in_slices_and_in_order() {
    let mut stage = with_many_queues();
    let vhost = stage.node.caller().vhost;
    [1, 2].into_iter().for_each(|priority| set_policy(&mut stage.node, priority));
    assert!(admin::clear_policy(stage.node.core_mut(), vhost, false, "2"));
    assert!(under_first_policy(&stage.node) < QUEUES && admin::await_policies(stage.node.core()).is_err());
    stage.replies();
    assert_eq!(under_first_policy(&stage.node), QUEUES);
}

#[test]
fn a_replica_applies_a_policy_in_slices_and_finishes_before_its_next_batch_or_its_lead() {
    let Stage { mut node, .. } = with_many_queues();
    set_policy(&mut node, 1);
    node.write_batch();
    let [mut following, mut promoted] =
        [(); 2].map(|()| replica_of(node.batches.clone().unwrap(), Config::default(), node.time));
    following.turn();
    assert!(under_first_policy(&following) < QUEUES && !following.core().may_replicate());
    following.settle();
    assert!(under_first_policy(&following) == QUEUES && following.core().may_replicate());
    promoted.core_mut().promote(None, [0; 16], 1, node.time);
    assert_eq!(under_first_policy(&promoted), QUEUES);
}

#[test]
fn many_timers_in_memory_are_counted_in_slices() {
    let (mut stage, mut publishes) = (Stage::of(Node::new(Config::default())), Vec::new());
    for number in 0..MANY {
        let headers = TableBuf::default().with("x-opt-delivery-delay", millis(HOUR * (1 + number as u32 % 3)));
        Letter { headers, ..Letter::to("q", b"") }.write(1, &mut publishes);
    }
    stage.client.write(&mut stage.node, &publishes);
    stage.replies();
    let core = stage.node.core();
    let bounds = [0, 90, 200].map(|minutes| core.clock().epoch_ms() + minutes * 60_000);
    let (mut census, mut slices) = (schedules::count(core, core.state().holders(), &bounds), 0);
    while !census.is_done() {
        census.copy_slice(core);
        census.count_slice().unwrap();
        slices += 1;
    }
    assert!(census.counts == [MANY / 3, 2 * MANY / 3] && slices > 2, "{:?} in {slices} slices", census.counts);
}
