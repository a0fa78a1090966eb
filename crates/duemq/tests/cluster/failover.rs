//! Nodes die, stall and are cut off under checked traffic.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::time::sleep;

use crate::eventually;
use crate::nodes::{AMQP, Nodes, THREE};
use crate::relay::Cut;
use crate::traffic::{Traffic, connect};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    Isolate,
    /// It receives, but nothing that it sends arrives.
    Mute,
    Deafen,
    /// It can be called, but cannot call.
    BlockCalls,
    Terminate,
}

const FAULTS: [Fault; 7] =
    [Fault::Kill, Fault::Pause, Fault::Isolate, Fault::Mute, Fault::Deafen, Fault::BlockCalls, Fault::Terminate];

/// Returns once the others have served without the victim, and it is back. Gives the time without confirms.
async fn strike(nodes: &mut Nodes, traffic: &Traffic, victim: u8, fault: Fault) -> Duration {
    let start = Instant::now();
    match fault {
        Fault::Kill => nodes.kill(victim).await,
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

/// `FAILOVERS` says how many. With the path of libfaketime in `FAKETIME_LIBRARY`, the system clock of one node is
/// 5 s ahead and that of another 3 s behind.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes about ten minutes"]
async fn promises_hold_through_hundreds_of_failovers() {
    let mut nodes = Nodes::new().await;
    nodes.election_timeout_ms = 600;
    if let Ok(library) = std::env::var("FAKETIME_LIBRARY") {
        for (node, offset) in [(3, "+5"), (2, "-3")] {
            let variables = [("LD_PRELOAD", &*library), ("FAKETIME", offset), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
            nodes.environment.extend(variables.map(|(name, value)| (node, name, value.into())));
        }
    }
    THREE.into_iter().for_each(|node| nodes.start(node));
    let traffic = Traffic::start(&nodes, &THREE).await;
    for round in 0..std::env::var("FAILOVERS").map_or(200, |count| count.parse().unwrap()) {
        let fault = if round % 3 == 0 { Fault::Kill } else { FAULTS[round % FAULTS.len()] };
        let leader = nodes.settled(&THREE).await;
        sleep(Duration::from_millis(round as u64 * 137 % 500)).await;
        println!("{round}: {fault:?} of leader {leader}: {:?}", strike(&mut nodes, &traffic, leader, fault).await);
        if round % 5 == 0 {
            let follower = nodes.settled(&THREE).await % 3 + 1;
            strike(&mut nodes, &traffic, follower, FAULTS[round % FAULTS.len()]).await;
        }
    }
    nodes.settled(&THREE).await;
    println!("{}", nodes.status(1).await.unwrap());
    traffic.check().await;
}
