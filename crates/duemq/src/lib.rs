//! The DueMQ server and its settings. The binary only parses the command line.

pub mod serve;
pub mod settings;
