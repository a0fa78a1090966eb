//! Why a frame was not handled.

use std::fmt;

use duemq_core::{Error, Refusal, RefusalKind, Wait};
use duemq_wire::{FieldError, ReplyCode, WireError};

/// The code with which a refusal of the core closes a channel or a connection.
pub fn reply_code(kind: RefusalKind) -> ReplyCode {
    match kind {
        RefusalKind::NotFound => ReplyCode::NotFound,
        RefusalKind::Forbidden => ReplyCode::AccessRefused,
        RefusalKind::Locked => ReplyCode::ResourceLocked,
        RefusalKind::Invalid => ReplyCode::PreconditionFailed,
        RefusalKind::Malformed => ReplyCode::FrameError,
        RefusalKind::Exhausted => ReplyCode::ResourceError,
        RefusalKind::Forced | RefusalKind::Expired => ReplyCode::ConnectionForced,
    }
}

pub(crate) struct Exception {
    pub code: ReplyCode,
    pub text: String,
}

impl Exception {
    /// The text of a `close` method, cut to fit.
    pub fn reply_text(&self) -> String {
        let mut text = self.to_string();
        text.truncate(text.floor_char_boundary(255));
        text
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} - {}", self.code.name(), self.text)
    }
}

impl From<Refusal> for Exception {
    fn from(Refusal { kind, text }: Refusal) -> Self {
        Self { code: reply_code(kind), text }
    }
}

impl From<WireError> for Exception {
    fn from(error: WireError) -> Self {
        Self { code: error.reply_code(), text: error.to_string() }
    }
}

impl From<FieldError> for Exception {
    fn from(error: FieldError) -> Self {
        WireError::from(error).into()
    }
}

pub(crate) enum Halt {
    Failed(Box<Exception>),
    /// The frame is passed in again afterwards.
    Wait(Wait),
    /// Likewise, once messages are welcome again.
    Throttle,
}

impl Halt {
    #[cold]
    pub fn failed(exception: impl Into<Exception>) -> Self {
        Self::Failed(Box::new(exception.into()))
    }
}

macro_rules! fails_with {
    ($($source:ty),*) => {$(
        impl From<$source> for Halt {
            fn from(source: $source) -> Self {
                Self::failed(source)
            }
        }
    )*};
}

fails_with!(Exception, Refusal, WireError, FieldError);

impl From<Wait> for Halt {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal.into(),
            Error::Wait(wait) => wait.into(),
        }
    }
}

pub(crate) type Result<T = ()> = std::result::Result<T, Halt>;

/// `exception!(NotFound, "no queue {name}")`
macro_rules! exception {
    ($code:ident, $($text:tt)*) => {
        $crate::exception::Exception { code: duemq_wire::ReplyCode::$code, text: format!($($text)*) }
    };
}

/// Returns an [`exception!`].
macro_rules! fail {
    ($($arguments:tt)*) => {
        return Err($crate::exception::exception!($($arguments)*).into())
    };
}

pub(crate) use {exception, fail};
