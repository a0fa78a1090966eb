//! The `duemq serve` processes of one cluster, on temporary folders.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, getrlimit, kill_process, prlimit, waitid};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::eventually;
use crate::relay::{Cut, Cuts, relay};

pub const AMQP: u16 = 29672;
const HTTP: u16 = 29673;
const CLUSTER: u16 = 29674;
const RELAY: u16 = 29675;
pub const THREE: [u8; 3] = [1, 2, 3];

/// `TESTED_DUEMQ` names another build to run, such as a release build for a long test.
fn binary() -> String {
    std::env::var("TESTED_DUEMQ").unwrap_or(env!("CARGO_BIN_EXE_duemq").into())
}

fn copy(folder: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([folder, to]).status().unwrap().success());
}

/// A machine has a number, an address and a folder. The node on it usually has the same number as its id.
pub struct Nodes {
    dir: TempDir,
    subnet: [u8; 2],
    running: BTreeMap<u8, Child>,
    cuts: Cuts,
    /// Longer than the default, for an unoptimized build on a busy machine.
    pub election_timeout_ms: u64,
    /// More environment for the process on a machine.
    pub environment: Vec<(u8, &'static str, String)>,
    /// Machines that start another build than the tested one.
    pub other_builds: BTreeMap<u8, String>,
}

impl Nodes {
    /// Four machines on which nothing runs yet.
    pub async fn new() -> Self {
        Self::apart_by(Duration::ZERO).await
    }

    /// Likewise, with this delay from one machine to another.
    pub async fn apart_by(delay: Duration) -> Self {
        static CLUSTERS: AtomicU32 = AtomicU32::new(0);
        let [.., high, low] = (std::process::id() % 2000 * 32 + CLUSTERS.fetch_add(1, Relaxed) + 256).to_be_bytes();
        let (running, cuts, environment) = Default::default();
        let nodes = Self {
            dir: TempDir::new().unwrap(),
            subnet: [high, low],
            running,
            cuts,
            election_timeout_ms: 1500,
            environment,
            other_builds: BTreeMap::new(),
        };
        for machine in 1..=4 {
            nodes.give_secret(machine, "a secret that all nodes of this test share");
            let listener = TcpListener::bind(nodes.address(machine, RELAY)).await.unwrap();
            tokio::spawn(relay(listener, nodes.address(machine, CLUSTER), nodes.cuts.clone(), delay));
        }
        nodes
    }

    pub async fn three() -> Self {
        Self::new().await.with_three().await
    }

    pub async fn with_three(mut self) -> Self {
        THREE.into_iter().for_each(|node| self.start(node));
        self.settled(&THREE).await;
        self
    }

    pub fn address(&self, machine: u8, port: u16) -> SocketAddr {
        ([127, self.subnet[0], self.subnet[1], machine], port).into()
    }

    pub fn peer_address(&self, machine: u8) -> String {
        self.address(machine, RELAY).to_string()
    }

    pub fn folder(&self, machine: u8) -> PathBuf {
        self.dir.path().join(format!("data-{machine}"))
    }

    fn file(&self, name: &str, machine: u8) -> PathBuf {
        self.dir.path().join(format!("{name}-{machine}"))
    }

    pub fn give_secret(&self, machine: u8, secret: &str) {
        fs::write(self.file("secret", machine), secret).unwrap();
    }

    pub fn log(&self, machine: u8) -> String {
        fs::read_to_string(self.file("log", machine)).unwrap_or_default()
    }

    pub fn start(&mut self, node: u8) {
        self.start_as(node, node, &THREE);
    }

    pub fn start_as(&mut self, machine: u8, id: u8, peers: &[u8]) {
        let peers: Vec<_> = peers.iter().map(|peer| format!("{peer}={}", self.peer_address(*peer))).collect();
        self.spawn(
            machine,
            &[
                format!("--node-id={id}"),
                format!("--election-timeout-ms={}", self.election_timeout_ms),
                format!("--peers={}", peers.join(",")),
                format!("--cluster-listen={}", self.address(machine, CLUSTER)),
                format!("--cluster-secret-file={}", self.file("secret", machine).display()),
            ],
        );
    }

