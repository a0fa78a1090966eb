//! One node of a cluster: its parts, its start and its end.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, ensure};
use duemq_auth::Passwords;
use duemq_core::Config;
use duemq_engine::{Handle, Replica};
use duemq_store::{DiskFolder, StoreError};
use openraft::SnapshotPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::net::TcpListener;
use tokio::sync::{Mutex as Turn, mpsc, watch};
use tokio::task::JoinSet;

use crate::calls::Network;
use crate::identity::{self, Identity};
use crate::ids::{ClusterId, MemberId, Metrics, NodeId, Raft};
use crate::leadership::Prepare;
use crate::link::Secret;
use crate::log::Log;
use crate::machine::Machine;
use crate::passage::{Guest, Route};
use crate::peers::Peers;
use crate::survey::{Sighting, Survey};
use crate::time::{BrokerTime, Now};
use crate::{Locked, fail, snapshot};

const LAST_CHECKPOINT_TIME: Duration = Duration::from_secs(5);

pub struct Settings {
    pub node: NodeId,
    pub listen: SocketAddr,
    pub peers: Peers,
    pub secret: Secret,
    pub data_dir: PathBuf,
    /// A follower that hears no leader stands for election after one and a half to two times this.
    pub election_timeout: Duration,
}

/// What is there before Raft is.
pub(crate) struct Local {
    pub settings: Settings,
    pub member: MemberId,
    pub time: Mutex<BrokerTime>,
    cluster: OnceLock<ClusterId>,
    folder: Arc<DiskFolder>,
    replica: Replica,
    /// Also held while a note is written.
    pub identity: Turn<Identity>,
}

impl Local {
    /// How long an answer may take. A leader without a majority for this long, or a follower without a leader,
    /// closes its clients.
    pub fn patience(&self) -> Duration {
        2 * self.settings.election_timeout
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.cluster.get().copied()
    }

    /// Does nothing if the node is in a cluster already.
    pub async fn join(&self, cluster: ClusterId, founders: BTreeMap<MemberId, String>) {
        let mut identity = self.identity.lock().await;
        if identity.cluster.is_none() {
            (identity.cluster, identity.founders) = (Some(cluster), founders);
            self.write(|| identity.save(&*self.folder));
            self.cluster.get_or_init(|| cluster);
            tracing::info!("this is {} of cluster {cluster}", self.member);
        }
    }

    fn write(&self, note: impl FnMut() -> Result<(), StoreError>) {
        tokio::task::block_in_place(|| self.replica.patiently(note)).unwrap_or_else(|error| fail(&error));
    }

    pub async fn save_time(&self) {
        let _turn = self.identity.lock().await;
        let unsaved = self.time.locked().to_save(Now::read());
        if let Some(unsaved) = unsaved {
            self.write(|| unsaved.write(&*self.folder));
            self.time.locked().mark_saved(unsaved);
        }
    }
}

pub struct Node {
    pub(crate) local: Arc<Local>,
    pub(crate) raft: Raft,
    pub(crate) machine: Machine,
    pub(crate) log: Log,
    pub(crate) process: u64,
    /// It was in no cluster at its start, and had data.
    pub(crate) brings_data: bool,
    /// By address.
    pub(crate) sightings: Mutex<BTreeMap<String, Sighting>>,
    /// Whether this node's broker leads and is ready for clients.
    pub(crate) serving: watch::Sender<bool>,
    pub(crate) route: watch::Sender<Route>,
    pub(crate) guests: mpsc::Sender<Guest>,
    pub(crate) stopping: AtomicBool,
    pub(crate) followed: AtomicBool,
    pub(crate) receiving: Turn<()>,
    /// Held during a change of members or of the leader.
    pub(crate) changing: Turn<()>,
}

#[derive(Clone)]
pub struct Cluster(Arc<Node>);

