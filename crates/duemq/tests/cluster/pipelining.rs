//! The leader does not wait for one batch's round trip before it sends the next.

use std::fs;
use std::time::Duration;

use crate::eventually;
use crate::nodes::{Nodes, THREE};
use crate::queue::Queue;
use crate::relay::Cut;
use crate::traffic::Traffic;

const DELAY: Duration = Duration::from_millis(2);

fn has_stored(nodes: &Nodes, machine: u8, body: &str) -> bool {
    let files = fs::read_dir(nodes.folder(machine).join("cluster")).unwrap();
    files.filter_map(|file| fs::read(file.ok()?.path()).ok()).any(|it| String::from_utf8_lossy(&it).contains(body))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_batch_is_stored_before_the_first_is_answered_and_promises_hold_with_a_delay() {
    let mut nodes = Nodes::apart_by(DELAY).await;
    // The answers are held back for less than this.
    nodes.election_timeout_ms = 2500;
    let mut nodes = nodes.with_three().await;
    let [leader, follower, _] = nodes.roles().await;
    let queue = Queue::at(&nodes, leader).await;
    nodes.cut(leader, |it, other| [Cut::Bytes(other, it)]);
    let mut confirms = Vec::new();
    for body in ["the first batch", "the second batch"] {
        confirms.push(queue.send(body.as_bytes()).await.unwrap());
        eventually(body, async || has_stored(&nodes, follower, body).then_some(())).await;
    }
    nodes.heal();
    for confirm in confirms {
        assert!(confirm.await.unwrap().is_ack());
    }

    let traffic = Traffic::start(&nodes, &THREE).await;
    nodes.kill(leader).await;
    traffic.flows().await;
    nodes.start(leader);
    traffic.check().await;
}
