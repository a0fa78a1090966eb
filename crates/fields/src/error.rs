//! What can be wrong with encoded fields.

use crate::MAX_NESTING;

/// Bytes that are not a valid run of fields, field table or property list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    #[error("property flags {0:#06x} name properties that class basic does not have")]
    UnknownProperties(u16),
    #[error("{0} ends before its last field")]
    Truncated(&'static str),
    #[error("{0} has extra bytes after its last field")]
    TrailingBytes(&'static str),
    #[error("unknown field type '{}' in a table or array", .0.escape_ascii())]
    UnknownFieldType(u8),
    #[error("tables and arrays are nested more than {MAX_NESTING} deep")]
    NestedTooDeep,
}
