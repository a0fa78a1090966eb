//! Every node asks every other for its report, a few times a second.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use openraft::LogIdOptionExt;
use tokio::time::timeout;

use crate::Locked;
use crate::commit_mark::CommitMark;
use crate::consensus::{Consensus, addresses};
use crate::ids::MemberId;
use crate::local::LocalNode;
use crate::rpc::{Dialer, Report, Request, RpcClient};
use crate::stalls::Stalls;
use crate::time::{self, Now};

pub(crate) const PROBE_INTERVAL: Duration = Duration::from_millis(400);
const LOGGED_SKEW_MICROS: u64 = 500_000;

/// What is known of the node at an address.
#[derive(Default)]
struct PeerState {
    last: Option<LastReport>,
    /// Why the latest request failed.
    failure: Option<String>,
    /// How far its system clock is ahead of this node's.
    skew_micros: i64,
    /// Its system clock minus this node's steady clock.
    offset_micros: i64,
}

struct LastReport {
    report: Report,
    at: Instant,
}

impl PeerState {
    fn current(&self) -> Option<&Report> {
        self.last.as_ref().filter(|_| self.failure.is_none()).map(|last| &last.report)
    }
}

/// Probes other nodes, and keeps the outcomes.
pub(crate) struct Probes {
    local: Arc<LocalNode>,
    consensus: Arc<Consensus>,
    dialer: Dialer,
    stalls: Arc<Stalls>,
    mark: Arc<CommitMark>,
    /// By address.
    peers: Mutex<BTreeMap<String, PeerState>>,
    /// By address. Held during a round.
    clients: tokio::sync::Mutex<BTreeMap<String, RpcClient>>,
}

impl Probes {
    pub fn new(
        local: Arc<LocalNode>,
        consensus: Arc<Consensus>,
        dialer: Dialer,
        stalls: Arc<Stalls>,
        mark: Arc<CommitMark>,
    ) -> Self {
        Self { local, consensus, dialer, stalls, mark, peers: Mutex::default(), clients: Default::default() }
    }

    /// What this node answers to a probe.
    pub fn own_report(&self) -> Report {
        let (metrics, cluster) = (self.consensus.metrics(), self.local.cluster());
        let committed = metrics.local_committed.next_index();
        let matched = metrics.replication.iter().flatten();
        Report {
            member: self.local.member,
            cluster,
            process: self.local.process,
            brings_data: self.local.brings_data && cluster.is_none(),
            peers: self.local.peers.0.keys().copied().collect(),
            members: addresses(&metrics),
            applied: metrics.last_applied.index(),
            stored: metrics.last_log_index,
            committed: self.mark.raise(metrics.local_committed),
            problem: self.stalls.problem(Instant::now()).map(String::from),
            lags: matched.map(|(member, matched)| (*member, committed.saturating_sub(matched.next_index()))).collect(),
            system_micros: Now::read().system,
        }
    }

    /// The reports of the nodes that answer, by address.
    pub fn reports(&self) -> BTreeMap<String, Report> {
        let peers = self.peers.locked();
        peers.iter().filter_map(|(address, it)| Some((address.clone(), it.current()?.clone()))).collect()
    }

    pub fn is_answering(&self, member: MemberId) -> bool {
        self.report_of(member).is_some()
    }

    /// Whether it answers, and has not stalled.
    pub fn is_sound(&self, member: MemberId) -> bool {
        self.report_of(member).is_some_and(|report| report.problem.is_none())
    }

    fn report_of(&self, member: MemberId) -> Option<Report> {
        if member == self.local.member {
            return Some(self.own_report());
        }
        self.peers.locked().values().filter_map(PeerState::current).find(|report| report.member == member).cloned()
    }

    pub fn has_answered_within(&self, member: MemberId, time: Duration) -> bool {
        let peers = self.peers.locked();
        peers.values().flat_map(|it| &it.last).any(|last| last.report.member == member && last.at.elapsed() < time)
    }

    /// Ends a sentence about a node that does not answer.
    pub fn absence(&self, address: &str) -> String {
        let failure = self.peers.locked().get(address).and_then(|peer| peer.failure.clone());
        format!("at {address} cannot be reached: {}", failure.as_deref().unwrap_or("it was not asked yet"))
    }

