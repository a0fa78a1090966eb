//! The output of many commands in one, for a support request. It has no passwords.

use clap::{FromArgMatches, Subcommand};

use super::{Command, Session, items, text};
use crate::output::{Formatter, Output};

const OF_THE_BROKER: &[&str] = &[
    "status",
    "cluster_status",
    "list_connections name user vhost state protocol ssl channels recv_oct send_oct client_properties",
    "list_channels name user vhost consumer_count messages_unacknowledged messages_unconfirmed prefetch_count",
    "list_users",
];
const OF_EACH_VHOST: &[&str] = &[
    "list_queues name type durable auto_delete arguments policy state messages_ready messages_unacknowledged consumers",
    "list_exchanges name type durable auto_delete internal arguments policy messages_delayed",
    "list_bindings",
    "list_consumers",
    "list_permissions",
    "list_policies",
    "list_operator_policies",
    "list_vhost_limits",
];

fn run_all(session: &Session, lines: &[&str], vhost: Option<&str>) -> anyhow::Result<()> {
    let output = Output { formatter: Formatter::Table, is_quiet: false, has_headers: true, has_written: false.into() };
    let (client, as_rabbitmqctl) = (session.client.clone(), session.as_rabbitmqctl.clone());
    let session = Session { client, output, chosen_vhost: vhost.map(String::from), as_rabbitmqctl };
    let mut parser = Command::augment_subcommands(clap::Command::new("report").no_binary_name(true));
    for line in lines {
        Command::from_arg_matches(&parser.try_get_matches_from_mut(line.split(' '))?)?.run(&session)?;
        session.output.line("")?;
    }
    Ok(())
}

/// It is always text.
pub(super) fn print(session: &Session) -> anyhow::Result<()> {
    let vhosts = session.client.get(&["vhosts"]).query("columns", Some("name")).send()?;
    session.output.has_written.set(true);
    run_all(session, OF_THE_BROKER, None)?;
    items(&vhosts).try_for_each(|vhost| run_all(session, OF_EACH_VHOST, Some(text(&vhost["name"]))))
}
