//! The commands, by topic.

mod cluster;
mod definitions;
mod diagnostics;
mod limits;
mod listings;
mod memory;
mod node;
mod permissions;
mod plugins;
mod policies;
mod queues;
mod report;
mod running;
mod schedule_lines;
mod schedules;
mod shovels;
mod users;
mod vhosts;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;

use anyhow::Context;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

pub use self::plugins::BUILT_IN_PLUGINS;
pub use self::running::{log_level, size_in_bytes};
use crate::Exit;
use crate::client::Client;
use crate::output::Output;

const PAGE: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Node(node::NodeCommand),
    #[command(flatten)]
    Cluster(cluster::ClusterCommand),
    #[command(flatten)]
    Listings(listings::ListingCommand),
    #[command(flatten)]
    Queues(queues::QueueCommand),
    #[command(flatten)]
    Schedules(schedules::ScheduleCommand),
    #[command(flatten)]
    ScheduleLines(schedule_lines::ScheduleLineCommand),
    #[command(flatten)]
    Vhosts(vhosts::VhostCommand),
    #[command(flatten)]
    Users(users::UserCommand),
    #[command(flatten)]
    Limits(limits::LimitCommand),
    #[command(flatten)]
    Permissions(permissions::PermissionCommand),
    #[command(flatten)]
    Policies(policies::PolicyCommand),
    #[command(flatten)]
    Shovels(shovels::ShovelCommand),
    #[command(flatten)]
    Definitions(definitions::DefinitionCommand),
    #[command(flatten)]
    Running(running::ProcessCommand),
    #[command(flatten)]
    Diagnostics(diagnostics::DiagnosticCommand),
    #[command(flatten)]
    Plugins(plugins::PluginCommand),
}

impl Command {
    /// Whether rabbitmqctl prints this list's header only when asked to.
    pub fn has_no_usual_header(&self) -> bool {
        matches!(self, Self::Permissions(permissions::PermissionCommand::ListUserTopicPermissions { .. }))
    }

    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Self::Node(command) => command.run(session),
            Self::Cluster(command) => command.run(session),
            Self::Listings(command) => command.run(session),
            Self::Queues(command) => command.run(session),
            Self::Schedules(command) => command.run(session),
            Self::ScheduleLines(command) => command.run(session),
            Self::Vhosts(command) => command.run(session),
            Self::Users(command) => command.run(session),
            Self::Limits(command) => command.run(session),
            Self::Permissions(command) => command.run(session),
            Self::Policies(command) => command.run(session),
            Self::Shovels(command) => command.run(session),
            Self::Definitions(command) => command.run(session),
            Self::Running(command) => command.run(session),
            Self::Diagnostics(command) => command.run(session),
            Self::Plugins(command) => command.run(session),
        }
    }
}

pub struct Session {
    pub client: Rc<Client>,
    pub output: Output,
    pub chosen_vhost: Option<String>,
    /// The version of RabbitMQ to give, if the program was called by the name of one of its tools.
    pub as_rabbitmqctl: Option<String>,
}

impl Session {
    fn vhost(&self) -> &str {
        self.chosen_vhost.as_deref().unwrap_or("/")
    }

    /// Whether the broker on this machine waits for `start_app`.
    fn is_suspended(&self) -> bool {
        self.client.is_local() && self.client.get(&["local", "suspended"]).send().is_ok()
    }

    /// For a sentence about a command that has succeeded, so this never fails.
    fn node_name(&self) -> String {
        let path: &[&str] = if self.client.is_local() { &["local", "node"] } else { &["overview"] };
        text(&self.client.get(path).query("columns", Some("node")).send().unwrap_or_default()["node"]).into()
    }

    /// Names a missing vhost, which the API's 404 does not tell from a missing object.
    fn require_vhost(&self, exit: Exit) -> anyhow::Result<()> {
        let missing = vhosts::missing(self.vhost());
        let request = self.client.get(&["exchanges", self.vhost(), "amq.direct"]).query("columns", Some("name"));
        request.send_or(exit, missing).map(drop)
    }

    /// In JSON, a command that has printed nothing says `ok` under this key.
    pub fn confirm(&self, key: &str) -> anyhow::Result<()> {
        if !self.output.is_json() || self.output.has_written.get() {
            return Ok(());
        }
        // The command is done, even if it has stopped the broker or locked its own user out.
        let overview = self.client.get(&["overview"]).query("columns", Some("node")).send().unwrap_or_default();
        Ok(self.output.result("", json!({key: "ok", "node": overview["node"]}))?)
    }

    /// Prints these fields of each object in a list.
    fn list(&self, objects: &Value, columns: &[&str]) -> anyhow::Result<()> {
        Ok(self.output.table(columns, items(objects).map(|object| fields(object, columns)))?)
    }

    /// Like [`Self::list`], for a list in pages. `fetch` gets a cursor and a page size, and is called for each page
    /// when the one before it has been printed.
    fn list_pages(
        &self,
        columns: &[&str],
        limit: Option<usize>,
        shown: impl Fn(Value) -> Value,
        fetch: impl Fn(Option<&str>, usize) -> anyhow::Result<Value>,
    ) -> anyhow::Result<()> {
        let (limit, mut next, mut failure) = (limit.unwrap_or(usize::MAX), Some(None::<String>), None);
        let pages = std::iter::from_fn(|| {
            let page = fetch(next.take()?.as_deref(), limit.clamp(1, PAGE));
            let page = page.map_err(|error| failure = Some(error)).ok()?;
            next = page["next"].as_str().map(|cursor| Some(cursor.into()));
            Some(items(&page["items"]).map(|item| fields(&shown(item.clone()), columns)).collect::<Vec<_>>())
        });
        self.output.table(columns, pages.flatten().take(limit))?;
        failure.map_or(Ok(()), Err)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn fields(object: &Value, names: &[&str]) -> Vec<Value> {
    names.iter().map(|name| object[name].clone()).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Opens a file, or standard input for `-`.
fn open(path: &Path) -> anyhow::Result<Box<dyn BufRead>> {
    if path == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(path).map_err(|error| Exit::BadData.because(format!("{}: {error}", path.display())))?;
    Ok(Box::new(BufReader::new(file)))
}

/// Writes a file that only its owner can read and that appears whole or not at all, or standard output for `-`.
fn save<T>(output: &Output, path: &Path, write: impl FnOnce(&mut dyn Write) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        write(&mut out).and_then(|result| Ok(out.flush().map(|()| result)?))
    };
    let cannot = || format!("cannot write {}", path.display());
    if path == "-" {
        return buffered(&mut output.stdout());
    }
    // A pipe, a device or a link such as /dev/stdout must not be replaced.
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        output.has_written.set(true);
        let opened = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        return buffered(&mut opened.with_context(cannot)?);
    }
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path)).with_context(cannot)?;
    let result = buffered(&mut draft)?;
    draft.as_file().sync_all().with_context(cannot)?;
    draft.persist(path).with_context(cannot)?;
    Ok(result)
}
