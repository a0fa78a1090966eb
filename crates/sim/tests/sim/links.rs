//! The promises over AMQP 1.0, on virtual time and through power cuts.

use std::collections::BTreeSet;
use std::time::Duration;

use duemq_core::{Config, Limits};
use duemq_sections::{Item, Text, Timestamp};
use duemq_sim::{Heard, Letter, LinkClient, Node, annotations, sections};
use duemq_store::Space;
use duemq_wire::{Method, Table, TableBuf, Value};
use duemq_wire10::{Attach, Close, Detach, Disposition, Modified, RECEIVER, Source, State, Transfer};
use fastrand::Rng;

use crate::stage::{HOUR, MS, SECOND, Stage, millis, text};

const QUEUE: &str = "/queues/q";

fn hear(stage: &mut Stage, client: LinkClient) -> Vec<Heard> {
    stage.node.settle();
    client.read(&mut stage.node)
}

/// The condition and the text with which a link was detached, if one was.
fn refusal(heard: &[Heard]) -> Option<String> {
    let error = heard.iter().find_map(|heard| Detach::read(heard.fields(Detach::CODE)?).ok()?.error)?;
    Some(String::from_utf8_lossy(&[error.condition.0, error.description?.0].join(&b' ')).into_owned())
}

fn sender(stage: &mut Stage) -> LinkClient {
    let client = LinkClient::connect(&mut stage.node, None);
    client.attach_sender(&mut stage.node, 0, QUEUE);
    client
}

fn receiver(stage: &mut Stage) -> LinkClient {
    let client = LinkClient::connect(&mut stage.node, None);
    client.attach_receiver(&mut stage.node, 0, QUEUE, 1000);
    client
}

/// Takes the one message in the queue, and gives it back with these annotations. That is on disk afterwards.
fn modify(stage: &mut Stage, entries: &TableBuf) {
    let (client, map) = (receiver(stage), annotations(entries.as_table()));
    let id = hear(stage, client).iter().find_map(|heard| Some(heard.delivery()?.0)).expect("a message is ready");
    let modified = Modified { annotations: Some(Item::split(&map).unwrap().0), ..Modified::default() };
    client.settle(&mut stage.node, id, State::Modified(modified));
    assert!(hear(stage, client).iter().any(|heard| heard.fields(Disposition::CODE).is_some()));
    client.0.vanish(&mut stage.node);
}

fn with_one_message() -> Stage {
    let mut stage = Stage::new();
    let client = sender(&mut stage);
    client.send(&mut stage.node, 0, 0, &sections(Table::EMPTY, b"m"));
    assert_eq!(hear(&mut stage, client).iter().flat_map(Heard::accepted).count(), 1);
    stage
}

#[test]
fn every_accepted_message_survives_a_power_cut_once_and_none_is_early() {
    for seed in 0..40 {
        let (mut rng, mut stage, mut accepted) = (Rng::with_seed(seed), Stage::new(), BTreeSet::new());
        let (delay, mut id) = (TableBuf::default().with("x-opt-delivery-delay", millis(HOUR)), 0u32);
        for _ in 0..4 {
            let client = sender(&mut stage);
            for _ in 0..rng.u32(1..60) {
                let entries = if id % 2 == 0 { Table::EMPTY } else { delay.as_table() };
                client.send(&mut stage.node, 0, id, &sections(entries, id.to_string().as_bytes()));
                id += 1;
                match rng.u8(..12) {
                    0 => stage.node.settle(),
                    1 => stage.node.core_mut().request_checkpoint(),
                    _ => stage.node.turn(),
                }
                accepted.extend(client.read(&mut stage.node).iter().flat_map(Heard::accepted));
            }
            stage = stage.restart(|_| ());
        }
        let mut arrived = BTreeSet::new();
        for parity in [0, 1] {
            for id in stage.take_all("q").iter().map(|body| body.parse::<u32>().unwrap()) {
                assert!(id % 2 == parity && arrived.insert(id), "seed {seed}: {id} is early or doubled");
            }
            stage.pass(HOUR + SECOND);
        }
        assert!(accepted.is_subset(&arrived), "seed {seed} lost {:?}", accepted.difference(&arrived));
    }
}

#[test]
fn a_modified_message_comes_back_at_its_time_and_with_its_annotations_after_power_cuts() {
    for is_checkpointed in [false, true] {
        let mut stage = with_one_message();
        let due = Timestamp(stage.node.epoch_ms() as i64 + HOUR.as_millis() as i64);
        modify(
            &mut stage,
            &TableBuf::default().with("x-opt-delivery-time", Value::I64(due.0)).with("x-why", text("busy")),
        );
        if is_checkpointed {
            stage.node.core_mut().request_checkpoint();
            stage.node.settle();
        }
        stage = stage.restart(|_| ()).restart(|_| ());
        let client = receiver(&mut stage);
        stage.pass(Duration::from_millis(due.0 as u64) - stage.node.time.system - Duration::from_micros(1));
        assert!(hear(&mut stage, client).iter().all(|heard| heard.delivery().is_none()), "it is early");
        stage.pass(3 * MS);
        let heard = hear(&mut stage, client);
        let (_, message) = heard.iter().find_map(Heard::delivery).expect("it is back");
        assert_eq!(message.annotations.get("x-why").and_then(Item::as_text), Some(&b"busy"[..]));
        assert_eq!((message.annotations.get("x-opt-delivery-time"), message.body), (None, &b"m"[..]));
    }
}

