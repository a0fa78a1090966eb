//! The content of a message: its header frame, its properties and its body frames.

use crate::field::{Reader, Writer, field_type};
use crate::frame::write_frame;
use crate::{FRAME_OVERHEAD, Frame, FrameKind, WireError};

const BASIC_CLASS: u16 = 60;

/// The flag for a fifteenth property, and the one that announces more flags.
const UNUSED_FLAGS: u16 = 0b11;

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
            pub fn parse(raw: &'a [u8]) -> Result<Self, WireError> {
                let mut reader = Reader::new(raw, "a property list");
                let flags = reader.short()?;
                if flags & UNUSED_FLAGS != 0 {
                    return Err(WireError::UnknownProperties(flags));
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
}

/// The payload of a header frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub body_size: u64,
    /// Raw and not yet validated: see [`Properties::parse`].
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// Parses the payload of a header frame.
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, WireError> {
        let mut reader = Reader::new(payload, "a content header");
        let (class, _weight, body_size) = (reader.short()?, reader.short()?, reader.longlong()?);
        if class != BASIC_CLASS {
            return Err(WireError::BadContentClass(class));
        }
        Ok(Self { body_size, properties: reader.rest() })
    }
}

/// Appends a header frame with the raw `properties`, then `body` in frames of at most `frame_max` bytes (0: no limit).
///
/// The protocol has no way to split a header frame, so that one can be longer than `frame_max`.
#[inline]
pub fn write_content(out: &mut Vec<u8>, channel: u16, properties: &[u8], body: &[u8], frame_max: u32) {
    write_frame(out, FrameKind::Header, channel, |out| {
        Writer::new(out).long(u32::from(BASIC_CLASS) << 16).longlong(body.len() as u64).raw(properties);
    });
    let frame_max = if frame_max == 0 { u32::MAX } else { frame_max };
    for payload in body.chunks((frame_max as usize).saturating_sub(FRAME_OVERHEAD).max(1)) {
        Frame { kind: FrameKind::Body, channel, payload }.write(out);
    }
}
