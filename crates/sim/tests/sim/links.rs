//! The promises over AMQP 1.0, on virtual time and through power cuts.

use std::collections::BTreeSet;
use std::time::Duration;

use duemq_sections::{Item, Timestamp};
use duemq_sim::{Heard, LinkClient, annotations, sections};
use duemq_wire::{Table, TableBuf, Value};
use duemq_wire10::{Disposition, Modified, State};
use fastrand::Rng;

use crate::stage::{HOUR, MS, SECOND, Stage, millis, text};

const QUEUE: &str = "/queues/q";

fn hear(stage: &mut Stage, client: LinkClient) -> Vec<Heard> {
    stage.node.settle();
    client.read(&mut stage.node)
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
fn a_client_that_is_silent_for_two_heartbeats_is_dropped() {
    let mut stage = Stage::new();
    let client = sender(&mut stage);
    let is_there = |stage: &Stage| stage.node.broker.sessions().get(client.0.0).is_some();
    stage.node.run_for(119 * SECOND);
    assert!(is_there(&stage));
    stage.node.run_for(35 * SECOND);
    assert!(!is_there(&stage));
}
