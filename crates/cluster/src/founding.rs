//! How a cluster begins, and which nodes have to stay out of one.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use openraft::BasicNode;

use crate::ids::{ClusterId, MemberId};
use crate::node::Cluster;
use crate::protocol::Report;

impl Cluster {
    pub(crate) fn check_id_is_free(&self) -> anyhow::Result<()> {
        let is_twin = |(_, report): &(String, Report)| {
            report.member.node() == self.local.member.node() && report.process != self.process
        };
        match self.reports().into_iter().find(is_twin) {
            Some((address, twin)) => {
                bail!("{} runs at {address} already; give each node its own --node-id", twin.member)
            }
            None => Ok(()),
        }
    }

    /// Two sets of data cannot become one, and neither may be overwritten by the other.
    pub(crate) fn check_folder(&self) -> anyhow::Result<()> {
        let (reports, own) = (self.reports(), self.local.cluster());
        let mut others = reports.values().filter(|report| report.process != self.process);
        if let Some(own) = own {
            let foreign: Vec<_> = others.filter_map(|report| report.cluster).filter(|it| *it != own).collect();
            ensure!(
                foreign.len() * 2 <= self.local.settings.peers.0.len(),
                "the data folder is from another cluster: it belongs to {own}, and most of the peers to {}; \
                 correct --data-dir or --peers, or start with an empty folder",
                foreign[0]
            );
        } else if self.brings_data
            && let Some(other) = others.find(|report| report.cluster.is_some() || report.brings_data)
        {
            bail!(
                "the data folder has a single node's data, and {} has data too; join with an empty folder",
                other.member
            );
        }
        Ok(())
    }

    /// The reports of all peers, if they are ready to found a cluster. Otherwise what is in the way.
    pub(crate) fn founders(&self) -> Result<BTreeMap<MemberId, (String, bool)>, String> {
        let (reports, own) = (self.reports(), self.report());
        if let Some(member) = reports.values().find(|report| report.cluster.is_some()) {
            return Err(format!(
                "this node waits for the leader of {}'s cluster to add it; if it is new there, run `duemq ctl add_node`",
                member.member
            ));
        }
        let founder = |(node, address): (&_, &String)| {
            let report = if *node == own.member.node() { Some(&own) } else { reports.get(address) };
            let Some(report) = report else {
                return Err(format!("a new cluster needs all its nodes, and node {node} {}", self.absence(address)));
            };
            if report.member.node() != *node || report.peers != own.peers {
                return Err(format!("{} at {address} was given other --peers; give all the same", report.member));
            }
            Ok((report.member, (address.clone(), report.brings_data)))
        };
        self.local.settings.peers.0.iter().map(founder).collect()
    }

    /// The node with data founds the cluster alone, and the others copy it. Without any, the lowest id founds it
    /// with all as voters.
    pub(crate) async fn found(&self) -> anyhow::Result<()> {
        let me = self.local.member;
        if self.local.cluster().is_none()
            && let Ok(mut founders) = self.founders()
        {
            if founders.values().any(|(_, brings_data)| *brings_data) {
                founders.retain(|_, (_, brings_data)| *brings_data);
            }
            if founders.keys().next() == Some(&me) {
                let founders = founders.into_iter().map(|(member, (address, _))| (member, address)).collect();
                self.local.join(ClusterId(getrandom::u64()?), founders).await;
            }
        }
        let founders = self.local.identity.lock().await.founders.clone();
        if !founders.is_empty() && self.raft.is_initialized().await == Ok(false) {
            let members = founders.into_iter().map(|(member, address)| (member, BasicNode::new(address)));
            self.raft.initialize(members.collect::<BTreeMap<_, _>>()).await?;
        }
        Ok(())
    }
}
