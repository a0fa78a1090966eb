//! The DueMQ server and its commands. The binary only parses the command line.

pub mod engine;
mod http;
pub mod passwords;
pub mod serve;
