//! What changes the process on this machine until its next start.

use serde_json::json;

use super::Session;
use super::node::{is_unreachable, patiently, ping};
use crate::Exit;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum ProcessCommand {
    /// Stop serving, and leave the process running
    StopApp,
    /// Serve again after stop_app
    StartApp,
    /// After stop_app, remove all data of a single node
    #[command(alias = "force_reset")]
    Reset,
    /// Accept no more AMQP connections on this node. Those that are open go on
    SuspendListeners,
    /// Accept them again
    ResumeListeners,
    /// Change the log's level until the next start
    SetLogLevel { level: String },
    /// Change the free disk below which a single node blocks publishers, until the next start
    SetDiskFreeLimit {
        /// Such as 2GB
        size: String,
    },
    /// Has no effect: the setting `memory` bounds DueMQ, which blocks nobody for it
    SetVmMemoryHighWatermark {
        #[arg(required = true, num_args = 1..=2)]
        limit: Vec<String>,
    },
    /// Has nothing to do: the log goes to standard error
    #[command(aliases = ["force_gc", "trace_off", "restart_vhost", "reconcile_vhosts"])]
    RotateLogs,
}

/// DueMQ's name for a level of RabbitMQ's log.
pub fn log_level(level: &str) -> &str {
    match level {
        "notice" => "info",
        "warning" => "warn",
        "critical" | "alert" | "emergency" => "error",
        "none" => "off",
        same => same,
    }
}

/// DueMQ's spelling of a size of RabbitMQ, in which a unit without a B is a power of 1024.
pub fn size_in_bytes(size: &str) -> String {
    format!("{size}{}", if size.ends_with(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']) { "iB" } else { "" })
}

impl ProcessCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let Session { client, output, .. } = session;
        let post = |command: &str, body: &str| {
            client.require_local(command)?;
            client.post(&["local", &command.replace('_', "-")]).body(body.to_owned()).send().map(drop)
        };
        match self {
            Self::StopApp if session.is_suspended() => Ok(()),
            Self::StopApp => {
                output.inform("Stopping the broker until start_app ...")?;
                post("stop_app", "")?;
                patiently(session, || client.get(&["local", "suspended"]).send().map(drop))
            }
            Self::StartApp if session.is_suspended() => {
                output.inform("Starting the broker ...")?;
                post("start_app", "")?;
                patiently(session, || client.get(&["local", "node"]).send().map(drop))
            }
            Self::StartApp | Self::RotateLogs => ping(session),
            Self::Reset if session.is_suspended() => {
                output.inform("Resetting the broker ...")?;
                post("reset", "")
            }
            Self::Reset => match client.require_local("reset").and_then(|()| ping(session)) {
                Err(error) if is_unreachable(&error) => Err(error),
                _ => Err(Exit::Usage.because("reset needs a stopped broker on this machine; run stop_app first")),
            },
            Self::SuspendListeners => {
                output.inform("Will suspend the AMQP listeners: no new connections will be accepted")?;
                post("suspend_listeners", "")
            }
            Self::ResumeListeners => {
                output.inform("Will resume the AMQP listeners")?;
                post("resume_listeners", "")
            }
            Self::SetLogLevel { level } => {
                output.inform(format!("Setting log level to \"{level}\" ..."))?;
                post("set_log_level", log_level(&level))
            }
            Self::SetDiskFreeLimit { size } => {
                output.inform(format!("Setting disk free limit to {size} ..."))?;
                post("set_disk_free_limit", &size_in_bytes(&size))
            }
            Self::SetVmMemoryHighWatermark { limit } if limit.iter().any(|it| it.parse() == Ok(0.0)) => {
                Err(Exit::Usage.because("DueMQ has no memory alarm; to block publishers, raise set_disk_free_limit"))
            }
            Self::SetVmMemoryHighWatermark { .. } => {
                ping(session)?;
                Ok(output.result("This has no effect: the setting `memory` bounds DueMQ", json!({"result": "ok"}))?)
            }
        }
    }
}
