//! Errors that decide the exit code.

use std::fmt;
use std::process::ExitCode;

/// The codes of sysexits(3), as rabbitmqctl uses them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Usage = 64,
    BadData = 65,
    NoUser = 67,
    /// The broker cannot be reached, or it refuses.
    Unavailable = 69,
    Software = 70,
    TimedOut = 75,
    NoPermission = 77,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub exit: Exit,
    text: String,
}

impl Exit {
    pub(crate) fn because(self, text: impl fmt::Display) -> anyhow::Error {
        Failure { exit: self, text: text.to_string() }.into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Failure {}