#[test]
fn annotations_take_no_room_once_their_message_has_gone() {
    let mut stage = with_one_message();
    let bytes = |stage: &Stage| stage.node.core().state().backlog(stage.node.queue_id("q").unwrap()).annotation_bytes();
    modify(&mut stage, &TableBuf::default().with("x-why", text("busy")));
    stage.node.core_mut().request_checkpoint();
    stage.node.settle();
    assert!(bytes(&stage) > 0);
    assert_eq!(stage.take_all("q"), ["m"]);
    stage.node.core_mut().request_checkpoint();
    stage.node.settle();
    assert_eq!((bytes(&stage), bytes(&stage.restart(|_| ()))), (0, 0));
}

#[test]
fn the_answer_to_a_large_outcome_fits_in_the_clients_frames() {
    let mut stage = with_one_message();
    let client = LinkClient::connect(&mut stage.node, Some(512));
    client.attach_receiver(&mut stage.node, 0, QUEUE, 1);
    hear(&mut stage, client);
    let map = annotations(TableBuf::default().with("x-why", text(&"w".repeat(1000))).as_table());
    let modified = Modified { annotations: Some(Item::split(&map).unwrap().0), ..Modified::default() };
    client.settle(&mut stage.node, 0, State::Modified(modified));
    let heard = hear(&mut stage, client);
    assert!(heard.iter().find_map(|heard| heard.fields(Disposition::CODE)).expect("it is answered").size() < 500);
}

