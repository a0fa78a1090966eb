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

/// Its name is its priority, and so is its length limit unless that is negative.
fn set_policy(node: &mut Node, priority: i64) {
    let (vhost, name, pattern) = (node.caller().vhost, priority.to_string(), String::from("q").try_into().unwrap());
    let definition = TableBuf::default().with("max-length", Value::I64(priority.max(0)));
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

/// `MANY` delays are overdue, and behind them the TTLs of `count` other messages. No turn has acted on them yet.
fn behind_a_backlog(mut stage: Stage, after: Letter, count: u64) -> Stage {
    let mut publishes = Vec::new();
    (0..MANY).for_each(|_| Letter::to("q", b"").with("x-opt-delivery-delay", millis(HOUR)).write(1, &mut publishes));
    let after = Letter { ttl: Some((HOUR + SECOND).as_millis() as u64), ..after };
    (0..count).for_each(|_| after.write(1, &mut publishes));
    stage.call(Method::ConfirmSelect { no_wait: false });
    stage.client.write(&mut stage.node, &publishes);
    stage.replies();
    stage.node.jump(2 * HOUR);
    stage
}

#[test]
fn expired_messages_that_wait_for_their_turn_fill_no_limit() {
    for overflow in ["drop-head", "reject-publish"] {
        let mut stage = Stage::of(Node::new(Config::default()));
        stage.declare("short", &[("x-max-length", Value::I64(3)), ("x-overflow", text(overflow))]);
        stage.publish(&Letter::to("short", b"first"));
        let mut stage = behind_a_backlog(stage, Letter::to("short", b"expired"), 2);
        stage.publish(&Letter::to("short", b"second"));
        assert_eq!(stage.take_all("short"), ["first", "second"], "with {overflow}");
    }
}

#[test]
fn they_fill_none_for_the_later_messages_of_a_transaction() {
    let mut stage = Stage::of(Node::new(Config::default()));
    stage.declare("short", &[("x-max-length", Value::I64(3)), ("x-overflow", text("reject-publish"))]);
    let committer = Client::connect(&mut stage.node);
    committer.send(&mut stage.node, Method::TxSelect);
    let mut stage = behind_a_backlog(stage, Letter::to("short", b"expired"), 2);
    let mut commit = Vec::new();
    [&b"first"[..], b"second"].iter().for_each(|body| Letter::to("short", body).write(1, &mut commit));
    Method::TxCommit.write_frame(1, &mut commit);
    committer.write(&mut stage.node, &commit);
    stage.node.settle();
    assert_eq!(stage.take_all("short"), ["first", "second"]);
}

#[test]
fn a_purge_or_a_delete_waits_until_all_that_has_expired_is_dead_lettered() {
    let (queue, if_unused, if_empty, no_wait) = (b"expiring", false, false, false);
    for method in [Method::QueuePurge { queue, no_wait }, Method::QueueDelete { queue, if_unused, if_empty, no_wait }] {
        let mut stage = Stage::of(Node::new(Config::default()));
        stage.declare("expiring", &[("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("q"))]);
        let mut stage = behind_a_backlog(stage, Letter::to("expiring", b""), MANY);
        stage.call(method);
        assert_eq!(stage.ready("q"), 2 * MANY);
    }
}

#[test]
fn the_channels_of_a_lost_client_share_one_slice() {
    let mut stage = with_many_deliveries();
    stage.client.vanish(&mut stage.node);
    stage.node.settle();
    let client = Client::connect(&mut stage.node);
    for channel in 2..62 {
        let qos = Method::BasicQos { prefetch_size: 0, prefetch_count: 500, global: false };
        for method in [Method::ChannelOpen, qos, subscription("q", false)] {
            client.send_on(&mut stage.node, channel, method);
        }
    }
    stage.node.settle();
    assert_eq!(stage.ready("q"), 0);
    client.vanish(&mut stage.node);
    assert!(stage.ready("q") < MANY / 2);
    (0..12).for_each(|_| stage.node.turn());
    assert_eq!(stage.ready("q"), MANY);
}

#[test]
fn a_length_limit_holds_while_a_backlog_of_deadlines_is_ahead_of_its_queues() {
    let mut stage = Stage::of(Node::new(Config::default()));
    stage.declare("short", &[("x-max-length", Value::I64(3))]);
    let mut stage = behind_a_backlog(stage, Letter::to("short", b"expired"), 1);
    (0..10).for_each(|_| stage.client.publish(&mut stage.node, &Letter::to("short", b"")));
    stage.node.turn();
    assert!(stage.ready("short") == 3 && stage.ready("q") < MANY);
}

#[test]
fn a_limit_drops_nothing_that_an_expired_message_kept_from_a_consumer() {
    let mut stage = Stage::of(Node::new(Config::default()));
    stage.declare("short", &[("x-max-length", Value::I64(3))]);
    stage.call(Method::BasicQos { prefetch_size: 0, prefetch_count: 10, global: false });
    stage.call(subscription("short", false));
    (0..10).for_each(|_| _ = stage.publish(&Letter::to("short", b"old")));
    let mut stage = behind_a_backlog(stage, Letter::to("short", b"expired"), 1);
    stage.client.send(&mut stage.node, Method::BasicAck { delivery_tag: 0, multiple: true });
    (0..10).for_each(|_| stage.client.publish(&mut stage.node, &Letter::to("short", b"new")));
    assert_eq!(stage.replies().iter().filter(|reply| reply.body == b"new").count(), 10);
}

#[test]
fn rollbacks_with_many_deliveries_take_turns() {
    let mut stage = with_many_deliveries();
    stage.call(Method::TxSelect);
    let mut input = Vec::new();
    for _ in 0..10 {
        Method::BasicAck { delivery_tag: 1, multiple: false }.write_frame(1, &mut input);
        Method::TxRollback.write_frame(1, &mut input);
    }
    stage.client.write(&mut stage.node, &input);
    assert!(stage.client.unread_by_broker(&mut stage.node) > input.len() / 2);
    assert_eq!(stage.replies().len(), 10);
}

#[test]
fn a_queue_that_keeps_up_does_not_wait_for_all_that_are_being_drained() {
    let (mut stage, body) = (Stage::of(Node::new(Config::default())), [7; 10_000]);
    for name in (0..200).map(|number| format!("deep-{number}")) {
        stage.declare(&name, &[]);
        stage.bind_to_fanout(&name);
        Client::connect(&mut stage.node).send(&mut stage.node, subscription(&name, true));
    }
    stage.client.send(&mut stage.node, subscription("q", true));
    stage.node.settle();
    let to_all = Letter { exchange: "amq.fanout", ..Letter::to("", &body) };
    (0..15).for_each(|_| stage.client.publish(&mut stage.node, &to_all));
    stage.node.turn();

    stage.client.publish(&mut stage.node, &Letter::to("q", b"prompt"));
    stage.node.turn();
    assert_eq!(stage.ready("q"), 0);
    assert!(stage.ready("deep-199") > 0, "the others are drained already");
}

#[test]
fn dead_letters_that_are_costly_to_route_go_a_few_in_each_turn() {
    let mut stage = Stage::of(Node::new(Config::default()));
    stage.declare("short", &[("x-message-ttl", millis(SECOND)), ("x-dead-letter-exchange", text("amq.headers"))]);
    for number in 0..1000 {
        let arguments = TableBuf::default().with("number", Value::I64(number));
        let (queue, exchange, arguments) = (b"q", b"amq.headers", arguments.as_table());
        stage
            .client
            .send(&mut stage.node, Method::QueueBind { queue, exchange, routing_key: b"", no_wait: true, arguments });
    }
    (0..300)
        .for_each(|_| stage.client.publish(&mut stage.node, &Letter::to("short", b"").with("number", Value::I64(7))));
    stage.replies();
    stage.node.jump(2 * SECOND);
    stage.node.broker.advance();
    assert!((1..30).contains(&stage.ready("q")), "{}", stage.ready("q"));
    stage.node.settle();
    assert_eq!(stage.ready("q"), 300);
}

#[test]
fn purges_beside_many_deliveries_take_several_turns() {
    let (mut stage, mut purges) = (with_many_deliveries(), Vec::new());
    (0..20).for_each(|_| Method::QueuePurge { queue: b"q", no_wait: false }.write_frame(1, &mut purges));
    stage.client.write(&mut stage.node, &purges);
    assert!(stage.client.unread_by_broker(&mut stage.node) > purges.len() / 2);
    assert_eq!(stage.replies().len(), 20);
}

#[test]
fn among_many_policies_a_slice_has_fewer_queues_that_choose_anew() {
    let mut stage = with_many_queues();
    (-160..0).for_each(|priority| set_policy(&mut stage.node, priority));
    [1, 2].into_iter().for_each(|priority| set_policy(&mut stage.node, priority));
    stage.replies();
    let vhost = stage.node.caller().vhost;
    assert!(admin::clear_policy(stage.node.core_mut(), vhost, false, "2"));
    assert!((1..100).contains(&under_first_policy(&stage.node)));
}