    /// How far the system clock at an address is ahead of this node's.
    pub fn skew_micros(&self, address: &str) -> Option<i64> {
        self.peers.locked().get(address).map(|peer| peer.skew_micros)
    }

    /// See [`time::middle_clock`]. A node that has died still counts with its last clock, or a failover would move
    /// the dates.
    pub fn middle_clock(&self) -> i64 {
        let is_other = |it: &&PeerState| it.last.as_ref().is_some_and(|last| last.report.process != self.local.process);
        time::middle_clock(self.peers.locked().values().filter(is_other).map(|peer| peer.offset_micros), Now::read())
    }

    /// A second round asks the addresses that the first one has heard of.
    pub async fn first_rounds(&self) {
        self.round().await;
        let targets = self.targets();
        if !targets.iter().eq(self.clients.lock().await.keys()) {
            self.round().await;
        }
        self.mark.note_asked();
    }

    /// Probes all nodes at once.
    pub async fn round(&self) {
        let (mut clients, targets) = (self.clients.lock().await, self.targets());
        clients.retain(|address, _| targets.contains(address));
        self.peers.locked().retain(|address, _| targets.contains(address));
        for address in targets {
            clients.entry(address).or_insert_with_key(|address| self.dialer.client(address));
        }
        let reports = self.reports();
        let is_own = |address: &String| reports.get(address).is_some_and(|it| it.process == self.local.process);
        let others = clients.iter_mut().filter(|(address, _)| !is_own(address));
        join_all(others.map(|(address, client)| self.probe_with(address, client))).await;
    }

    /// The members, the nodes of `--peers` that are none, and wherever the others believe this node to be.
    fn targets(&self) -> BTreeSet<String> {
        let (local, members) = (&self.local, addresses(&self.consensus.metrics()));
        let is_member = |node| members.keys().any(|member| member.node() == node);
        let peers = local.peers.0.iter().filter(|(node, _)| !is_member(**node)).map(|(_, it)| it.clone());
        let believed = self.reports().into_values().flat_map(|report| report.members);
        let own = believed.filter(|(member, _)| member.node() == local.member.node()).map(|(_, address)| address);
        peers.chain(own).chain(members.values().cloned()).collect()
    }

    /// Asks for a report over a new link, and notes the outcome.
    pub async fn probe(&self, address: &str) -> Result<Report, String> {
        self.probe_with(address, &mut self.dialer.client(address)).await
    }

    async fn probe_with(&self, address: &str, client: &mut RpcClient) -> Result<Report, String> {
        let ask = async {
            client.connect().await?;
            let sent = Now::read();
            io::Result::Ok((sent, client.ask::<Report>(&Request::Probe, self.dialer.timeout).await?, Now::read()))
        };
        let outcome = timeout(self.dialer.timeout, ask).await.unwrap_or_else(|late| Err(late.into()));
        let mut peers = self.peers.locked();
        let peer = peers.entry(address.into()).or_default();
        let (sent, report, received) = match outcome {
            Ok(answered) => answered,
            Err(error) => {
                let failure = match error.kind() {
                    io::ErrorKind::TimedOut => "it does not answer".into(),
                    io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => "the connection broke".into(),
                    _ => error.to_string(),
                };
                if peer.failure.replace(failure.clone()).as_ref() != Some(&failure) {
                    tracing::warn!("cannot reach the node at {address}: {failure}");
                }
                return Err(failure);
            }
        };
        if peer.failure.take().is_some() {
            tracing::info!("{} answers at {address}", report.member);
        }
        if report.cluster == self.local.cluster() {
            self.mark.raise(report.committed);
        }
        let skew = time::skew(peer.skew_micros, sent, report.system_micros, received);
        if skew.unsigned_abs() >= LOGGED_SKEW_MICROS && peer.skew_micros.unsigned_abs() < LOGGED_SKEW_MICROS {
            tracing::warn!("the clock of {} differs from this one by {} ms; check NTP", report.member, skew / 1000);
        }
        peer.offset_micros = received.system + skew - received.steady;
        peer.skew_micros = skew;
        peer.last = Some(LastReport { report: report.clone(), at: Instant::now() });
        Ok(report)
    }
}
