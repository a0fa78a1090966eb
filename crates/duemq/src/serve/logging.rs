//! The log, on standard error.

use tracing::level_filters::LevelFilter;

use crate::settings::LogFormat;

pub fn start(level: LevelFilter, format: LogFormat) {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}
