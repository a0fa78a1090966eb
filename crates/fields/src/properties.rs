//! The properties of a message.

use crate::{FieldError, Reader, Writer, field_type};

/// The flag that announces more flags.
const UNUSED_FLAGS: u16 = 0b01;
const ENVELOPE_FLAG: u8 = 0b10;

/// What a message that was published over AMQP 1.0 needs beside its body, to come out as it came in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// How the body lay in its sections.
    pub framing: u8,
    /// The message annotations, the properties and the application properties, as they were sent.
    pub head: &'a [u8],
}

/// Declares the properties in wire order, each with its bit in the flags.
macro_rules! properties {
    ($($(#[$doc:meta])* $bit:literal $field:ident: $kind:ident,)*) => {
        /// The properties of a message, borrowed from their raw form: the flags, then the property list.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $($(#[$doc])* pub $field: Option<field_type!($kind, 'a)>,)*
        }

        impl<'a> Properties<'a> {
            /// Parses and validates the raw form.
            #[inline]
            pub fn parse(raw: &'a [u8]) -> Result<Self, FieldError> {
                let mut reader = Reader::new(raw, "a property list");
                let flags = reader.short()?;
                if flags & UNUSED_FLAGS != 0 {
                    return Err(FieldError::UnknownProperties(flags));
                }
                let properties = Self {
                    $($field: if flags & (1 << $bit) == 0 { None } else { Some(reader.$kind()?) },)*
                };
                reader.finish()?;
                Ok(properties)
            }

            /// Appends the raw form. Short strings are cut at 255 bytes.
            #[inline]
            pub fn write(&self, out: &mut Vec<u8>) {
                let mut writer = Writer::new(out);
                writer.short($((u16::from(self.$field.is_some()) << $bit))|*);
                $(if let Some(value) = self.$field {
                    writer.$kind(value);
                })*
            }
        }
    };
}

properties! {
    15 content_type: shortstr,
    14 content_encoding: shortstr,
    13 headers: table,
    12 delivery_mode: octet,
    11 priority: octet,
    10 correlation_id: shortstr,
    9 reply_to: shortstr,
    8 expiration: shortstr,
    7 message_id: shortstr,
    6 timestamp: longlong,
    /// The property that the specification calls `type`.
    5 kind: shortstr,
    4 user_id: shortstr,
    3 app_id: shortstr,
    2 cluster_id: shortstr,
    /// The broker's own, in the place of a fifteenth property. No client of AMQP 0-9-1 sends or sees it.
    1 envelope: envelope,
}

impl Properties<'_> {
    /// From the flags of the raw form alone.
    #[inline]
    pub fn have_envelope(raw: &[u8]) -> bool {
        raw.get(1).is_some_and(|flags| flags & ENVELOPE_FLAG != 0)
    }
}
