//! What a publish has a queue give up on is dead-lettered, also if the queue is emptied or goes in the same turn.

use duemq_core::Config;
use duemq_sim::{Client, Letter, Node};
use duemq_wire::{Method, TableBuf, Value};

use crate::stage::*;

const QUEUE: &[u8] = b"closed";

/// The queue takes nothing. The ending comes in one read with a publish to it.
fn assert_is_dead_lettered_before(ending: Method, channel: u16, exclusive: bool, auto_delete: bool) {
    for (zero, overflow) in
        [("x-message-ttl", "drop-head"), ("x-max-length", "drop-head"), ("x-max-length", "reject-publish-dlx")]
    {
        let mut stage = Stage::of(Node::new(Config::default()));
        let arguments = TableBuf::default()
            .with("x-dead-letter-exchange", text(""))
            .with("x-dead-letter-routing-key", text("q"))
            .with("x-overflow", text(overflow))
            .with(zero, Value::I64(0));
        let (queue, passive, durable, no_wait, arguments) = (QUEUE, false, true, true, arguments.as_table());
        let declare = Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments };
        let client = Client::connect(&mut stage.node);
        client.send(&mut stage.node, declare);
        if auto_delete {
            // Its consumer has no room.
            client.send(&mut stage.node, Method::BasicQos { prefetch_size: 0, prefetch_count: 1, global: true });
            client.send(&mut stage.node, subscription("q", false));
            stage.publish(&Letter::to("q", b"unacknowledged"));
            client.send(&mut stage.node, subscription("closed", false));
        }
        let mut input = Vec::new();
        Letter::to("closed", b"dead").write(1, &mut input);
        ending.write_frame(channel, &mut input);
        client.write(&mut stage.node, &input);
        stage.node.settle();
        assert_eq!(stage.take_all("q").last().map(String::as_str), Some("dead"), "with {zero} and {overflow}");
    }
}

#[test]
fn a_purge_loses_none() {
    assert_is_dead_lettered_before(Method::QueuePurge { queue: QUEUE, no_wait: false }, 1, false, false);
}

#[test]
fn a_delete_loses_none() {
    let delete = Method::QueueDelete { queue: QUEUE, if_unused: false, if_empty: false, no_wait: false };
    assert_is_dead_lettered_before(delete, 1, false, false);
}

#[test]
fn the_end_of_an_exclusive_queue_loses_none() {
    let close = Method::ConnectionClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 };
    assert_is_dead_lettered_before(close, 0, true, false);
}

#[test]
fn the_end_of_an_auto_delete_queue_loses_none() {
    let close = Method::ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 };
    assert_is_dead_lettered_before(close, 1, false, true);
}
