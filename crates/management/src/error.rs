//! Why an operation was not done. Each text is fit to be shown to the user.

use duemq_core::{PatternError, Refusal, RefusalKind};
use duemq_engine::Stopped;
use duemq_store::StoreError;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    InvalidPaging(String),
    #[error("{0}")]
    PageOutOfRange(String),
    /// Also when the user was deleted, or given another password, after signing in.
    #[error("wrong user name or password")]
    Unauthenticated,
    #[error("{0}")]
    Forbidden(String),
    /// A publish that the exchange, or the user's permissions on it, do not allow.
    #[error("{0}")]
    PublishRefused(String),
    /// The object that was asked for, such as "queue 'orders'".
    #[error("there is no {0}")]
    Missing(String),
    /// The vhost in which something was to be done.
    #[error("there is no vhost '{}'", .0.escape_debug())]
    NoVhost(String),
    #[error("Refusing to delete virtual host '{}' because it is protected from deletion", .0.escape_debug())]
    Protected(String),
    /// Something else that the request refers to.
    #[error("{0}")]
    NotFound(String),
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    pub fn missing(kind: &str, name: &str) -> Self {
        Self::Missing(format!("{kind} '{}'", name.escape_debug()))
    }
}

/// For a removal that says whether there was something to remove.
pub fn found(was_there: bool, kind: &str, name: &str) -> Result<()> {
    was_there.then_some(()).ok_or_else(|| Error::missing(kind, name))
}

/// Returns an [`Error::Invalid`].
macro_rules! invalid {
    ($($text:tt)*) => {
        return Err($crate::Error::Invalid(format!($($text)*)).into())
    };
}

pub(crate) use invalid;

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal.kind {
            RefusalKind::Forbidden => Self::Forbidden(refusal.text),
            RefusalKind::NotFound => Self::NotFound(refusal.text),
            RefusalKind::Exhausted => Self::Unavailable(refusal.text),
            _ => Self::Invalid(refusal.text),
        }
    }
}

impl From<Stopped> for Error {
    fn from(stopped: Stopped) -> Self {
        Self::Unavailable(stopped.to_string())
    }
}

impl From<PatternError> for Error {
    fn from(error: PatternError) -> Self {
        Refusal::from(error).into()
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}
