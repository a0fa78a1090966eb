//! The DueMQ server and its commands. The binary only parses the command line.

mod http;
pub mod serve;
