//! The encoding of stored values: integers as varints, a byte as itself, a list or text after its length, an optional
//! value after a byte that says whether it is there, and a variant after its number.

use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::Bytes;
use duemq_fields::{Table, TableBuf};
use duemq_store::varint;
use smallvec::SmallVec;

pub(crate) struct Input<'a> {
    pub rest: &'a [u8],
    /// What `rest` lies in, if values may share it.
    pub owner: Option<&'a Bytes>,
}

pub(crate) trait Stored<'a>: Sized {
    fn put(&self, out: &mut Vec<u8>);

    /// `None` if the input is not such a value.
    fn take(input: &mut Input<'a>) -> Option<Self>;

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    /// From bytes that begin with it.
    fn decode_start(bytes: &'a [u8]) -> Option<Self> {
        Self::take(&mut Input { rest: bytes, owner: None })
    }

    /// From bytes that hold nothing else.
    fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Input { rest: bytes, owner: None };
        Self::take(&mut input).filter(|_| input.rest.is_empty())
    }
}

impl<'a> Input<'a> {
    #[inline]
    pub fn take<T: Stored<'a>>(&mut self) -> Option<T> {
        T::take(self)
    }

    /// A last part that is left out while it has its default.
    #[inline]
    pub fn take_if_any<T: Stored<'a> + Default>(&mut self) -> Option<T> {
        if self.rest.is_empty() { Some(T::default()) } else { self.take() }
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.take::<u64>()?).map(|_| item(self)).collect()
    }
}

/// Fixes the order of a struct's stored fields, whatever their order in the live type.
macro_rules! stored_struct {
    ($name:ident $(<$life:lifetime>)? { $($field:tt),* }) => {
        impl<'a> Stored<'a> for $name $(<$life>)? {
            #[inline(always)]
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            #[inline]
            fn take(input: &mut Input<'a>) -> Option<Self> {
                Some(Self { $($field: input.take()?),* })
            }
        }
    };
}

/// Fixes the numbers of an enum's variants, and the order of their fields. `earlier` reads numbers that are no
/// longer written.
macro_rules! stored_enum {
    ($name:ident $(<$life:lifetime>)? { $($number:literal => $variant:ident { $($field:ident),* }),* $(,)? } $(earlier $earlier:path)?) => {
        impl<'a> Stored<'a> for $name $(<$life>)? {
            #[inline(always)]
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant { $($field),* } => {
                        out.push($number);
                        $($field.put(out);)*
                    })*
                }
            }

            #[inline]
            fn take(input: &mut Input<'a>) -> Option<Self> {
                match input.take::<u8>()? {
                    $($number => Some(Self::$variant { $($field: input.take()?),* }),)*
                    _number => None $(.or_else(|| $earlier(_number, input)))?,
                }
            }
        }
    };
}

pub(crate) use {stored_enum, stored_struct};

impl Stored<'_> for u8 {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    #[inline]
    fn take(input: &mut Input) -> Option<Self> {
        input.rest.split_off_first().copied()
    }
}

impl Stored<'_> for u64 {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        varint::put(out, *self);
    }

    #[inline]
    fn take(input: &mut Input) -> Option<Self> {
        varint::take(&mut input.rest)
    }
}

/// Stores a type as another.
macro_rules! stored_as {
    ($name:ty, $other:ty, $to:expr, $from:expr) => {
        impl<'a> Stored<'a> for $name {
            #[inline(always)]
            fn put(&self, out: &mut Vec<u8>) {
                let to: for<'v> fn(&'v Self) -> _ = $to;
                to(self).put(out);
            }

            #[inline]
            fn take(input: &mut Input<'a>) -> Option<Self> {
                input.take::<$other>().and_then($from)
            }
        }
    };
}

stored_as!(bool, u8, |flag| u8::from(*flag), |byte| (byte < 2).then_some(byte == 1));
stored_as!(u32, u64, |number| u64::from(*number), |number| number.try_into().ok());
stored_as!(NonZeroU64, u64, |number| number.get(), NonZeroU64::new);
stored_as!(i64, u64, |number| varint::zigzag(*number), |number| Some(varint::unzigzag(number)));

impl<'a> Stored<'a> for &'a [u8] {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend_from_slice(self);
    }

    #[inline]
    fn take(input: &mut Input<'a>) -> Option<Self> {
        let len = input.take::<u64>()?;
        input.rest.split_off(..usize::try_from(len).ok()?)
    }
}

impl<'a> Stored<'a> for &'a str {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_bytes().put(out);
    }

    fn take(input: &mut Input<'a>) -> Option<Self> {
        str::from_utf8(input.take()?).ok()
    }
}

impl Stored<'_> for String {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_str().put(out);
    }

    fn take(input: &mut Input) -> Option<Self> {
        input.take::<&str>().map(Self::from)
    }
}

impl Stored<'_> for Arc<str> {
    fn put(&self, out: &mut Vec<u8>) {
        (&**self).put(out);
    }

    fn take(input: &mut Input) -> Option<Self> {
        input.take::<&str>().map(Self::from)
    }
}

impl Stored<'_> for Bytes {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        (&self[..]).put(out);
    }

    #[inline]
    fn take(input: &mut Input) -> Option<Self> {
        let bytes = input.take()?;
        Some(input.owner.map_or_else(|| Self::copy_from_slice(bytes), |owner| owner.slice_ref(bytes)))
    }
}

impl Stored<'_> for TableBuf {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_table().as_bytes().put(out);
    }

    fn take(input: &mut Input) -> Option<Self> {
        Table::parse(input.take()?).ok().map(Self::from)
    }
}

impl<const LEN: usize> Stored<'_> for [u8; LEN] {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    fn take(input: &mut Input) -> Option<Self> {
        input.rest.split_off(..LEN)?.try_into().ok()
    }
}

impl<'a, T: Stored<'a>> Stored<'a> for Option<T> {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    #[inline]
    fn take(input: &mut Input<'a>) -> Option<Self> {
        if input.take()? { input.take().map(Some) } else { Some(None) }
    }
}

impl<'a, A: Stored<'a>, B: Stored<'a>> Stored<'a> for (A, B) {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    #[inline]
    fn take(input: &mut Input<'a>) -> Option<Self> {
        Some((input.take()?, input.take()?))
    }
}

#[inline(always)]
fn put_list<'a>(items: &[impl Stored<'a>], out: &mut Vec<u8>) {
    (items.len() as u64).put(out);
    items.iter().for_each(|item| item.put(out));
}

impl<'a, T: Stored<'a>> Stored<'a> for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(self, out);
    }

    fn take(input: &mut Input<'a>) -> Option<Self> {
        input.list(Input::take)
    }
}

impl<'a, T: Stored<'a>> Stored<'a> for SmallVec<[T; 1]> {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        put_list(self, out);
    }

    #[inline]
    fn take(input: &mut Input<'a>) -> Option<Self> {
        (0..input.take::<u64>()?).map(|_| input.take()).collect()
    }
}