    pub fn spawn(&mut self, machine: u8, flags: &[String]) {
        let log = fs::File::options().create(true).append(true).open(self.file("log", machine)).unwrap();
        let environment = self.environment.iter().filter(|(on, ..)| *on == machine);
        let child = Command::new(self.other_builds.get(&machine).cloned().unwrap_or_else(binary))
            .arg("serve")
            .arg(format!("--amqp-listen={}", self.address(machine, AMQP)))
            .arg(format!("--http-listen={}", self.address(machine, HTTP)))
            .arg(format!("--data-dir={}", self.folder(machine).display()))
            .args(flags)
            .envs(environment.map(|(_, name, value)| (name, value)))
            .stdout(Stdio::null())
            .stderr(log)
            .spawn();
        assert!(self.running.insert(machine, child.unwrap()).is_none());
    }

    pub fn signal(&mut self, machine: u8, signal: Signal) {
        let child = self.running.get_mut(&machine).unwrap();
        assert_eq!(child.try_wait().unwrap(), None, "the node on machine {machine} had ended by itself");
        kill_process(Pid::from_child(child), signal).unwrap();
    }

    pub fn process(&self, machine: u8) -> u32 {
        self.running[&machine].id()
    }

    /// Copies the folder of a running node at one instant, as a snapshot of its volume would.
    pub fn copy_folder(&mut self, machine: u8) {
        let _ = fs::remove_dir_all(self.file("copy", machine));
        self.signal(machine, Signal::STOP);
        waitid(WaitId::Pid(Pid::from_child(&self.running[&machine])), WaitIdOptions::STOPPED).unwrap();
        copy(&self.folder(machine), &self.file("copy", machine));
        self.signal(machine, Signal::CONT);
    }

    pub fn start_on_copy(&mut self, node: u8) {
        fs::remove_dir_all(self.folder(node)).unwrap();
        copy(&self.file("copy", node), &self.folder(node));
        self.start(node);
    }

    /// A node that may open no files waits for that to pass as it does on a full disk. Its connections go on.
    pub fn allow_new_files(&self, machine: u8, allows: bool) {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let limit = Rlimit { current: if allows { maximum } else { Some(0) }, maximum };
        prlimit(Some(Pid::from_child(&self.running[&machine])), Resource::Nofile, limit).unwrap();
    }

    pub async fn exit(&mut self, machine: u8) -> ExitStatus {
        let status = eventually("a node ends", async || self.running.get_mut(&machine)?.try_wait().unwrap()).await;
        self.running.remove(&machine);
        status
    }

    pub async fn kill(&mut self, machine: u8) {
        self.signal(machine, Signal::KILL);
        self.exit(machine).await;
    }

    pub async fn terminate(&mut self, machine: u8) {
        self.signal(machine, Signal::TERM);
        assert!(self.exit(machine).await.success());
    }

    /// Makes the cuts that `cuts` gives for this node's address and each other's.
    pub fn cut<const N: usize>(&self, node: u8, cuts: impl Fn(IpAddr, IpAddr) -> [Cut; N]) {
        let ip = |machine| self.address(machine, 0).ip();
        let others = THREE.into_iter().filter(|other| *other != node);
        self.cuts.send_replace(others.flat_map(|other| cuts(ip(node), ip(other))).collect());
    }

    pub fn heal(&self) {
        self.cuts.send_replace(Default::default());
    }

    /// The output of `duemq ctl` on the node's own socket, if it succeeds.
    pub async fn ctl(&self, machine: u8, words: &[&str]) -> Option<String> {
        self.run("ctl", machine, words).await.ok()
    }

