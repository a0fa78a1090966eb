//! The command line.

use std::ffi::OsStr;
use std::path::PathBuf;

use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use clap::error::ErrorKind;
use clap::value_parser;

use crate::client::Secret;
use crate::overrides::Overrides;
use crate::workload::Workload;

/// Measure running AMQP 0-9-1 brokers, alone or side by side
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// The workloads to run
    #[arg(value_name = "WORKLOAD", default_value = "flow", value_parser = WorkloadParser)]
    workloads: Vec<Workload>,

    /// Run the workloads from flow to hold
    #[arg(long, conflicts_with = "workloads")]
    all: bool,

    /// A running broker; repeat the flag to compare several with the first; amqp10:// carries the load over AMQP 1.0
    #[arg(long = "broker", value_name = "[NAME=]URL", default_value = "amqp://127.0.0.1:5672")]
    #[arg(env = "DUEMQ_PERF_BROKER", hide_env_values = true)]
    pub(crate) brokers: Vec<Secret>,

    /// The process of a broker on this machine, to report its CPU time and peak memory (Linux)
    #[arg(long = "pid", value_name = "[NAME=]PID")]
    pub(crate) pids: Vec<String>,

    /// Run everything this many times and report medians
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub(crate) repeat: u32,

    /// Print JSON in place of the table
    #[arg(long)]
    pub(crate) json: bool,

    /// Draw the results as a chart
    #[arg(long, value_name = "FILE.svg")]
    pub(crate) chart: Option<PathBuf>,

    /// Run nothing, and show the results that --json printed earlier; repeat the flag to merge files
    #[arg(long, value_name = "FILE.json", conflicts_with_all = ["workloads", "all", "repeat", "Overrides"])]
    pub(crate) from: Vec<PathBuf>,

    #[command(flatten, next_help_heading = "Shape (each flag overrides the workload's own value)")]
    pub(crate) overrides: Overrides,
}

impl Args {
    pub(crate) fn workloads(&self) -> Vec<Workload> {
        if self.all { Workload::standard() } else { self.workloads.clone() }
    }
}

/// Parses a workload's name. Unlike clap's own parser, it does not echo a URL put in its place, password and all.
#[derive(Clone)]
struct WorkloadParser;

impl TypedValueParser for WorkloadParser {
    type Value = Workload;

    fn parse_ref(&self, cmd: &clap::Command, arg: Option<&clap::Arg>, value: &OsStr) -> Result<Workload, clap::Error> {
        if value.to_string_lossy().contains([':', '@']) {
            return Err(cmd.clone().error(ErrorKind::InvalidValue, "a URL is not a workload; put --broker before it"));
        }
        EnumValueParser::new().parse_ref(cmd, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        use clap::ValueEnum;
        Some(Box::new(Workload::value_variants().iter().filter_map(ValueEnum::to_possible_value)))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Debug, Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }

    fn parse(line: &str) -> Result<Args, clap::Error> {
        Command::try_parse_from(line.split(' ')).map(|command| command.args)
    }

    #[test]
    fn all_means_the_workloads_from_flow_to_hold() {
        let workloads = parse("perf --all").unwrap().workloads();
        assert_eq!((workloads.len(), workloads[0], workloads[10]), (11, Workload::Flow, Workload::Hold));
    }

    #[test]
    fn saved_results_cannot_be_given_another_shape() {
        assert!(parse("perf --from a.json --chart a.svg").is_ok());
        assert_eq!(parse("perf --from a.json --size 1").unwrap_err().kind(), ErrorKind::ArgumentConflict);
    }

    #[test]
    fn a_password_shows_neither_in_an_error_nor_in_debug_output() {
        assert!(!parse("perf amqp://ann:sesame@mq").unwrap_err().to_string().contains("sesame"));
        assert!(!format!("{:?}", parse("perf --broker amqp://ann:sesame@mq").unwrap()).contains("sesame"));
    }
}
