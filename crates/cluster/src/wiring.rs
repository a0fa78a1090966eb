//! Opens the parts that all others are built on, and gives each of those what it needs.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::ensure;
use duemq_auth::Logins;
use duemq_broker::IsNew;
use duemq_core::Config;
use duemq_engine::Replica;
use duemq_store::DiskFolder;
use tokio::sync::{mpsc, watch};

use crate::barriers::{BarrierWriter, Barriers};
use crate::clock::Clock;
use crate::commit_mark::CommitMark;
use crate::consensus::{Consensus, raft_config};
use crate::forwarding::{ForwardedConnection, Forwarder, ForwardingAcceptor};
use crate::founding::Founding;
use crate::handover::Handover;
use crate::identity::{self, Identity};
use crate::ids::{LeaderLocation, Raft};
use crate::leader_tracker::LeaderTracker;
use crate::leadership::Leadership;
use crate::local::LocalNode;
use crate::log::Log;
use crate::machine::Machine;
use crate::membership::{ChangeLock, Membership};
use crate::note::NoteWriter;
use crate::probes::{PROBE_INTERVAL, Probes};
use crate::retention::LogRetention;
use crate::rpc::{Dialer, Network};
use crate::server::RpcServer;
use crate::settings::Settings;
use crate::snapshot::{self, SnapshotReceiver};
use crate::stalls::Stalls;
use crate::status::StatusReader;
use crate::watchdog::Watchdog;

#[derive(Clone)]
pub(crate) struct Wiring {
    pub local: Arc<LocalNode>,
    clock: Arc<Clock>,
    log: Log,
    stalls: Arc<Stalls>,
    mark: Arc<CommitMark>,
    pub machine: Machine,
    dialer: Dialer,
    pub consensus: Arc<Consensus>,
    pub probes: Arc<Probes>,
}

impl Wiring {
    pub async fn open(
        settings: &Settings,
        data: Arc<DiskFolder>,
        config: Config,
        logins: Arc<Logins>,
    ) -> anyhow::Result<Self> {
        let node = settings.node;
        ensure!(settings.peers.0.contains_key(&node), "--peers does not list this node; add {node}=HOST:PORT to it");
        let folder = Arc::new(DiskFolder::lock(&settings.data_dir.join(identity::FOLDER))?);
        let identity = Identity::open(&*folder, node)?;
        snapshot::finish_install(&*settings.data_dir)?;
        snapshot::tidy(&*settings.data_dir)?;
        let (replica, is_member) = (Replica::start(data, config, logins)?, identity.cluster.is_some());
        let (stalls, mark) = (Arc::new(Stalls::new(settings.stall_limit())), Arc::<CommitMark>::default());
        let log = Log::open(folder.clone(), identity.salt, replica.clone(), stalls.clone())?;
        let notes = NoteWriter { folder, replica: replica.clone(), stalls: stalls.clone() };
        let brings_data = !is_member && !replica.handle.query(IsNew).await?;
        let machine = Machine::open(replica, log.clone(), settings.data_dir.clone(), is_member).await?;
        let clock = Arc::new(Clock::restore(notes.clone())?);
        let local = Arc::new(LocalNode::new(identity, brings_data, settings.peers.clone(), notes)?);

        let dialer =
            Dialer { secret: settings.secret.clone(), from: settings.listen.ip(), timeout: settings.answer_timeout() };
        let network = Network {
            local: local.clone(),
            clock: clock.clone(),
            dialer: dialer.clone(),
            stalls: stalls.clone(),
            mark: mark.clone(),
        };
        let config = raft_config(settings.election_timeout)?;
        let raft = Raft::build(local.member, config, network, log.clone(), machine.clone()).await?;
        let consensus = Arc::new(Consensus::new(raft));
        let probes =
            Arc::new(Probes::new(local.clone(), consensus.clone(), dialer.clone(), stalls.clone(), mark.clone()));
        Ok(Self { local, clock, log, stalls, mark, machine, dialer, consensus, probes })
    }

