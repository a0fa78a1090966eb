//! Data folders whose content is wrong although every checksum is right.
//!
//! The broker may refuse such a folder, or stop at a broken invariant, which is a panic. It may not hang,
//! overflow its stack or take memory without bound, and those are what the fuzzer looks for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::time::Duration;

use duemq_wire::{Method, TableBuf, Value};

use super::Script;
use crate::client::{Client, Letter};
use crate::comparison::{browse, list};
use crate::disk::Disk;
use crate::forgery;
use crate::node::{Node, START};

/// A run with queued and held messages, and a last batch with most kinds of record.
static SPECIMEN: LazyLock<Disk> = LazyLock::new(|| {
    let mut node = Node::new(Node::small_config());
    let client = Client::connect(&mut node);
    let arguments = TableBuf::default().with("x-dead-letter-exchange", Value::Text(b"amq.topic"));
    for is_checkpointed in [true, false] {
        let (passive, exclusive, auto_delete, no_wait, arguments) = (false, false, false, false, arguments.as_table());
        let declare =
            Method::QueueDeclare { queue: b"q", passive, durable: true, exclusive, auto_delete, no_wait, arguments };
        client.send(&mut node, declare);
        for number in 1..12 {
            let letter = Letter { ttl: Some(100 - number as u64), ..Letter::to("q", b"body") };
            client.publish(&mut node, &letter);
            let held = letter.with("x-opt-delivery-delay", Value::I64(number));
            client.publish(&mut node, &held.with("x-schedule-id", Value::I64(number + i64::from(is_checkpointed) * 8)));
        }
        client.send(&mut node, Method::BasicGet { queue: b"q", no_ack: false });
        client.send(&mut node, Method::BasicReject { delivery_tag: 1 + u64::from(!is_checkpointed), requeue: true });
        if is_checkpointed {
            node.core_mut().request_checkpoint();
        }
        node.demand_sync();
        node.settle();
    }
    node.disk.set_misses(1);
    node.disk
});

/// Replaces bytes, and leaves the length as it is.
fn scribble(bytes: &mut [u8], script: &mut Script) {
    while !script.0.is_empty() {
        let at = usize::from(u16::from_le_bytes([script.byte(), script.byte()])) % bytes.len();
        bytes[at..].iter_mut().zip(script.bytes(12)).for_each(|(old, new)| *old = *new);
    }
}

/// Reads all that the folder holds, and lets it fall due. Says whether the broker got through.
fn serve(disk: Disk) -> bool {
    let attempt = catch_unwind(AssertUnwindSafe(|| {
        let mut node = Node::open(disk, Node::small_config(), START).ok()?;
        browse(&mut node, "q", usize::MAX);
        list(&node, "", usize::MAX);
        for _ in 0..4 {
            node.jump(Duration::from_secs(1));
            node.turn();
            while node.finish_read() {}
            node.start_work();
            (0..2 * node.work_count()).try_for_each(|_| node.move_work(0)).ok()?;
        }
        Some(())
    }));
    matches!(attempt, Ok(Some(())))
}

/// Changes the records in the log. Says whether the broker served the folder.
pub fn stored_records(script: &[u8]) -> bool {
    let disk = SPECIMEN.copy();
    forgery::edit_last_batch(&disk, |records| scribble(records, &mut Script(script)));
    serve(disk)
}

/// Changes the manifest or a block of a run. Says whether the broker served the folder.
pub fn stored_files(script: &[u8]) -> bool {
    let (disk, mut script) = (SPECIMEN.copy(), Script(script));
    match script.byte() {
        0..128 => forgery::edit_manifest(&disk, |content| scribble(content, &mut script)),
        block => forgery::edit_block(&disk, block.into(), |content| scribble(content, &mut script)),
    }
    serve(disk)
}
