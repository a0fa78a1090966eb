//! Each setting in `Limits`: what is within it works, and what is past it gets a refusal that names it.

use duemq_core::Limits;
use duemq_sim::{Client, Letter};
use duemq_wire::{ArrayBuf, FRAME_OVERHEAD, Method, Value};

use crate::stage::*;

fn tune_ok(channel_max: u16, frame_max: u32, heartbeat: u16) -> Method<'static> {
    Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }
}

/// The frames of a message without its last body frame.
pub fn half_sent(channel: u16, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Letter::to("q", body).write(channel, &mut bytes);
    bytes.truncate(bytes.len() - body.len() % (4096 - FRAME_OVERHEAD) - FRAME_OVERHEAD);
    bytes
}

#[test]
fn a_message_that_is_too_large_is_refused_from_its_header() {
    let mut stage = Stage::limited(Limits { max_message_size: 1000, ..Limits::default() });
    assert!(stage.publish(&Letter::to("q", &[0; 1000])).is_empty());
    stage.client.write(&mut stage.node, &half_sent(1, &[0; 1001]));
    assert_refused(&stage.replies(), 406, "message size 1001 is larger than configured max size 1000");
    assert_eq!(stage.ready("q"), 1);
}

#[test]
fn a_frame_that_is_too_large_is_refused_from_its_head() {
    let mut stage = Stage::limited(Limits { frame_max: 8192, ..Limits::default() });
    stage.client.write(&mut stage.node, &[1, 0, 1, 0, 0, 0x20, 0x01]);
    assert_refused(&stage.replies(), 501, "8192");
    stage.client = Client::tuned(&mut stage.node, tune_ok(0, 8193, 0));
    assert_refused(&stage.replies(), 530, "frame_max = 8193");
}

#[test]
fn a_connection_has_no_more_channels_than_channel_max() {
    let mut stage = Stage::limited(Limits { channel_max: 2, ..Limits::default() });
    stage.client.send_on(&mut stage.node, 2, Method::ChannelOpen);
    assert_eq!(stage.node.broker.sessions().counts().channels, 2);
    stage.client.send_on(&mut stage.node, 3, Method::ChannelOpen);
    assert_refused(&stage.replies(), 530, "channel_max (2)");
    stage.client = Client::tuned(&mut stage.node, tune_ok(3, 0, 0));
    assert_refused(&stage.replies(), 530, "channel_max = 3");
}

#[test]
fn the_heartbeat_is_offered_and_a_client_that_misses_two_is_dropped() {
    let mut stage = Stage::limited(Limits { heartbeat: 7, ..Limits::default() });
    stage.client = Client::tuned(&mut stage.node, tune_ok(0, 1, 0));
    assert!(matches!(stage.replies()[1].method(), Method::ConnectionTune { heartbeat: 7, .. }));
    let silent = Client::tuned(&mut stage.node, tune_ok(0, 0, 7));
    stage.node.run_for(14 * SECOND);
    assert!(stage.node.broker.sessions().get(silent.0).is_some());
    stage.node.run_for(4 * SECOND);
    assert!(stage.node.broker.sessions().get(silent.0).is_none());
}

#[test]
fn a_handshake_has_its_time_however_the_client_trickles() {
    let mut stage = Stage::limited(Limits { handshake_timeout_ms: 5000, ..Limits::default() });
    let slow = Client::dial(&mut stage.node).unwrap();
    for byte in b"AMQP\0" {
        slow.write(&mut stage.node, &[*byte]);
        stage.pass(SECOND);
    }
    assert!(stage.node.broker.sessions().get(slow.0).is_some());
    stage.pass(MS);
    assert!(stage.node.broker.sessions().get(slow.0).is_none());
}

#[test]
fn a_connection_past_the_limit_is_refused_until_another_ends() {
    let mut stage = Stage::limited(Limits { max_connections: 2, ..Limits::default() });
    let second = Client::dial(&mut stage.node).unwrap();
    assert!(Client::dial(&mut stage.node).is_none());
    second.vanish(&mut stage.node);
    assert!(Client::dial(&mut stage.node).is_some());
}

#[test]
fn channels_and_consumers_are_limited_across_connections() {
    let mut stage = Stage::limited(Limits { max_channels: 2, ..Limits::default() });
    Client::connect(&mut stage.node);
    let third = Client::connect(&mut stage.node);
    assert_refused(&third.read(&mut stage.node), 530, "limit of 2 channels");
    (0..2).for_each(|_| assert!(stage.call(subscription("q", true)).is_empty()));
    assert_refused(&stage.call(subscription("q", true)), 506, "limit of 2 consumers");
}

#[test]
fn a_transaction_past_its_limit_is_refused_whole() {
    let mut stage = Stage::limited(Limits { max_transaction_bytes: 10_000, ..Limits::default() });
    stage.call(Method::TxSelect);
    for ends_well in [true, false] {
        (0..3).for_each(|_| assert!(stage.publish(&Letter::to("q", &[0; 4000])).is_empty()));
        if ends_well {
            assert_eq!(stage.call(Method::TxCommit)[0].method(), Method::TxCommitOk);
        }
    }
    assert_refused(&stage.publish(&Letter::to("q", b"")), 406, "limit of 10000 bytes");
    assert_eq!(stage.ready("q"), 3);
}

#[test]
fn pending_bytes_are_limited_together_and_come_back_with_their_connection() {
    let mut stage = Stage::limited(Limits { max_pending_bytes: 1 << 20, ..Limits::default() });
    let (hog, body) = (Client::connect(&mut stage.node), vec![0; 700 << 10]);
    hog.write(&mut stage.node, &half_sent(1, &body));
    assert_refused(&stage.publish(&Letter::to("q", &body)), 406, "limit of 1048576 bytes");
    hog.vanish(&mut stage.node);
    stage.client = Client::connect(&mut stage.node);
    assert!(stage.publish(&Letter::to("q", &body)).is_empty());
    assert_eq!(stage.ready("q"), 1);
}

#[test]
fn unlimited_prefetch_stops_at_max_outstanding_and_goes_on_after_an_acknowledgement() {
    let mut stage = Stage::limited(Limits { max_outstanding: 5, ..Limits::default() });
    (0..10).for_each(|_| _ = stage.publish(&Letter::to("q", b"")));
    assert_eq!(stage.call(subscription("q", false)).len(), 5);
    assert_eq!(stage.call(Method::BasicAck { delivery_tag: 2, multiple: true }).len(), 2);
}

#[test]
fn a_key_in_cc_is_no_longer_than_a_routing_key() {
    let mut stage = Stage::new();
    let mut keys = ArrayBuf::default();
    keys.push(text(&".".repeat(256)));
    let replies = stage.publish(&Letter::to("q", b"").with("CC", Value::Array(keys.as_array())));
    assert_refused(&replies, 406, "255 bytes at most, and this one has 256");
}
