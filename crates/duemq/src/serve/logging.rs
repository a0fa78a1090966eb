//! The log, on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::settings::LogFormat;

pub fn start(level: LevelFilter, format: LogFormat) {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level);
    // The cluster says what matters in its own words. Raft's account has several lines for each retry.
    let raft = if level >= LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    let sources = Targets::new().with_default(level).with_target("openraft", raft);
    match format {
        LogFormat::Text => log.finish().with(sources).init(),
        LogFormat::Json => log.json().flatten_event(true).finish().with(sources).init(),
    }
}
