//! One node of a cluster: its start, its end, and what the rest of the program may ask of it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, anyhow};
use duemq_auth::Logins;
use duemq_core::Config;
use duemq_engine::Handle;
use duemq_management::ClusterStatus;
use duemq_store::{Backup, DiskFolder};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::barriers::Barriers;
use crate::fail;
use crate::forwarding::{ForwardedConnection, Forwarder, LeaderConnection};
use crate::handover::Handover;
use crate::ids::NodeId;
use crate::leader_tracker::LeaderTracker;
use crate::leadership::{Leadership, Prepare};
use crate::membership::{ChangeLock, Membership};
use crate::rpc::ForwardedClient;
use crate::server::RpcServer;
use crate::settings::Settings;
use crate::status::StatusReader;
use crate::wiring::Wiring;

const LAST_CHECKPOINT_TIME: Duration = Duration::from_secs(5);
/// How long a backup waits for this node to catch up.
const CATCH_UP_TIME: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Cluster {
    listen: SocketAddr,
    wiring: Arc<Wiring>,
    leadership: Arc<Leadership>,
    membership: Arc<Membership>,
    handover: Arc<Handover>,
    barriers: Arc<Barriers>,
    status: Arc<StatusReader>,
    tracker: Arc<LeaderTracker>,
    forwarder: Arc<Forwarder>,
    server: Arc<RpcServer>,
}

impl Cluster {
    /// Opens the folder, and takes no part in the cluster before [`Self::run`]. The receiver gets the clients that
    /// other nodes pass on.
    pub async fn open(
        settings: Settings,
        data: Arc<DiskFolder>,
        config: Config,
        logins: Arc<Logins>,
    ) -> anyhow::Result<(Self, mpsc::Receiver<ForwardedConnection>)> {
        let wiring = Arc::new(Wiring::open(&settings, data, config, logins).await?);
        let leadership = Arc::new(wiring.leadership());
        let serving = leadership.serving.subscribe();
        let changes = Arc::new(ChangeLock::new(serving.clone()));
        let tracker = Arc::new(wiring.tracker(serving.clone()));
        let (accepted, forwarded) = mpsc::channel(64);
        let cluster = Self {
            listen: settings.listen,
            membership: Arc::new(wiring.membership(changes.clone())),
            handover: Arc::new(wiring.handover(leadership.clone(), changes)),
            barriers: Arc::new(wiring.barriers(serving.clone(), tracker.location.subscribe())),
            status: tracker.status.clone(),
            forwarder: Arc::new(wiring.forwarder(tracker.location.subscribe())),
            server: Arc::new(wiring.server(settings, serving, accepted)),
            wiring,
            leadership,
            tracker,
        };
        Ok((cluster, forwarded))
    }

    /// Probes the other nodes once, and takes part in the cluster unless that shows a reason not to. The future
    /// that it gives ends only with such a reason. `prepare` runs whenever this node takes the lead, before any
    /// client is let in.
    pub async fn run(&self, prepare: Prepare) -> anyhow::Result<impl Future<Output = anyhow::Error> + use<>> {
        let listen = self.listen;
        let listener = TcpListener::bind(listen).await.with_context(|| {
            format!("cannot listen for other nodes on {listen} (choose another address with --cluster-listen)")
        })?;
        tokio::spawn(self.server.clone().listen(listener));
        let wiring = Wiring::clone(&self.wiring);
        wiring.probes.first_rounds().await;
        wiring.machine.limit_dates(wiring.probes.middle_clock());
        wiring.founding().check_start()?;
        wiring.consensus.raft.run();
        let mut tasks = JoinSet::new();
        tasks.spawn(self.leadership.clone().run(prepare));
        tasks.spawn(self.tracker.clone().run());
        tasks.spawn(self.membership.clone().run());
        tasks.spawn(wiring.retention().run());
        tasks.spawn(wiring.watchdog().run());
        tasks.spawn(wiring.clone().keep_saving_clock());
        tasks.spawn(wiring.keep_probing());
        Ok(async move {
            let ended = tasks.join_next().await.expect("there are tasks");
            let Err(error) = ended.unwrap_or_else(|panic| fail(&panic));
            error
        })
    }

    /// Hands the lead to another node if this one has it, and takes a last checkpoint.
    pub async fn stop(&self) {
        self.wiring.consensus.begin_stopping();
        if *self.leadership.serving.borrow()
            && let Err(reason) = self.hand_over(None).await
        {
            tracing::info!("stopping without a handover: {reason}");
            self.leadership.dismiss_clients("shutdown").await;
        }
        let checkpoint = async {
            self.leadership.demote().await;
            self.wiring.machine.take_checkpoint().await
        };
        // The log has everything, so this only shortens the next start.
        let _ = tokio::time::timeout(LAST_CHECKPOINT_TIME, checkpoint).await;
        let _ = self.wiring.consensus.raft.shutdown().await;
    }

    /// It stays valid whatever the role, but its operations work only while this node leads.
    pub fn handle(&self) -> &Handle {
        self.wiring.machine.handle()
    }

    /// Whether another node has led this one since its start.
    pub fn has_followed(&self) -> bool {
        self.server.has_followed.load(Relaxed)
    }

    pub fn status(&self) -> ClusterStatus {
        self.status.status()
    }

    /// Commits an entry through the leader, and gives whether that takes more clients. The error says
    /// why a publish through this node would not be committed.
    pub async fn check_service(&self) -> Result<bool, String> {
        self.barriers.check_service().await.map(|barrier| barrier.takes_clients).map_err(|reason| self.explain(reason))
    }

    /// Commits an entry through the leader, and fails unless a majority stores it without this node.
    pub async fn check_majority_of_others(&self) -> Result<(), String> {
        self.barriers.request(Some(self.wiring.local.member)).await.map(drop).map_err(|reason| self.explain(reason))
    }

    /// A checkpoint of this node with all that the cluster confirmed before the call.
    pub async fn backup(&self) -> anyhow::Result<Backup> {
        let barrier = self.barriers.request(None).await;
        let barrier =
            barrier.map_err(|it| anyhow!("a backup could lack confirmed messages: {}", self.explain(it)))?.entry;
        let wait = self.wiring.consensus.raft.wait(Some(CATCH_UP_TIME));
        let caught_up = wait.metrics(|metrics| metrics.last_applied >= Some(barrier), "backup").await;
        caught_up.ok().context("this node lags, so a backup could lack confirmed messages; take it on the leader")?;
        self.wiring.machine.backup_with(barrier).await?.context("the cluster's leader changed meanwhile; try again")
    }

    /// The status knows best why there is no leader.
    fn explain(&self, reason: String) -> String {
        self.status().problem.unwrap_or(reason)
    }

    /// Waits out an election. The error says why there is no leader.
    pub async fn connect_to_leader(&self, client: ForwardedClient) -> Result<LeaderConnection, String> {
        let connection = self.forwarder.connect(client).await;
        connection.ok_or_else(|| self.explain("the cluster's leader does not answer".into()))
    }

    /// Takes in the node that runs at this address. It may replace a dead one with its id, or be a member that
    /// has moved. Returns once the copying has begun.
    pub async fn add_node(&self, node: NodeId, address: &str) -> Result<(), String> {
        self.membership.add_node(node, address).await
    }

    pub async fn remove_node(&self, node: NodeId) -> Result<(), String> {
        self.membership.remove_node(node).await
    }

    /// Makes another node the leader: the given one, or else the one that lags least. Gives its id.
    pub async fn hand_over(&self, to: Option<NodeId>) -> Result<NodeId, String> {
        self.handover.hand_over(to).await
    }
}
