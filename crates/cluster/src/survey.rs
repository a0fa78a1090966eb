//! Every node asks every other for its report, a few times a second.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use openraft::LogIdOptionExt;
use tokio::time::timeout;

use crate::Locked;
use crate::calls::Line;
use crate::ids::{MemberId, Metrics};
use crate::node::Cluster;
use crate::protocol::{Report, Request};
use crate::time::{self, Now};

pub(crate) const INTERVAL: Duration = Duration::from_millis(400);
const LOGGED_SKEW_MICROS: u64 = 500_000;

/// What is known of the node at an address.
#[derive(Clone, Default)]
pub(crate) struct Sighting {
    pub last: Option<(Report, Instant)>,
    /// Why the latest request failed.
    pub failure: Option<String>,
    /// How far its system clock is ahead of this node's.
    pub skew_micros: i64,
    /// Its system clock minus this node's steady clock.
    lead_micros: i64,
}

impl Sighting {
    pub fn current(&self) -> Option<&Report> {
        self.last.as_ref().filter(|_| self.failure.is_none()).map(|(report, _)| report)
    }
}

pub(crate) fn addresses(metrics: &Metrics) -> BTreeMap<MemberId, String> {
    metrics.membership_config.nodes().map(|(member, node)| (*member, node.addr.clone())).collect()
}

impl Cluster {
    pub(crate) fn report(&self) -> Report {
        let (metrics, cluster) = (self.metrics(), self.local.cluster());
        let committed = metrics.local_committed.next_index();
        let matched = metrics.replication.iter().flatten();
        Report {
            member: self.local.member,
            cluster,
            process: self.process,
            brings_data: self.brings_data && cluster.is_none(),
            peers: self.local.settings.peers.0.keys().copied().collect(),
            members: addresses(&metrics),
            applied: metrics.last_applied.index(),
            lags: matched.map(|(member, matched)| (*member, committed.saturating_sub(matched.next_index()))).collect(),
            system_micros: Now::read().system,
        }
    }

    /// The reports of the nodes that answer, by address.
    pub(crate) fn reports(&self) -> BTreeMap<String, Report> {
        let sightings = self.sightings.locked();
        sightings.iter().filter_map(|(address, it)| Some((address.clone(), it.current()?.clone()))).collect()
    }

    pub(crate) fn is_answering(&self, member: MemberId) -> bool {
        let is_it = |sighting: &Sighting| sighting.current().is_some_and(|report| report.member == member);
        member == self.local.member || self.sightings.locked().values().any(is_it)
    }

    pub(crate) fn has_answered_within(&self, member: MemberId, time: Duration) -> bool {
        let sightings = self.sightings.locked();
        sightings.values().flat_map(|it| &it.last).any(|(report, at)| report.member == member && at.elapsed() < time)
    }

    /// Asks for a report, and notes the outcome.
    pub(crate) async fn look_at(&self, address: &str, line: &mut Line) -> Result<Report, String> {
        let ask = async {
            line.connect().await?;
            let sent = Now::read();
            io::Result::Ok((sent, line.ask::<Report>(&Request::Hello, self.local.patience()).await?, Now::read()))
        };
        let outcome = timeout(self.local.patience(), ask).await.unwrap_or_else(|late| Err(late.into()));
        let mut sightings = self.sightings.locked();
        let sighting = sightings.entry(address.into()).or_default();
        let (sent, report, received) = match outcome {
            Ok(answered) => answered,
            Err(error) => {
                let failure = match error.kind() {
                    io::ErrorKind::TimedOut => "it does not answer".into(),
                    io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => "the connection broke".into(),
                    _ => error.to_string(),
                };
                if sighting.failure.replace(failure.clone()).as_ref() != Some(&failure) {
                    tracing::warn!("cannot reach the node at {address}: {failure}");
                }
                return Err(failure);
            }
        };
        if sighting.failure.take().is_some() {
            tracing::info!("{} answers at {address}", report.member);
        }
        let skew = time::skew(sighting.skew_micros, sent, report.system_micros, received);
        if skew.unsigned_abs() >= LOGGED_SKEW_MICROS && sighting.skew_micros.unsigned_abs() < LOGGED_SKEW_MICROS {
            tracing::warn!("the clock of {} differs from this one by {} ms; check NTP", report.member, skew / 1000);
        }
        sighting.lead_micros = received.system + skew - received.steady;
        (sighting.skew_micros, sighting.last) = (skew, Some((report.clone(), Instant::now())));
        Ok(report)
    }
}

pub(crate) struct Survey {
    cluster: Cluster,
    lines: BTreeMap<String, Line>,
}

impl Survey {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, lines: BTreeMap::new() }
    }

    /// The second round asks the addresses that the first one has heard of.
    pub async fn at_start(&mut self) -> anyhow::Result<()> {
        self.round().await;
        if !self.targets().iter().eq(self.lines.keys()) {
            self.round().await;
        }
        self.cluster.check_id_is_free()?;
        self.cluster.check_folder()
    }

    pub async fn run(mut self) -> anyhow::Result<Infallible> {
        loop {
            if self.cluster.local.cluster().is_none() {
                self.cluster.check_id_is_free()?;
            }
            self.cluster.check_folder()?;
            self.cluster.found().await?;
            self.cluster.local.save_time().await;
            tokio::time::sleep(INTERVAL).await;
            self.round().await;
        }
    }

    /// The members, the nodes of `--peers` that are none, and wherever the others believe this node to be.
    fn targets(&self) -> BTreeSet<String> {
        let (local, members) = (&self.cluster.local, addresses(&self.cluster.metrics()));
        let is_member = |node| members.keys().any(|member| member.node() == node);
        let peers = local.settings.peers.0.iter().filter(|(node, _)| !is_member(**node)).map(|(_, it)| it.clone());
        let believed = self.cluster.reports().into_values().flat_map(|report| report.members);
        let own = believed.filter(|(member, _)| member.node() == local.member.node()).map(|(_, address)| address);
        peers.chain(own).chain(members.values().cloned()).collect()
    }

    async fn round(&mut self) {
        let (cluster, targets) = (&self.cluster, self.targets());
        self.lines.retain(|address, _| targets.contains(address));
        cluster.sightings.locked().retain(|address, _| targets.contains(address));
        for address in targets {
            self.lines.entry(address.clone()).or_insert_with(|| Line::new(cluster.local.clone(), address));
        }
        let reports = cluster.reports();
        let is_own = |address: &String| reports.get(address).is_some_and(|it| it.process == cluster.process);
        join_all(
            self.lines
                .iter_mut()
                .filter(|(address, _)| !is_own(address))
                .map(|(address, line)| cluster.look_at(address, line)),
        )
        .await;
        // A node that has died still counts with its last clock, or a failover would move the dates.
        let sightings = cluster.sightings.locked();
        let is_other = |it: &&Sighting| it.last.as_ref().is_some_and(|(report, _)| report.process != cluster.process);
        let others = sightings.values().filter(is_other).map(|sighting| sighting.lead_micros);
        cluster.machine.replica.limit_dates(time::middle_clock(others, Now::read()));
    }
}
