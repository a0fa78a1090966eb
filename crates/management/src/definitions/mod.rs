//! Definitions in RabbitMQ's format: exporting them, and importing them.

mod export;
mod file;
mod import;
mod plan;
mod report;

pub use export::export;
pub use import::import;
pub use report::ImportReport;
