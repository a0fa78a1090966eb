//! Servers as child processes that can be killed and started again on the same port.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::OnceCell;
use tokio::time::timeout;

const START_PATIENCE: Duration = Duration::from_secs(60);

/// A running server, killed when dropped.
pub struct Server {
    program: PathBuf,
    /// The last one is the flag that takes the address to listen on.
    arguments: Vec<String>,
    child: Child,
    pub url: Url,
    /// A broker's HTTP API.
    pub second_url: Option<Url>,
}

impl Server {
    /// Starts a program on a free port and waits for its line `... is ready: URL`.
    pub async fn start(program: PathBuf, arguments: Vec<String>) -> Result<Server> {
        let (child, url, second_url) = spawn(&program, &arguments, 0).await?;
        Ok(Server { program, arguments, child, url, second_url })
    }

    /// Ends it without warning, like `kill -9`.
    pub async fn kill(&mut self) -> Result<()> {
        let exit = self.child.try_wait()?;
        ensure!(exit.is_none(), "{} had already stopped: {exit:?}", self.program.display());
        Ok(self.child.kill().await?)
    }

    pub async fn start_again(&mut self) -> Result<()> {
        let port = self.url.port().context("the server announced no port")?;
        (self.child, self.url, self.second_url) = spawn(&self.program, &self.arguments, port).await?;
        Ok(())
    }
}

async fn spawn(program: &Path, arguments: &[String], port: u16) -> Result<(Child, Url, Option<Url>)> {
    let name = program.display();
    let mut command = Command::new(program);
    command.args(arguments).arg(format!("127.0.0.1:{port}")).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.stderr(Stdio::piped()).spawn().with_context(|| format!("cannot run {name}"))?;
    // Printing its log here lets the test harness hold it back unless a test fails.
    let mut log = BufReader::new(child.stderr.take().context("no log to read")?).lines();
    let relay = tokio::spawn(async move {
        while let Ok(Some(line)) = log.next_line().await {
            eprintln!("{line}");
        }
    });
    let mut line = String::new();
    let mut output = BufReader::new(child.stdout.as_mut().context("no output to read")?);
    timeout(START_PATIENCE, output.read_line(&mut line)).await.with_context(|| format!("{name} did not start"))??;
    let mut urls = line.split_once(" is ready: ").unwrap_or_default().1.split_whitespace();
    let Some(url) = urls.next() else {
        child.kill().await?;
        relay.await?;
        bail!("{name} did not start; it printed {line:?}");
    };
    Ok((child, url.parse()?, urls.next().map(str::parse).transpose()?))
}

/// The broker's program: `DUEMQ_BIN` if that is set, or else a build of this repository's.
pub async fn broker_program() -> Result<PathBuf> {
    if let Some(program) = std::env::var_os("DUEMQ_BIN") {
        return Ok(program.into());
    }
    static BUILT: OnceCell<PathBuf> = OnceCell::const_new();
    BUILT.get_or_try_init(build_broker).await.cloned()
}

async fn build_broker() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--bin=duemq", "--message-format=json-render-diagnostics"]);
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stdout(Stdio::piped());
    // Cargo describes this package in the environment. Build scripts that watch those variables would run again.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    let build =
        cargo.spawn().context("cannot run cargo: set DUEMQ_BIN to the duemq program")?.wait_with_output().await?;
    serde_json::Deserializer::from_slice(&build.stdout)
        .into_iter::<serde_json::Value>()
        .find_map(|message| message.ok()?["executable"].as_str().map(PathBuf::from))
        .context("cannot build the broker: set DUEMQ_BIN to the duemq program")
}
