//! `duemq migrate`: copies a running RabbitMQ's definitions to DueMQ, and moves its messages.
//!
//! It keeps no state. Each run compares the two brokers and does what is left, so it can always be run again.

mod fitness;
mod management;
mod messages;
mod plan;
mod report;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use self::management::Management;
use self::messages::Transfer;
use self::plan::Plan;

/// The exit code of a run that has left something behind.
const INCOMPLETE: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// RabbitMQ's management API with an administrator's login, as http://USER:PASSWORD@HOST:15672
    #[arg(long, env = "DUEMQ_MIGRATE_FROM", hide_env_values = true, value_name = "URL")]
    from: String,
    /// DueMQ's HTTP API, in the same form
    #[arg(long, env = "DUEMQ_MIGRATE_TO", hide_env_values = true, value_name = "URL")]
    #[arg(default_value = "http://guest:guest@127.0.0.1:15672")]
    to: String,
    /// Also move the queued messages. They leave RabbitMQ
    #[arg(long)]
    messages: bool,
    /// Change nothing, and report what would be done
    #[arg(long)]
    dry_run: bool,
    /// Only this vhost, and the users who have permissions there. May be repeated
    #[arg(long, value_name = "NAME")]
    vhost: Vec<String>,
    /// RabbitMQ's AMQP address [default: the host and login of --from, with the port that it reports]
    #[arg(long, env = "DUEMQ_MIGRATE_FROM_AMQP", hide_env_values = true, value_name = "URI")]
    from_amqp: Option<String>,
    /// DueMQ's AMQP address [default: likewise from --to]
    #[arg(long, env = "DUEMQ_MIGRATE_TO_AMQP", hide_env_values = true, value_name = "URI")]
    to_amqp: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let from = Management::connect(&args.from).context("--from")?;
    let to = Management::connect(&args.to).context("--to")?;
    ensure!(to.is_duemq(), "--to {to} is not DueMQ; are --from and --to the wrong way round?");
    let mut plan = Plan::new(&from.get("definitions", None)?, &to.get("definitions", None)?, &args.vhost)?;
    plan.note_held(&from.get("exchanges", Some("vhost,name,type,messages_delayed"))?);
    let queues = plan.queues(&from.get("queues", Some("vhost,name,exclusive,consumers,effective_policy_definition"))?);
    let transfer = args.messages.then(|| {
        let from = from.amqp(args.from_amqp.as_deref()).context("--from-amqp")?;
        anyhow::Ok(Transfer { from, to: to.amqp(args.to_amqp.as_deref()).context("--to-amqp")?, dry_run: args.dry_run })
    });
    let transfer = transfer.transpose()?;

    if !args.dry_run && plan.has_news() {
        to.import(&plan.definitions())?;
    }
    let mut report = plan.report;
    report.print_definitions(args.dry_run);
    if let Some(transfer) = transfer {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(transfer.run(queues, &mut report))?;
    }
    report.print_remarks();
    Ok(if report.is_complete() { ExitCode::SUCCESS } else { INCOMPLETE.into() })
}
