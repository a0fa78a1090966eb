//! The DueMQ server and its settings. The binary only parses the command line.

pub mod backup;
mod certificates;
mod folders;
pub mod leave_cluster;
mod open_files;
pub mod owner;
pub mod repair;
pub mod serve;
pub mod settings;
