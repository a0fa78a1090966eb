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

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub(crate) struct Failure {
    pub exit: Exit,
    /// The broker was reached, and will answer the same again.
    pub is_final: bool,
    pub text: String,
}

impl Exit {
    pub(crate) fn because(self, text: impl fmt::Display) -> anyhow::Error {
        Failure { exit: self, is_final: false, text: text.to_string() }.into()
    }
}
