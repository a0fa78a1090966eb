//! The `duemq` command.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use duemq::settings::{
    Defaults, Settings, data_dir_in, is_as_rabbitmq, rabbitmq, with_sources, without_empty_variables,
};
use duemq::{repair, serve};

/// Bodies are allocated on one thread and freed on another, in sizes for which the system's allocator keeps asking the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    let arguments = arguments();
    if let [program, serve, as_rabbitmq, flag] = &arguments[..]
        && flag == "-detached"
    {
        let mut server = std::process::Command::new(std::env::current_exe()?);
        server
            .arg0(program)
            .args([serve, as_rabbitmq])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        return Ok(server.process_group(0).spawn().map(|_| ExitCode::SUCCESS)?);
    }
    let mut command = parse(&arguments, &Defaults::default())?;
    if let Command::Serve(settings) = &command {
        let (defaults, inherited) = Defaults::read(settings.config.as_deref(), settings.as_rabbitmq)?;
        command = parse(&arguments, &defaults)?;
        if let Command::Serve(settings) = &mut command {
            settings.inherited = inherited;
        }
    }
    match command {
        Command::Serve(settings) => serve::run(*settings),
        Command::Check(args) => repair::check(args),
        Command::Repair(args) => repair::repair(args),
        Command::Ctl(args) => Ok(duemq_ctl::run(*args, data_dir_in, rabbitmq::data_dir())),
        Command::Restore(restore) => restore.run().map(|()| ExitCode::SUCCESS),
        Command::LeaveCluster(leave) => leave.run().map(|()| ExitCode::SUCCESS),
        Command::Migrate(args) => duemq_migrate::run(args),
        Command::Perf(args) => duemq_perf::run(*args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(&Defaults::default()), "duemq", &mut script);
            std::io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Manual { folder } => {
            std::fs::create_dir_all(&folder)?;
            clap_mangen::generate_to(command_line(&Defaults::default()), folder)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// The whole command line, with the values of the settings files as its defaults.
fn command_line(defaults: &Defaults) -> clap::Command {
    let cli = with_sources(Cli::command(), defaults).mut_subcommand("serve", |serve| with_sources(serve, defaults));
    without_empty_variables(if is_as_rabbitmq() { cli.mut_subcommands(with_volume) } else { cli })
}

/// Has `check` and its like find the data where the broker puts it.
fn with_volume(command: clap::Command) -> clap::Command {
    if command.get_name() == "serve" {
        return command;
    }
    command.mut_args(|arg| match arg.get_env().is_some_and(|name| name == "DUEMQ_DATA_DIR") {
        true => arg.required(false).default_value(rabbitmq::data_dir().into_os_string()),
        false => arg,
    })
}

/// A link with the name of one of RabbitMQ's programs stands for a command.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let as_rabbitmqctl = format!("--as-rabbitmqctl={}", duemq_core::Config::default().version);
    let command: &[&str] = match arguments.first().and_then(|program| Path::new(program).file_name()?.to_str()) {
        Some("rabbitmqctl" | "rabbitmq-diagnostics") => &["duemq", "ctl", &as_rabbitmqctl],
        Some("rabbitmq-plugins") => &["duemq", "ctl", &as_rabbitmqctl, "plugins"],
        Some("rabbitmq-server") => &["duemq", "serve", "--as-rabbitmq"],
        _ => return arguments,
    };
    arguments.splice(..1, command.iter().map(OsString::from));
    arguments
}

fn parse(arguments: &[OsString], defaults: &Defaults) -> anyhow::Result<Command> {
    let matches = command_line(defaults).try_get_matches_from(arguments).unwrap_or_else(|error| {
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
