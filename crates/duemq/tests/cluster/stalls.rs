//! A node or a caller stops halfway, without dying.

use std::time::Duration;

use futures_lite::StreamExt;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::eventually;
use crate::nodes::{Nodes, THREE};
use crate::queue::{self, Queue};

/// Publishes until the node's log needs a new file, which it may not open. Returns once `witness` shows that.
async fn stall_log(nodes: &Nodes, queue: &Queue, victim: u8, witness: u8) {
    nodes.allow_new_files(victim, false);
    queue.fill(1, &vec![0; 16 << 20]).await;
    eventually("the status shows the stall", async || {
        _ = queue.send(b"more").await;
        let status = nodes.status(witness).await?;
        status["nodes"][usize::from(victim) - 1]["problem"].as_str()?.contains("cannot write its log").then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_cannot_write_is_replaced_and_does_not_count_for_the_majority() {
    let nodes = Nodes::three().await;
    let [leader, follower, _] = nodes.roles().await;
    nodes.dispensable(follower).await;
    stall_log(&nodes, &Queue::at(&nodes, leader).await, leader, follower).await;
    let successor = nodes.successor_of(leader).await;
    Queue::at(&nodes, successor).await.fill(1, b"served").await;
    assert_eq!(nodes.health(successor, "ready-to-serve-clients").await, Some(200));
    assert_eq!(nodes.health(follower, "node-is-quorum-critical").await, Some(503));

    nodes.allow_new_files(leader, true);
    nodes.settled(&THREE).await;
    nodes.dispensable(follower).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_that_answers_but_stores_nothing_fails_the_health_checks() {
    let mut nodes = Nodes::three().await;
    let [leader, full, other] = nodes.roles().await;
    nodes.dispensable(other).await;
    stall_log(&nodes, &Queue::at(&nodes, leader).await, full, leader).await;
    assert_eq!(nodes.health(other, "node-is-quorum-critical").await, Some(503));
    assert_eq!(nodes.health(other, "ready-to-serve-clients").await, Some(200));
    nodes.kill(other).await;
    assert_eq!(nodes.health(leader, "ready-to-serve-clients").await, Some(503));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_was_paused_and_replaced_delivers_nothing() {
    let mut nodes = Nodes::three().await;
    let leader = nodes.settled(&THREE).await;
    let old = Queue::at(&nodes, leader).await;
    old.fill(100, b"once").await;
    old.channel.basic_qos(1, Default::default()).await.unwrap();
    let consume = old.channel.basic_consume(queue::NAME.into(), "".into(), Default::default(), Default::default());
    let mut deliveries = consume.await.unwrap();
    // By then the offer runs ahead, so the next delivery waits for no batch.
    for _ in 0..60 {
        deliveries.next().await.unwrap().unwrap().ack(Default::default()).await.unwrap();
    }
    let held = deliveries.next().await.unwrap().unwrap();

    nodes.signal(leader, Signal::STOP);
    let new = Queue::at(&nodes, nodes.successor_of(leader).await).await;
    new.channel.queue_purge(queue::NAME.into(), Default::default()).await.unwrap();
    held.ack(Default::default()).await.unwrap();
    sleep(Duration::from_millis(100)).await;
    assert!(old.connection.status().connected());
    nodes.signal(leader, Signal::CONT);
    assert!(!matches!(deliveries.next().await, Some(Ok(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handover_is_finished_although_its_caller_hangs_up() {
    let nodes = Nodes::three().await;
    for pause in [0, 1, 3] {
        let leader = nodes.settled(&THREE).await;
        let _client = Queue::at(&nodes, leader).await;
        let caller = nodes.send_http(leader, "POST", "/api/cluster/leader", "{}").await.unwrap();
        sleep(Duration::from_millis(pause)).await;
        drop(caller);
        Queue::at(&nodes, nodes.successor_of(leader).await).await.fill(1, b"served").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_that_cannot_store_a_new_term_says_so() {
    let mut nodes = Nodes::three().await;
    let [leader, full, other] = nodes.roles().await;
    nodes.allow_new_files(full, false);
    let handover = format!(r#"{{"node": {other}}}"#);
    eventually("the status shows the stall", async || {
        _ = nodes.http(leader, "POST", "/api/cluster/leader", &handover).await;
        let status = nodes.status(other).await?;
        status["nodes"][usize::from(full) - 1]["problem"].as_str()?.contains("disk").then_some(())
    })
    .await;
    nodes.allow_new_files(full, true);
    nodes.settled(&THREE).await;
    nodes.dispensable(leader).await;
    nodes.kill(leader).await;
    Queue::at(&nodes, nodes.successor_of(leader).await).await.fill(1, b"served").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_node_is_ready_for_clients_while_the_leader_has_all_the_connections_that_it_may_have() {
    let mut nodes = Nodes::new().await;
    nodes.environment.extend(THREE.map(|node| (node, "DUEMQ_MAX_CONNECTIONS", "1".into())));
    THREE.into_iter().for_each(|node| nodes.start(node));
    let [leader, follower, _] = nodes.roles().await;
    let is_ready = async |code| (nodes.health(follower, "ready-to-serve-clients").await? == code).then_some(());
    eventually("the follower is ready", async || is_ready(200).await).await;
    let _client = Queue::at(&nodes, leader).await;
    eventually("the follower is not ready", async || is_ready(503).await).await;
    assert_eq!(nodes.health(follower, "is-in-service").await, Some(200));
}
