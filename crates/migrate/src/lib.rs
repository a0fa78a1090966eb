//! `duemq migrate`: copies a running RabbitMQ's definitions to DueMQ, and moves its messages.
//!
//! It keeps no state. Each run compares the two brokers and does what is left, so it can always be run again.
//!
//! - `export`, `fitness`, `policies`, `hazards` and `plan` decide which definitions are copied, and in which form.
//! - `settings` checks that each queue has the settings that it had, and so decides whose messages may move.
//! - `messages` moves them, each queue in a `passage`, while `leases` keeps queues from expiring.
//! - `census` counts on RabbitMQ, and `twin` on DueMQ.

mod census;
mod entry;
mod export;
mod fitness;
mod hazards;
mod leases;
mod management;
mod messages;
mod passage;
mod plan;
mod policies;
mod report;
mod settings;
mod twin;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use self::export::Export;
use self::hazards::Hazards;
use self::management::Management;
use self::messages::{Side, Transfer};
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
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let (mut export, existing) = (Export::read(&from)?, to.get("definitions", None)?);
    let hazards = runtime.block_on(Hazards::find(&export, &existing, &to))?;
    let mut plan = Plan::new(&export.definitions, &existing, &args.vhost, &hazards)?;
    plan.note_held(&from.get("exchanges", Some("vhost,name,type,messages_delayed"))?);
    plan.note_exclusive(&export.queues);
    let transfer = args.messages.then(|| {
        let from = Side { api: &from, amqp: from.amqp(args.from_amqp.as_deref()).context("--from-amqp")? };
        let to = Side { api: &to, amqp: to.amqp(args.to_amqp.as_deref()).context("--to-amqp")? };
        anyhow::Ok(Transfer { from, to, vhosts: &args.vhost, dry_run: args.dry_run })
    });
    let transfer = transfer.transpose()?;

    if !args.dry_run && plan.has_news() {
        to.import(&plan.definitions())?;
    }
    plan.report.print_definitions(args.dry_run);
    let outcome =
        settings::align(&mut export, [&from, &to], &mut plan, args.dry_run).and_then(|queues| match transfer {
            Some(transfer) => runtime.block_on(transfer.run(queues, &mut plan.report)),
            None => Ok(()),
        });
    plan.report.print_remarks();
    outcome?;
    Ok(if plan.report.is_complete() { ExitCode::SUCCESS } else { INCOMPLETE.into() })
}