#[test]
fn resuming_a_link_and_the_filters_of_streams_are_refused_by_name() {
    let mut stage = Stage::new();
    let map = annotations(TableBuf::default().with("rabbitmq:stream-offset-spec", text("first")).as_table());
    let (map, source) =
        (Some(Item::split(&map).unwrap().0), Source { address: Some(Text(QUEUE.as_bytes())), ..Source::default() });
    let attach = Attach { role: RECEIVER, source: Some(source), ..Attach::default() };
    let filtered = Attach { source: Some(Source { filter: map, ..source }), ..attach };
    for (attach, words) in
        [(Attach { unsettled: map, ..attach }, "does not resume links"), (filtered, "has no streams")]
    {
        let client = LinkClient::connect(&mut stage.node, None);
        client.say(&mut stage.node, attach, &[]);
        let refusal = refusal(&hear(&mut stage, client)).expect("the link is detached");
        assert!(refusal.starts_with("amqp:not-implemented") && refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_client_that_is_silent_for_two_heartbeats_is_dropped() {
    let mut stage = Stage::new();
    let client = sender(&mut stage);
    let is_there = |stage: &Stage| stage.node.broker.sessions().get(client.0.0).is_some();
    stage.node.run_for(119 * SECOND);
    assert!(is_there(&stage));
    stage.node.run_for(35 * SECOND);
    assert!(!is_there(&stage));
}

fn set_disk_full(stage: &mut Stage, is_full: bool) {
    stage.node.core_mut().set_space(Space { free: if is_full { 1 << 29 } else { 1 << 35 }, total: 1 << 36 });
}

fn accepted(heard: &[Heard]) -> Vec<u32> {
    heard.iter().flat_map(Heard::accepted).collect()
}

#[test]
fn messages_that_meet_a_full_disk_wait_in_order_and_hold_up_no_receiver_of_their_connection() {
    // The broker may or may not have told the connection by the time that they arrive.
    for is_told in [false, true] {
        let mut stage = with_one_message();
        let client = sender(&mut stage);
        set_disk_full(&mut stage, true);
        if is_told {
            stage.node.settle();
        }
        let bodies = Vec::from_iter((0..8000).map(|id| id.to_string()));
        for (id, body) in (0..).zip(&bodies) {
            client.send(&mut stage.node, 0, id, &sections(Table::EMPTY, body.as_bytes()));
        }
        client.attach_receiver(&mut stage.node, 1, QUEUE, 1);
        let heard = hear(&mut stage, client);
        client.settle(&mut stage.node, heard.iter().find_map(Heard::delivery).expect("it gets one").0, State::Accepted);
        assert!(accepted(&heard).is_empty() && accepted(&hear(&mut stage, client)).is_empty());
        assert_eq!((stage.ready("q"), stage.counts("q").unacknowledged.messages), (0, 0));

        set_disk_full(&mut stage, false);
        stage.node.run_for(SECOND);
        assert_eq!(accepted(&hear(&mut stage, client)), Vec::from_iter(0..8000));
        assert_eq!(stage.restart(|_| ()).take_all("q"), bodies);
    }
}

#[test]
fn such_messages_outlast_their_link_and_a_close_waits_for_them() {
    let mut stage = Stage::new();
    stage.declare("other", &[]);
    let client = sender(&mut stage);
    set_disk_full(&mut stage, true);
    client.send(&mut stage.node, 0, 0, &sections(Table::EMPTY, b"first"));
    client.say(&mut stage.node, Detach::default(), &[]);
    client.attach_sender(&mut stage.node, 0, "/queues/other");
    client.send(&mut stage.node, 0, 1, &sections(Table::EMPTY, b"second"));
    client.say(&mut stage.node, Close::default(), &[]);
    let has = |heard: &[Heard], code| heard.iter().any(|it| it.fields(code).is_some());
    let heard = hear(&mut stage, client);
    assert!(has(&heard, Detach::CODE) && !has(&heard, Close::CODE));

    set_disk_full(&mut stage, false);
    let heard = hear(&mut stage, client);
    assert_eq!((accepted(&heard), has(&heard, Close::CODE)), (vec![1], true));
    assert_eq!([stage.take_all("q"), stage.take_all("other")], [["first"], ["second"]]);
}

#[test]
fn a_sender_that_ignores_its_credit_on_a_full_disk_is_not_read_past_the_limit() {
    let mut stage = Stage::limited(Limits { max_pending_bytes: 400_000, ..Limits::default() });
    let client = sender(&mut stage);
    set_disk_full(&mut stage, true);
    (0..30).for_each(|id| client.send(&mut stage.node, 0, id, &sections(Table::EMPTY, &[0; 10_000])));
    stage.node.settle();
    assert!((200_000..250_000).contains(&client.0.unread_by_broker(&mut stage.node)));
    set_disk_full(&mut stage, false);
    stage.node.run_for(SECOND);
    assert_eq!(accepted(&hear(&mut stage, client)), Vec::from_iter(0..30));
}

#[test]
fn annotations_have_a_limit_for_a_queue_and_one_for_the_broker() {
    let mut stage = Stage::of(Node::new(Config { annotation_bytes: 10_000, ..Node::small_config() }));
    let entries = TableBuf::default().with("x-why", text(&"w".repeat(4000))).with("x-opt-delivery-delay", millis(HOUR));
    let map = annotations(entries.as_table());
    // Gives the reason if it is refused.
    let annotate = |stage: &mut Stage, queue: &str| {
        stage.declare(queue, &[]);
        stage.publish(&Letter::to(queue, b"m"));
        let client = LinkClient::connect(&mut stage.node, None);
        client.attach_receiver(&mut stage.node, 0, &format!("/queues/{queue}"), 1);
        assert!(hear(stage, client).iter().any(|heard| heard.delivery().is_some()));
        let modified = Modified { annotations: Some(Item::split(&map).unwrap().0), ..Modified::default() };
        client.settle(&mut stage.node, 0, State::Modified(modified));
        refusal(&hear(stage, client))
    };
    assert_eq!(annotate(&mut stage, "a"), None);
    assert!(annotate(&mut stage, "a").unwrap().contains("the queue's messages have reached 5000 bytes"));
    assert_eq!(annotate(&mut stage, "b"), None);
    stage.node.core_mut().request_checkpoint();
    stage.node.settle();
    stage = stage.restart(|_| ());
    assert!(annotate(&mut stage, "c").unwrap().contains("all messages have reached 10000 bytes"));
    assert_eq!(stage.ready("c"), 1, "the message is requeued");

    stage.call(Method::QueuePurge { queue: b"a", no_wait: false });
    stage.call(Method::QueueDelete { queue: b"b", if_unused: false, if_empty: false, no_wait: false });
    assert_eq!((stage.node.core().state().annotation_bytes(), annotate(&mut stage, "c")), (0, None));
}

#[test]
fn messages_that_were_begun_on_many_links_are_taken_in_at_the_pace_of_the_disk() {
    let mut stage = Stage::new();
    let (client, message) = (LinkClient::connect(&mut stage.node, None), sections(Table::EMPTY, &[0; 50_000]));
    let part = |handle, more| Transfer { handle, delivery_id: Some(handle), more, ..Transfer::default() };
    for handle in 0..100 {
        client.attach_sender(&mut stage.node, handle, QUEUE);
        client.say(&mut stage.node, part(handle, true), &message[..1]);
    }
    (0..100).for_each(|handle| client.say(&mut stage.node, part(handle, false), &message[1..]));
    (0..10).for_each(|_| stage.node.turn());
    assert!(stage.ready("q") <= 8, "{} bodies are in memory", stage.ready("q"));
    stage.node.run_for(SECOND);
    assert_eq!(accepted(&hear(&mut stage, client)), Vec::from_iter(0..100));
}
