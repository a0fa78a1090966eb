//! Reply codes, and what can be wrong with bytes from a peer.

use duemq_fields::FieldError;

macro_rules! reply_codes {
    ($($variant:ident = $code:literal, $name:literal;)*) => {
        /// The reason given in `connection.close`, `channel.close` and `basic.return`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u16)]
        pub enum ReplyCode {
            $(#[doc = $name] $variant = $code,)*
        }

        impl ReplyCode {
            /// The name that starts a reply text, such as `NOT_FOUND`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

reply_codes! {
    Success = 200, "REPLY_SUCCESS";
    ContentTooLarge = 311, "CONTENT_TOO_LARGE";
    NoRoute = 312, "NO_ROUTE";
    NoConsumers = 313, "NO_CONSUMERS";
    ConnectionForced = 320, "CONNECTION_FORCED";
    InvalidPath = 402, "INVALID_PATH";
    AccessRefused = 403, "ACCESS_REFUSED";
    NotFound = 404, "NOT_FOUND";
    ResourceLocked = 405, "RESOURCE_LOCKED";
    PreconditionFailed = 406, "PRECONDITION_FAILED";
    FrameError = 501, "FRAME_ERROR";
    SyntaxError = 502, "SYNTAX_ERROR";
    CommandInvalid = 503, "COMMAND_INVALID";
    ChannelError = 504, "CHANNEL_ERROR";
    UnexpectedFrame = 505, "UNEXPECTED_FRAME";
    ResourceError = 506, "RESOURCE_ERROR";
    NotAllowed = 530, "NOT_ALLOWED";
    NotImplemented = 540, "NOT_IMPLEMENTED";
    InternalError = 541, "INTERNAL_ERROR";
}

impl ReplyCode {
    /// The number on the wire.
    pub fn code(self) -> u16 {
        self as u16
    }

    /// Whether this is a hard error, which ends the connection and not just the channel.
    pub fn closes_connection(self) -> bool {
        matches!(self, Self::ConnectionForced | Self::InvalidPath) || self.code() >= 500
    }
}

/// Bytes that are not valid AMQP 0-9-1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("unknown frame type {0}; expected 1 (method), 2 (header), 3 (body) or 8 (heartbeat)")]
    UnknownFrameKind(u8),
    #[error("frame too large: a payload of {size} bytes does not fit the negotiated frame_max of {frame_max}")]
    FrameTooLarge { size: u32, frame_max: u32 },
    #[error("a frame ends with {0:#04x} and not with 0xce; its size field is probably wrong")]
    BadFrameEnd(u8),
    #[error("unknown method {method} of class {class}")]
    UnknownMethod { class: u16, method: u16 },
    #[error("a content header names class {0}; only class 60 (basic) has content")]
    BadContentClass(u16),
    #[error(transparent)]
    Field(#[from] FieldError),
}

impl WireError {
    /// The code to close the connection with. RabbitMQ reports all that it cannot decode as a frame error.
    pub fn reply_code(&self) -> ReplyCode {
        match self {
            Self::BadContentClass(_) => ReplyCode::UnexpectedFrame,
            _ => ReplyCode::FrameError,
        }
    }
}
