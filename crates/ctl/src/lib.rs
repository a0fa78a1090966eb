//! `duemq ctl`: rabbitmqctl's commands, options, output and exit codes, as a client of the management HTTP API.

mod client;
mod commands;
mod endpoint;
mod failure;
mod output;
pub mod socket;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

pub use self::client::Client;
pub use self::commands::{BUILT_IN_PLUGINS, log_level, size_in_bytes};
use self::commands::{Command, Session};
use self::endpoint::Endpoint;
pub use self::failure::Exit;
use self::failure::Failure;
use self::output::{Formatter, Output};

/// Reads the data folder out of a settings file.
pub type DataDirOf = fn(&Path) -> anyhow::Result<PathBuf>;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[command(next_help_heading = "General options")]
struct Options {
    /// A broker's HTTP API, as http[s]://user:password@host:port [env: DUEMQ_URL]
    #[arg(long, global = true, conflicts_with_all = ["broker_data_dir", "broker_config"])]
    url: Option<String>,
    /// The data folder of a broker on this machine [env: DUEMQ_DATA_DIR]
    // Under the server's own ids, these two would take on the server's defaults.
    #[arg(id = "broker_data_dir", long = "data-dir", global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The settings file of a broker on this machine [env: DUEMQ_CONFIG]
    #[arg(id = "broker_config", long = "config", global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The virtual host [default: /]
    #[arg(short = 'p', long, global = true)]
    vhost: Option<String>,
    /// Leave out informational messages
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Leave out informational messages and table headers
    #[arg(short, long, global = true)]
    silent: bool,
    /// Leave out table headers
    #[arg(long, global = true)]
    no_table_headers: bool,
    #[arg(long, global = true, hide = true, overrides_with = "no_table_headers")]
    table_headers: bool,
    /// The form of the output
    #[arg(long, global = true, default_value = "table", ignore_case = true)]
    formatter: Formatter,
    /// How long to wait for each answer [default: no limit]
    #[arg(short, long, global = true, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    timeout: Option<Duration>,
    /// Accepted and ignored. Choose the broker with --url, --data-dir or --config
    #[arg(short, long, global = true)]
    node: Option<String>,
    #[arg(short, long, global = true, hide = true)]
    longnames: bool,
    #[arg(long, global = true, hide = true)]
    erlang_cookie: Option<String>,
    #[arg(long, hide = true)]
    as_rabbitmqctl: Option<String>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text {
        "infinity" | "-1" => Ok(Duration::MAX),
        _ => text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or("expected seconds"),
    }
}

/// `volume` is where a broker that stands in for RabbitMQ would have its data.
pub fn run(args: Args, data_dir_of: DataDirOf, volume: PathBuf) -> ExitCode {
    match execute(args, data_dir_of, volume) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of the output has seen enough, as `head` does.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("Error:\n{}", duemq_wire::printable(format!("{error:#}")));
            error.downcast_ref::<Failure>().map_or(Exit::Software, |failure| failure.exit).into()
        }
    }
}

fn execute(Args { command, options }: Args, data_dir_of: DataDirOf, volume: PathBuf) -> anyhow::Result<()> {
    let omits_headers = options.as_rabbitmqctl.is_some() && command.has_no_usual_header() && !options.table_headers;
    let session = Session {
        client: Client::new(Endpoint::choose(&options, data_dir_of, volume)?, options.timeout)?.into(),
        output: Output {
            formatter: options.formatter,
            is_quiet: options.quiet || options.silent,
            has_headers: !(options.no_table_headers || options.silent || omits_headers),
            has_written: false.into(),
        },
        chosen_vhost: options.vhost,
        as_rabbitmqctl: options.as_rabbitmqctl,
    };
    command.run(&session)?;
    session.confirm("result")
}