impl Deref for Cluster {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

fn raft_config(election_timeout: Duration) -> anyhow::Result<Arc<openraft::Config>> {
    let timeout = election_timeout.as_millis() as u64;
    let config = openraft::Config {
        heartbeat_interval: timeout / 6,
        election_timeout_min: timeout / 2,
        election_timeout_max: timeout,
        // A node that was cut off does not unseat a working leader when it comes back.
        enable_pre_vote: Some(true),
        // A leader that can send but not receive falls silent, so that the others elect a new one.
        quorum_loss_probe_interval: Some(3 * timeout),
        enable_leader_restore: Some(false),
        backoff: Some("50ms ...200ms".into()),
        // Checkpoints and the size of the log decide these two.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..openraft::Config::default()
    };
    Ok(Arc::new(config.validate()?))
}

impl Cluster {
    /// Opens the folder, and takes no part in the cluster before [`Self::run`]. The receiver gets the clients that
    /// other nodes pass on.
    pub async fn open(
        settings: Settings,
        data: Arc<DiskFolder>,
        config: Config,
        passwords: Arc<Passwords>,
    ) -> anyhow::Result<(Self, mpsc::Receiver<Guest>)> {
        let node = settings.node;
        ensure!(settings.peers.0.contains_key(&node), "--peers does not list this node; add {node}=HOST:PORT to it");
        let folder = Arc::new(DiskFolder::lock(&settings.data_dir.join(identity::FOLDER))?);
        let identity = Identity::open(&*folder, node)?;
        snapshot::finish_install(&settings.data_dir)?;
        snapshot::tidy(&settings.data_dir)?;
        let (replica, is_member) = (Replica::start(data, config, passwords)?, identity.cluster.is_some());
        let brings_data = !is_member && !replica.handle.inspect(|broker| broker.is_new()).await?;
        let log = Log::open(folder.clone(), identity.salt, replica.clone())?;
        let machine = Machine::open(replica, log.clone(), settings.data_dir.clone(), is_member).await?;
        let local = Arc::new(Local {
            settings,
            member: identity.member,
            time: Mutex::new(BrokerTime::restore(&*folder, Now::read())?),
            cluster: identity.cluster.map_or_else(OnceLock::new, OnceLock::from),
            folder,
            replica: machine.replica.clone(),
            identity: Turn::new(identity),
        });
        let raft = Raft::build(
            local.member,
            raft_config(local.settings.election_timeout)?,
            Network(local.clone()),
            log.clone(),
            machine.clone(),
        );
        let (guests, arrivals) = mpsc::channel(64);
        let node = Node {
            raft: raft.await?,
            local,
            machine,
            log,
            process: getrandom::u64()?,
            brings_data,
            sightings: Mutex::default(),
            serving: watch::Sender::new(false),
            route: watch::Sender::new(Route::Nowhere),
            guests,
            stopping: AtomicBool::new(false),
            followed: AtomicBool::new(false),
            receiving: Turn::default(),
            changing: Turn::default(),
        };
        Ok((Self(Arc::new(node)), arrivals))
    }

    /// It stays valid whatever the role, but its operations work only while this node leads.
    pub fn handle(&self) -> &Handle {
        &self.machine.replica.handle
    }

    /// Whether another node has led this one since its start.
    pub fn has_followed(&self) -> bool {
        self.followed.load(Relaxed)
    }

    pub(crate) fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    /// Looks at the other nodes once, and takes part in the cluster unless that shows a reason not to. The future
    /// that it gives ends only with such a reason. `prepare` runs whenever this node takes the lead, before any
    /// client is let in.
    pub async fn run(&self, prepare: Prepare) -> anyhow::Result<impl Future<Output = anyhow::Error> + use<>> {
        let listen = self.local.settings.listen;
        let listener = TcpListener::bind(listen).await.with_context(|| {
            format!("cannot listen for other nodes on {listen} (choose another address with --cluster-listen)")
        })?;
        tokio::spawn(self.clone().listen(listener));
        let mut survey = Survey::new(self.clone());
        survey.at_start().await?;
        self.raft.run();
        let mut duties = JoinSet::new();
        duties.spawn(survey.run());
        duties.spawn(self.clone().lead(prepare));
        duties.spawn(self.clone().find_routes());
        duties.spawn(self.clone().tend_members());
        duties.spawn(self.clone().tend_log());
        Ok(async move {
            let ended = duties.join_next().await.expect("there are duties");
            let Err(error) = ended.unwrap_or_else(|panic| fail(&panic));
            error
        })
    }

    /// Hands the lead to another node if this one has it, and takes a last checkpoint.
    pub async fn stop(&self) {
        self.stopping.store(true, Relaxed);
        self.raft.runtime_config().elect(false);
        if *self.serving.borrow()
            && let Err(reason) = self.hand_over(None).await
        {
            tracing::info!("stopping without a handover: {reason}");
            self.dismiss_clients("shutdown").await;
        }
        let checkpoint = async {
            self.demote().await;
            self.handle().backup().await
        };
        // The log has everything, so this only shortens the next start.
        let _ = tokio::time::timeout(LAST_CHECKPOINT_TIME, checkpoint).await;
        let _ = self.raft.shutdown().await;
    }
}
