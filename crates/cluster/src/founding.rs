//! How a cluster begins, and which nodes have to stay out of one.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{bail, ensure};
use openraft::BasicNode;

use crate::consensus::Consensus;
use crate::ids::{ClusterId, MemberId};
use crate::local::LocalNode;
use crate::probes::Probes;
use crate::rpc::Report;

pub(crate) struct Founding {
    pub local: Arc<LocalNode>,
    pub consensus: Arc<Consensus>,
    pub probes: Arc<Probes>,
}

struct Founder {
    address: String,
    brings_data: bool,
}

impl Founding {
    /// Fails if the probes show a reason for this node not to start.
    pub fn check_start(&self) -> anyhow::Result<()> {
        self.check_id_is_free()?;
        self.check_folder()
    }

    /// Founds the cluster if the probes show that it is time, or fails if they show that this node does not belong.
    pub async fn advance(&self) -> anyhow::Result<()> {
        if self.local.cluster().is_none() {
            self.check_id_is_free()?;
        }
        self.check_folder()?;
        self.found().await
    }

    /// What keeps a node that is in no cluster from founding one.
    pub fn obstacle(&self) -> Option<String> {
        self.founders().err()
    }

    fn check_id_is_free(&self) -> anyhow::Result<()> {
        let is_twin = |(_, report): &(String, Report)| {
            report.member.node() == self.local.member.node() && report.process != self.local.process
        };
        match self.probes.reports().into_iter().find(is_twin) {
            Some((address, twin)) => {
                bail!("{} runs at {address} already; give each node its own --node-id", twin.member)
            }
            None => Ok(()),
        }
    }

    /// Two sets of data cannot become one, and neither may be overwritten by the other.
    fn check_folder(&self) -> anyhow::Result<()> {
        let (reports, own) = (self.probes.reports(), self.local.cluster());
        let mut others = reports.values().filter(|report| report.process != self.local.process);
        if let Some(own) = own {
            let foreign: Vec<_> = others.filter_map(|report| report.cluster).filter(|it| *it != own).collect();
            ensure!(
                foreign.len() * 2 <= self.local.peers.0.len(),
                "the data folder is from another cluster: it belongs to {own}, and most of the peers to {}; \
                 correct --data-dir or --peers, or start with an empty folder",
                foreign[0]
            );
        } else if self.local.brings_data
            && let Some(other) = others.find(|report| report.cluster.is_some() || report.brings_data)
        {
            bail!(
                "the data folder has a single node's data, and {} has data too; join with an empty folder",
                other.member
            );
        }
        Ok(())
    }

    /// All peers, if they are ready to found a cluster. Otherwise what is in the way.
    fn founders(&self) -> Result<BTreeMap<MemberId, Founder>, String> {
        let (reports, own) = (self.probes.reports(), self.probes.own_report());
        if let Some(member) = reports.values().find(|report| report.cluster.is_some()) {
            return Err(format!(
                "this node waits for the leader of {}'s cluster to add it; if it is new there, run `duemq ctl add_node`",
                member.member
            ));
        }
        let founder = |(node, address): (&_, &String)| {
            let report = if *node == own.member.node() { Some(&own) } else { reports.get(address) };
            let Some(report) = report else {
                return Err(format!(
                    "a new cluster needs all its nodes, and node {node} {}",
                    self.probes.absence(address)
                ));
            };
            if report.member.node() != *node || report.peers != own.peers {
                return Err(format!("{} at {address} was given other --peers; give all the same", report.member));
            }
            Ok((report.member, Founder { address: address.clone(), brings_data: report.brings_data }))
        };
        self.local.peers.0.iter().map(founder).collect()
    }

    /// The node with data founds the cluster alone, and the others copy it. Without any, the lowest id founds it
    /// with all as voters.
    async fn found(&self) -> anyhow::Result<()> {
        let me = self.local.member;
        if self.local.cluster().is_none()
            && let Ok(mut founders) = self.founders()
        {
            if founders.values().any(|founder| founder.brings_data) {
                founders.retain(|_, founder| founder.brings_data);
            }
            if founders.keys().next() == Some(&me) {
                let founders = founders.into_iter().map(|(member, founder)| (member, founder.address)).collect();
                self.local.join(ClusterId(getrandom::u64()?), founders).await;
            }
        }
        let founders = self.local.founders().await;
        if !founders.is_empty() && self.consensus.raft.is_initialized().await == Ok(false) {
            let members = founders.into_iter().map(|(member, address)| (member, BasicNode::new(address)));
            self.consensus.raft.initialize(members.collect::<BTreeMap<_, _>>()).await?;
        }
        Ok(())
    }
}
