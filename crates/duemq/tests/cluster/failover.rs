//! Nodes die, stall and are cut off under checked traffic.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::eventually;
use crate::nodes::{AMQP, Nodes, THREE};
use crate::relay::Cut;
use crate::traffic::{Traffic, connect};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    Pause,
    Isolate,
    /// It receives, but nothing that it sends arrives.
    Mute,
    Deafen,
    /// It can be called, but cannot call.
    BlockCalls,
    Terminate,
    /// It comes back empty.
    LoseFolder,
    /// It comes back on a copy of its folder that lacks what it stored last.
    RollBack,
}

/// Those that leave its folder alone.
pub const FAULTS: [Fault; 7] =
    [Fault::Kill, Fault::Pause, Fault::Isolate, Fault::Mute, Fault::Deafen, Fault::BlockCalls, Fault::Terminate];

/// Returns once the others have served without the victim, and it is back. Gives the time without confirms.
pub async fn strike(nodes: &mut Nodes, traffic: &Traffic, victim: u8, fault: Fault) -> Duration {
    if let Fault::RollBack = fault {
        nodes.copy_folder(victim);
        traffic.flows().await;
        nodes.dispensable(victim).await;
    }
    let start = Instant::now();
    match fault {
        Fault::Kill | Fault::LoseFolder | Fault::RollBack => nodes.kill(victim).await,
        Fault::Terminate => nodes.terminate(victim).await,
        Fault::Pause => nodes.signal(victim, Signal::STOP),
        Fault::Isolate => nodes.cut(victim, |it, other| [Cut::Bytes(it, other), Cut::Bytes(other, it)]),
        Fault::Mute => nodes.cut(victim, |it, other| [Cut::Bytes(it, other)]),
        Fault::Deafen => nodes.cut(victim, |it, other| [Cut::Bytes(other, it)]),
        Fault::BlockCalls => nodes.cut(victim, |it, other| [Cut::Calls(it, other)]),
    }
    nodes.successor_of(victim).await;
    traffic.flows().await;
    let outage = start.elapsed();
    match fault {
        Fault::Kill | Fault::Terminate => nodes.start(victim),
        Fault::LoseFolder => {
            std::fs::remove_dir_all(nodes.folder(victim)).unwrap();
            nodes.start(victim);
        }
        Fault::RollBack => nodes.start_on_copy(victim),
        Fault::Pause => nodes.signal(victim, Signal::CONT),
        _ => nodes.heal(),
    }
    outage
}

#[tokio::test(flavor = "multi_thread")]
async fn promises_hold_through_every_fault_of_the_leader() {
    let mut nodes = Nodes::three().await;
    let traffic = Traffic::start(&nodes, &THREE).await;
    for fault in FAULTS {
        let leader = nodes.settled(&THREE).await;
        traffic.flows().await;
        strike(&mut nodes, &traffic, leader, fault).await;
    }
    nodes.settled(&THREE).await;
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
