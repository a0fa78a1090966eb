//! Nodes die, stall and are cut off under checked traffic.

use std::time::Instant;

use crate::eventually;
use crate::faults::{DEFECTS, FAULTS, Fault, strike};
use crate::nodes::{AMQP, Nodes, THREE};
use crate::tampering::{self, Defect, Tampering};
use crate::traffic::{Traffic, connect};

#[tokio::test(flavor = "multi_thread")]
async fn promises_hold_through_every_fault_of_the_leader() {
    strike_the_leader(&FAULTS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_with_a_stalled_or_full_disk_or_a_stuck_broker_is_replaced() {
    if tampering::is_possible() {
        strike_the_leader(&DEFECTS).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_with_a_slow_disk_stays() {
    if !tampering::is_possible() {
        return;
    }
    let nodes = Nodes::three().await;
    let (traffic, leader) = (Traffic::start(&nodes, &THREE).await, nodes.settled(&THREE).await);
    let (term, _slow) = (nodes.term(leader).await, Tampering::start(nodes.process(leader), Defect::SlowDisk).await);
    tokio::time::sleep(std::time::Duration::from_millis(6 * nodes.election_timeout_ms)).await;
    traffic.check().await;
    assert_eq!(nodes.term(leader).await, term);
}

async fn strike_the_leader(faults: &[Fault]) {
    let mut nodes = Nodes::three().await;
    let traffic = Traffic::start(&nodes, &THREE).await;
    for fault in faults {
        let leader = nodes.settled(&THREE).await;
        traffic.flows().await;
        strike(&mut nodes, &traffic, leader, *fault).await;
    }
    traffic.check().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn promises_hold_through_faults_of_followers_and_the_death_of_all_nodes() {
    let mut nodes = Nodes::three().await;
    let traffic = Traffic::start(&nodes, &THREE).await;
    for fault in [Fault::Kill, Fault::Pause, Fault::Mute] {
        let follower = nodes.settled(&THREE).await % 3 + 1;
        strike(&mut nodes, &traffic, follower, fault).await;
    }
    for node in THREE {
        nodes.kill(node).await;
    }
    THREE.into_iter().for_each(|node| nodes.start(node));
    nodes.settled(&THREE).await;
    traffic.check().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_majority_clients_are_closed_and_health_check_and_log_say_why() {
    let mut nodes = Nodes::three().await;
    let traffic = Traffic::start(&nodes, &THREE).await;
    let leader = nodes.settled(&THREE).await;
    let (idle, _) = eventually("a client connects", async || connect(nodes.address(leader, AMQP)).await.ok()).await;
    let followers = THREE.into_iter().filter(|node| *node != leader);
    for follower in followers.clone() {
        nodes.kill(follower).await;
    }
    let alone_since = Instant::now();
    nodes.unhealthy(leader, "no majority").await;
    let (code, health) = nodes.http(leader, "GET", "/api/health/checks/ready-to-serve-clients", "").await.unwrap();
    assert!(code == 503 && health["reason"].as_str().unwrap().contains("no majority"), "{code} {health}");
    eventually("the client is closed", async || (!idle.status().connected()).then_some(())).await;
    eventually("the log says why", async || nodes.log(leader).contains("no majority").then_some(())).await;
    assert!(!traffic.has_confirm_since(alone_since));
    followers.for_each(|follower| nodes.start(follower));
    nodes.settled(&THREE).await;
    traffic.check().await;
}