    /// Runs a command of `duemq` on the machine's folder. Gives its output, or else its complaint.
    pub async fn run(&self, name: &str, machine: u8, words: &[&str]) -> Result<String, String> {
        let mut command = Command::new(binary());
        command.args([name, "--data-dir"]).arg(self.folder(machine)).args(words);
        let output = tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// The status code of a health check.
    pub async fn health(&self, machine: u8, check: &str) -> Option<u16> {
        Some(self.http_text(machine, "GET", &format!("/api/health/checks/{check}"), "").await?.0)
    }

    /// Waits until stopping this node would leave a majority that has stored everything so far.
    pub async fn dispensable(&self, machine: u8) {
        let passes = async || self.health(machine, "node-is-quorum-critical").await.filter(|code| *code == 200);
        eventually("the other nodes are a majority", passes).await;
    }

    pub async fn http(&self, machine: u8, method: &str, path: &str, body: &str) -> Option<(u16, Value)> {
        let (code, text) = self.http_text(machine, method, path, body).await?;
        Some((code, serde_json::from_str(&text).unwrap_or_default()))
    }

    /// As `guest`. Gives the connection on which the answer will come.
    pub async fn send_http(&self, machine: u8, method: &str, path: &str, body: &str) -> Option<TcpStream> {
        let mut stream = TcpStream::connect(self.address(machine, HTTP)).await.ok()?;
        let request = format!(
            "{method} {path} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).await.ok()?;
        Some(stream)
    }

    /// `None` if the node does not answer.
    pub async fn http_text(&self, machine: u8, method: &str, path: &str, body: &str) -> Option<(u16, String)> {
        let ask = async {
            let (mut stream, mut response) = (self.send_http(machine, method, path, body).await?, String::new());
            stream.read_to_string(&mut response).await.ok()?;
            let (head, body) = response.split_once("\r\n\r\n")?;
            Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
        };
        tokio::time::timeout(Duration::from_secs(20), ask).await.ok()?
    }

    pub async fn status(&self, machine: u8) -> Option<Value> {
        self.http(machine, "GET", "/api/cluster", "").await.filter(|(code, _)| *code == 200).map(|(_, status)| status)
    }

    pub async fn leader_seen_by(&self, machine: u8) -> Option<u8> {
        Some(self.status(machine).await?["leader"].as_u64()? as u8)
    }

    pub async fn term(&self, machine: u8) -> u64 {
        eventually("the node tells its term", async || self.status(machine).await?["term"].as_u64()).await
    }

    /// Waits until the next node follows another leader than this one, and gives that.
    pub async fn successor_of(&self, node: u8) -> u8 {
        let other_leader = async || self.leader_seen_by(node % 3 + 1).await.filter(|leader| *leader != node);
        eventually("another node leads", other_leader).await
    }

    /// The leader of the three, and its followers.
    pub async fn roles(&self) -> [u8; 3] {
        let leader = self.settled(&THREE).await;
        [leader, leader % 3 + 1, (leader + 1) % 3 + 1]
    }

    /// Waits until the nodes on these machines are all the members, see each other and agree. Gives their leader.
    pub async fn settled(&self, machines: &[u8]) -> u8 {
        let is_well = |node: &Value| node["problem"].is_null() && node["role"] != "learner";
        eventually("the cluster has settled", async || {
            let mut leaders = Vec::new();
            for machine in machines {
                let status = self.status(*machine).await?;
                status["nodes"].as_array().filter(|all| all.len() == machines.len() && all.iter().all(is_well))?;
                leaders.push(status["leader"].as_u64()? as u8);
            }
            leaders.dedup();
            (leaders.len() == 1).then(|| leaders[0])
        })
        .await
    }

    /// Waits until the node says that it does not serve, with these words.
    pub async fn unhealthy(&self, machine: u8, words: &str) {
        eventually(&format!("the status says {words:?}"), async || {
            let status = self.ctl(machine, &["cluster_status"]).await?;
            status.lines().any(|line| line.starts_with("Not serving") && line.contains(words)).then_some(())
        })
        .await;
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for child in self.running.values_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
        for machine in (1..=4).filter(|_| std::thread::panicking()) {
            let log = self.log(machine);
            let lines: Vec<_> = log.lines().collect();
            eprintln!("The log of machine {machine} ends:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}
