//! Strikes one of three nodes, and checks that the others serve and that their health checks tell the truth.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::time::sleep;

use crate::eventually;
use crate::nodes::{AMQP, Nodes, THREE};
use crate::relay::Cut;
use crate::tampering::{Defect, Tampering};
use crate::traffic::{Traffic, confirm_one};

const READY: &str = "ready-to-serve-clients";

#[derive(Clone, Copy, Debug, PartialEq)]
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
    /// It is taken out of the cluster, and added again empty.
    Remove,
    /// It is asked to move the lead, by a caller that hangs up.
    HandOver,
    Tamper(Defect),
}

/// Those that stop the process or cut the network.
pub const FAULTS: [Fault; 7] =
    [Fault::Kill, Fault::Pause, Fault::Isolate, Fault::Mute, Fault::Deafen, Fault::BlockCalls, Fault::Terminate];
pub const DEFECTS: [Fault; 4] = [
    Fault::Tamper(Defect::StalledDisk),
    Fault::Tamper(Defect::FullDisk),
    Fault::Tamper(Defect::SlowDisk),
    Fault::Tamper(Defect::StuckBroker),
];

impl Fault {
    /// Whether the victim stays a member of which the leader cannot know that it stores anything.
    fn stops_storing(self) -> bool {
        use Defect::{SlowDisk, StuckBroker};
        !matches!(self, Self::BlockCalls | Self::Remove | Self::HandOver | Self::Tamper(SlowDisk | StuckBroker))
    }
}

/// Returns once the others have served without the victim, and it is back. Gives the time until both of them confirmed
/// a publish and said that they would.
pub async fn strike(nodes: &mut Nodes, traffic: &Traffic, victim: u8, fault: Fault) -> Duration {
    let others = [victim % 3 + 1, (victim + 1) % 3 + 1];
    if fault == Fault::RollBack {
        nodes.copy_folder(victim);
        traffic.flows().await;
        nodes.dispensable(victim).await;
    }
    let start = Instant::now();
    let tampering = inflict(nodes, victim, fault).await;
    if !matches!(fault, Fault::HandOver | Fault::Tamper(Defect::SlowDisk)) {
        nodes.successor_of(victim).await;
    }
    tokio::join!(serves(nodes, others[0]), serves(nodes, others[1]));
    let outage = start.elapsed();
    if fault.stops_storing() {
        let checks =
            tokio::join!(nodes.health(others[0], "node-is-quorum-critical"), cannot_serve(nodes, victim, fault));
        assert_eq!(checks, (Some(503), true), "a health check missed {fault:?} of node {victim}");
    }
    traffic.flows().await;
    drop(tampering);
    mend(nodes, victim, fault).await;
    outage
}

async fn inflict(nodes: &mut Nodes, victim: u8, fault: Fault) -> Option<Tampering> {
    match fault {
        Fault::Kill | Fault::LoseFolder | Fault::RollBack => nodes.kill(victim).await,
        Fault::Terminate => nodes.terminate(victim).await,
        Fault::Pause => nodes.signal(victim, Signal::STOP),
        Fault::Isolate => nodes.cut(victim, |it, other| [Cut::Bytes(it, other), Cut::Bytes(other, it)]),
        Fault::Mute => nodes.cut(victim, |it, other| [Cut::Bytes(it, other)]),
        Fault::Deafen => nodes.cut(victim, |it, other| [Cut::Bytes(other, it)]),
        Fault::BlockCalls => nodes.cut(victim, |it, other| [Cut::Calls(it, other)]),
        Fault::Remove => {
            let (other, path) = (victim % 3 + 1, format!("/api/cluster/nodes/{victim}"));
            let is_removed = async || {
                nodes.http(other, "DELETE", &path, "").await?;
                (nodes.status(other).await?["nodes"].as_array()?.len() == 2).then_some(())
            };
            eventually("the node is removed", is_removed).await;
            nodes.kill(victim).await;
        }
        Fault::HandOver => {
            let _caller = nodes.send_http(victim, "POST", "/api/cluster/leader", "{}").await;
            sleep(Duration::from_millis(2)).await;
        }
        Fault::Tamper(defect) => return Some(Tampering::start(nodes.process(victim), defect).await),
    }
    None
}

async fn mend(nodes: &mut Nodes, victim: u8, fault: Fault) {
    match fault {
        Fault::Kill | Fault::Terminate => nodes.start(victim),
        Fault::LoseFolder | Fault::Remove => {
            fs::remove_dir_all(nodes.folder(victim)).unwrap();
            nodes.start(victim);
        }
        Fault::RollBack => nodes.start_on_copy(victim),
        Fault::Pause => nodes.signal(victim, Signal::CONT),
        _ => nodes.heal(),
    }
    nodes.settled(&THREE).await;
}

async fn serves(nodes: &Nodes, machine: u8) {
    eventually("a publish is confirmed", async || confirm_one(nodes.address(machine, AMQP)).await.ok()).await;
    eventually("the node is ready", async || nodes.health(machine, READY).await.filter(|code| *code == 200)).await;
}

/// Whether a victim that is cut off admits it.
async fn cannot_serve(nodes: &Nodes, victim: u8, fault: Fault) -> bool {
    // An answer is used again for a moment.
    sleep(Duration::from_millis(300)).await;
    !matches!(fault, Fault::Isolate | Fault::Mute | Fault::Deafen) || nodes.health(victim, READY).await == Some(503)
}
