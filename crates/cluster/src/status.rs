//! The cluster as this node sees it.

use std::sync::Arc;

use duemq_management::{ClusterStatus, NodeRole, NodeStatus};
use openraft::LogIdOptionExt;
use tokio::sync::watch;

use crate::consensus::{Consensus, addresses};
use crate::founding::Founding;
use crate::ids::{LeaderLocation, MemberId};
use crate::probes::Probes;
use crate::rpc::Report;

pub(crate) struct StatusReader {
    pub consensus: Arc<Consensus>,
    pub probes: Arc<Probes>,
    pub founding: Founding,
    pub leader: watch::Receiver<LeaderLocation>,
}

impl StatusReader {
    pub fn status(&self) -> ClusterStatus {
        let (metrics, mut reports, own) = (self.consensus.metrics(), self.probes.reports(), self.probes.own_report());
        let members = addresses(&metrics);
        reports.extend(members.get(&own.member).map(|address| (address.clone(), own.clone())));
        let leader = metrics.current_leader.filter(|_| *self.leader.borrow() != LeaderLocation::Unknown);
        let lags = reports.values().find(|report| Some(report.member) == leader).map(|report| &report.lags);
        let describe = |(member, address): (&MemberId, &String)| {
            let report = reports.get(address).filter(|report| report.member == *member);
            let problem = match reports.get(address) {
                Some(own) if own.member == *member => own.problem.clone(),
                Some(other) if other.member.node() == member.node() => Some("has lost its data folder".into()),
                Some(other) => Some(format!("is not at {address}, where {} runs", other.member)),
                None => Some(self.probes.absence(address)),
            };
            let role = match metrics.membership_config.voter_ids().any(|voter| voter == *member) {
                _ if leader == Some(*member) => NodeRole::Leader,
                true => NodeRole::Follower,
                false => NodeRole::Learner,
            };
            let skew = self.probes.skew_micros(address).map(|micros| micros / 1000);
            NodeStatus {
                id: member.node(),
                address: address.clone(),
                role,
                problem,
                applied: report.map(|report| report.applied.map_or(0, |index| index + 1)),
                lag: lags.and_then(|lags| lags.get(member).copied()),
                clock_skew_ms: report.and(skew),
            }
        };
        let nodes: Vec<_> = members.iter().map(describe).collect();
        let leads_without_us = |report: &Report| {
            report.cluster == own.cluster && !report.lags.is_empty() && !report.members.contains_key(&own.member)
        };
        let problem = match leader {
            Some(_) => None,
            None if own.cluster.is_none() => Some(self.founding.obstacle().unwrap_or("the cluster is forming".into())),
            None if members.is_empty() => Some("this node is copying the cluster's data".into()),
            None if reports.values().any(leads_without_us) => Some("this node was removed from the cluster".into()),
            None => Some(match &own.problem {
                Some(stall) => format!("this node {stall}"),
                None => without_leader(&nodes, reports.values().all(|it| it.stored < it.committed.index())),
            }),
        };
        ClusterStatus {
            cluster: own.cluster.map(|cluster| cluster.to_string()),
            node: own.member.node(),
            leader: leader.map(MemberId::node),
            term: metrics.current_term,
            problem,
            nodes,
        }
    }
}

fn without_leader(nodes: &[NodeStatus], all_are_behind: bool) -> String {
    let voters = || nodes.iter().filter(|node| node.role != NodeRole::Learner);
    let absent: Vec<_> = voters().filter_map(|it| Some(format!("node {} {}", it.id, it.problem.as_ref()?))).collect();
    match absent.len() * 2 >= voters().count() {
        true => format!("the cluster has no majority: {}", absent.join("; ")),
        false if all_are_behind => "the nodes that run lack confirmed data; start the one that led last".into(),
        false => "the cluster is electing a leader".into(),
    }
}