    pub fn leadership(&self) -> Leadership {
        let Self { local, consensus, machine, log, stalls, clock, dialer, .. } = self.clone();
        let serving = watch::Sender::new(false);
        Leadership { member: local.member, consensus, machine, log, stalls, clock, serving, timeout: dialer.timeout }
    }

    pub fn founding(&self) -> Founding {
        let Self { local, consensus, probes, .. } = self.clone();
        Founding { local, consensus, probes }
    }

    pub fn membership(&self, changes: Arc<ChangeLock>) -> Membership {
        let Self { local, consensus, machine, probes, .. } = self.clone();
        Membership { local, consensus, machine, probes, changes }
    }

    pub fn handover(&self, leadership: Arc<Leadership>, changes: Arc<ChangeLock>) -> Handover {
        let Self { local, consensus, probes, dialer, .. } = self.clone();
        Handover { member: local.member, consensus, leadership, probes, changes, timeout: 2 * dialer.timeout }
    }

    pub fn retention(&self) -> LogRetention {
        let Self { consensus, machine, log, probes, .. } = self.clone();
        LogRetention { consensus, machine, log, probes }
    }

    pub fn watchdog(&self) -> Watchdog {
        let Self { local, consensus, machine, probes, stalls, .. } = self.clone();
        Watchdog { member: local.member, consensus, machine, probes, stalls }
    }

    fn barrier_writer(&self, serving: watch::Receiver<bool>) -> BarrierWriter {
        BarrierWriter {
            consensus: self.consensus.clone(),
            broker: self.machine.handle().clone(),
            serving,
            timeout: self.dialer.timeout,
        }
    }

    pub fn barriers(&self, serving: watch::Receiver<bool>, leader: watch::Receiver<LeaderLocation>) -> Barriers {
        let Self { local, dialer, .. } = self.clone();
        Barriers { writer: self.barrier_writer(serving), dialer, local, leader, last_check: Default::default() }
    }

    pub fn tracker(&self, serving: watch::Receiver<bool>) -> LeaderTracker {
        let Self { local, consensus, probes, dialer, .. } = self.clone();
        let (location, leader) = watch::channel(LeaderLocation::Unknown);
        let status = Arc::new(StatusReader { consensus: consensus.clone(), probes, founding: self.founding(), leader });
        LeaderTracker { member: local.member, consensus, status, serving, location, timeout: dialer.timeout }
    }

    pub fn forwarder(&self, leader: watch::Receiver<LeaderLocation>) -> Forwarder {
        let Self { local, consensus, probes, dialer, .. } = self.clone();
        Forwarder { local, consensus, probes, dialer, leader }
    }

    pub fn server(
        &self,
        settings: Settings,
        serving: watch::Receiver<bool>,
        accepted: mpsc::Sender<ForwardedConnection>,
    ) -> RpcServer {
        let Self { local, clock, consensus, probes, dialer, mark, stalls, .. } = self.clone();
        RpcServer {
            secret: settings.secret,
            barriers: self.barrier_writer(serving.clone()),
            forwarded: ForwardingAcceptor {
                local: local.clone(),
                probes: probes.clone(),
                serving,
                accepted,
                timeout: dialer.timeout,
            },
            snapshots: SnapshotReceiver::new(settings.data_dir),
            has_followed: AtomicBool::new(false),
            local,
            clock,
            consensus,
            probes,
            mark,
            stalls,
        }
    }

    /// It has a task of its own, since it waits as long as the disk does.
    pub async fn keep_saving_clock(self) -> anyhow::Result<Infallible> {
        loop {
            self.clock.save().await;
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }

    /// Probes the other nodes, and passes on what each round shows.
    pub async fn keep_probing(self) -> anyhow::Result<Infallible> {
        let founding = self.founding();
        loop {
            founding.advance().await?;
            tokio::time::sleep(PROBE_INTERVAL).await;
            self.probes.round().await;
            self.machine.limit_dates(self.probes.middle_clock());
        }
    }
}
