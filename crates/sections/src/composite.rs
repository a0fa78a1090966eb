//! The Rust types of fields, and a macro that declares a composite type once for both directions.

use crate::{Encoder, Item};

pub trait Encode {
    fn encode(self, out: &mut Encoder);

    /// Such fields are left out at the end of a composite.
    #[inline(always)]
    fn is_absent(&self) -> bool {
        false
    }
}

pub trait Decode<'a>: Sized {
    /// `None` if the item has another type.
    fn decode(item: Item<'a>) -> Option<Self>;
}

/// A string, which is not checked to be UTF-8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Text<'a>(pub &'a [u8]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Symbol<'a>(pub &'a [u8]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Binary<'a>(pub &'a [u8]);

/// Epoch milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timestamp(pub i64);

/// A field that may hold one symbol or several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbols<'a> {
    Given(&'a [&'a str]),
    Read(Item<'a>),
}

impl Default for Symbols<'_> {
    fn default() -> Self {
        Self::Given(&[])
    }
}

impl Symbols<'_> {
    pub fn contains(self, name: &str) -> bool {
        match self {
            Self::Given(all) => all.contains(&name),
            Self::Read(item) => item.has_symbol(name),
        }
    }
}

macro_rules! encodes {
    ($($type:ty => |$value:pat_param, $out:ident| $body:expr;)*) => {$(
        impl Encode for $type {
            #[inline(always)]
            fn encode(self, $out: &mut Encoder) {
                let $value = self;
                $body
            }
        }
    )*};
}

encodes! {
    bool => |set, out| out.fixed(if set { 0x41 } else { 0x42 }, []);
    u8 => |number, out| out.fixed(0x50, [number]);
    u16 => |number, out| out.fixed(0x60, number.to_be_bytes());
    u32 => |number, out| match number {
        0 => out.fixed(0x43, []),
        1..=255 => out.fixed(0x52, [number as u8]),
        _ => out.fixed(0x70, number.to_be_bytes()),
    };
    u64 => |number, out| out.fixed(0x80, number.to_be_bytes());
    i64 => |number, out| out.fixed(0x81, number.to_be_bytes());
    &str => |text, out| out.variable(0xa1, text.as_bytes());
    Text<'_> => |Text(text), out| out.variable(0xa1, text);
    Symbol<'_> => |Symbol(name), out| out.variable(0xa3, name);
    Binary<'_> => |Binary(bytes), out| out.variable(0xa0, bytes);
    Timestamp => |Timestamp(time), out| out.fixed(0x83, time.to_be_bytes());
    Item<'_> => |item, out| out.item(item);
    Symbols<'_> => |symbols, out| match symbols {
        Symbols::Given(all) => _ = out.array_of_text(0xb3, all.iter().map(|name| name.as_bytes())),
        Symbols::Read(item) => out.item(item),
    };
}

macro_rules! decodes {
    ($($type:ty => |$item:ident| $body:expr;)*) => {$(
        impl<'a> Decode<'a> for $type {
            #[inline(always)]
            fn decode($item: Item<'a>) -> Option<Self> {
                $body
            }
        }
    )*};
}

decodes! {
    bool => |item| item.as_bool().or(item.is_null().then_some(false));
    u8 => |item| item.as_unsigned()?.try_into().ok();
    u16 => |item| item.as_unsigned()?.try_into().ok();
    u32 => |item| item.as_unsigned()?.try_into().ok();
    u64 => |item| item.as_unsigned();
    Text<'a> => |item| item.as_text().map(Text);
    Symbol<'a> => |item| item.as_text().map(Symbol);
    Binary<'a> => |item| item.as_binary().map(Binary);
    Timestamp => |item| item.as_timestamp().map(Timestamp);
    Item<'a> => |item| Some(item);
    Symbols<'a> => |item| Some(Symbols::Read(item));
}

impl<T: Encode> Encode for Option<T> {
    #[inline(always)]
    fn encode(self, out: &mut Encoder) {
        match self {
            Some(value) => value.encode(out),
            None => out.fixed(Item::NULL.code, []),
        }
    }

    #[inline(always)]
    fn is_absent(&self) -> bool {
        self.is_none()
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Option<T> {
    #[inline(always)]
    fn decode(item: Item<'a>) -> Option<Self> {
        if item.is_null() { Some(None) } else { T::decode(item).map(Some) }
    }
}

impl<'a> Item<'a> {
    /// The fields of a composite.
    #[inline(always)]
    pub fn fields(self) -> Result<crate::Items<'a>, crate::DecodeError> {
        if self.is_list() { self.open() } else { Err(crate::DecodeError::Expected("a list of fields")) }
    }
}

/// Declares a described list: its descriptor, and its fields in order. Any after those are ignored.
#[macro_export]
macro_rules! composite {
    ($(#[$doc:meta])* $code:literal $name:ident $(<$life:lifetime>)? { $($(#[$about:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name $(<$life>)? {
            $($(#[$about])* pub $field: $type,)*
        }

        impl $(<$life>)? $name $(<$life>)? {
            pub const CODE: u64 = $code;

            /// From the list that the descriptor describes.
            #[inline(always)]
            pub fn read(list: $crate::Item $(<$life>)?) -> Result<Self, $crate::DecodeError> {
                let mut fields = list.fields()?;
                Ok(Self {$(
                    $field: $crate::Decode::decode(fields.try_next()?.unwrap_or($crate::Item::NULL))
                        .ok_or($crate::DecodeError::BadField(concat!(stringify!($name), ".", stringify!($field))))?,
                )*})
            }
        }

        impl<'a> $crate::Decode<'a> for $name $(<$life>)? {
            fn decode(item: $crate::Item<'a>) -> Option<Self> {
                Self::read(item.as_described().filter(|(code, _)| *code == Self::CODE)?.1).ok()
            }
        }

        impl $(<$life>)? $crate::Encode for $name $(<$life>)? {
            #[inline(always)]
            fn encode(self, out: &mut $crate::Encoder) {
                let absent = [$($crate::Encode::is_absent(&self.$field)),*];
                let mut present = 0..absent.iter().rposition(|is_absent| !is_absent).map_or(0, |last| last + 1);
                out.descriptor($code).list(|fields| {
                    $(if present.next().is_some() {
                        fields.put(self.$field);
                    })*
                });
            }
        }
    };
}
