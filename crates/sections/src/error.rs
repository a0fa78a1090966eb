//! What can be wrong with encoded values.

use crate::{MAX_NESTING, MOST_HEAD_BYTES};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a value ends before its last byte")]
    Truncated,
    #[error("unknown type code {0:#04x}")]
    UnknownType(u8),
    #[error("the count of a list, map or array does not agree with its size")]
    WrongCount,
    #[error("values are nested more than {MAX_NESTING} deep")]
    NestedTooDeep,
    #[error("arrays of types that take no bytes have too many elements")]
    TooManyElements,
    #[error("expected {0}")]
    Expected(&'static str),
    /// With the name of the composite type and that of the field.
    #[error("the field {0} is missing or has the wrong type")]
    BadField(&'static str),
    #[error("message has no body")]
    NoBody,
    #[error("the sections before the body take more than {MOST_HEAD_BYTES} bytes")]
    HeadTooLarge,
}
