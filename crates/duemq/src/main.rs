//! The `duemq` command.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use duemq::settings::{Settings, data_dir_in, with_sources, without_empty_variables};
use duemq::{repair, serve};

/// A message broker that keeps time. Without a command, it serves.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(Box<Settings>),
    /// Verify a data folder and name any damage, without changing it
    Check(repair::CheckArgs),
    /// Save what can be read from a damaged data folder into a new one
    Repair(repair::RepairArgs),
    /// Manage a running broker, with rabbitmqctl's commands
    Ctl(Box<duemq_ctl::Args>),
    /// Make a data folder from a backup
    Restore(duemq::backup::Restore),
    /// Make a stopped node of a cluster into a single node, after most nodes are lost for good
    ///
    /// The node keeps all that it has stored. It cannot know whether the others confirmed more, and it can never
    /// rejoin them. If they can still be started, start them instead.
    LeaveCluster(duemq::leave_cluster::LeaveCluster),
    /// Copy a running RabbitMQ's definitions to DueMQ, and move its messages
    Migrate(duemq_migrate::Args),
    /// Measure any AMQP 0-9-1 broker
    Perf(Box<duemq_perf::Args>),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Manual { folder: PathBuf },
}

fn run() -> anyhow::Result<ExitCode> {
    let mut command = parse(None)?;
    if let Command::Serve(settings) = &command
        && let Some(file) = &settings.config
    {
        command = parse(Some(file))?;
    }
    match command {
        Command::Serve(settings) => serve::run(*settings),
        Command::Check(args) => repair::check(args),
        Command::Repair(args) => repair::repair(args),
        Command::Ctl(args) => Ok(duemq_ctl::run(*args, data_dir_in)),
        Command::Restore(restore) => restore.run().map(|()| ExitCode::SUCCESS),
        Command::LeaveCluster(leave) => leave.run().map(|()| ExitCode::SUCCESS),
        Command::Migrate(args) => duemq_migrate::run(args),
        Command::Perf(args) => duemq_perf::run(*args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(None)?, "duemq", &mut script);
            std::io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Manual { folder } => {
            std::fs::create_dir_all(&folder)?;
            clap_mangen::generate_to(command_line(None)?, folder)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// The whole command line, with the values of a settings file as its defaults.
fn command_line(file: Option<&Path>) -> anyhow::Result<clap::Command> {
    let cli = with_sources(Cli::command(), file)?;
    let serve = with_sources(cli.find_subcommand("serve").cloned().unwrap_or_default(), file)?;
    Ok(without_empty_variables(cli.mut_subcommand("serve", |_| serve)))
}

fn parse(file: Option<&Path>) -> anyhow::Result<Command> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments.first().is_some_and(|program| Path::new(program).ends_with("rabbitmqctl")) {
        arguments.splice(..1, ["duemq".into(), "ctl".into()]);
    }
    let matches = command_line(file)?.try_get_matches_from(&arguments).unwrap_or_else(|error| {
        if error.use_stderr() && arguments.get(1).is_some_and(|command| command == "ctl") {
            let _ = error.print();
            std::process::exit(duemq_ctl::Exit::Usage as i32);
        }
        error.exit()
    });
    let cli = Cli::from_arg_matches(&matches)?;
    Ok(cli.command.unwrap_or(Command::Serve(Box::new(cli.settings))))
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
