//! The `duemq` command.

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use duemq::serve;

/// A message broker that keeps time. Without a command, it serves.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::Args),
    /// Measure any AMQP 0-9-1 broker
    Perf(Box<duemq_perf::Args>),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command.unwrap_or(Command::Serve(cli.serve)) {
        Command::Serve(args) => serve::run(args).map(|()| ExitCode::SUCCESS),
        Command::Perf(args) => duemq_perf::run(*args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
