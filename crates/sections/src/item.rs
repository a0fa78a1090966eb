//! An encoded value, read where it lies.

use crate::DecodeError;

/// How deep lists, maps, arrays and described values may nest. It bounds the stack of any code that walks them.
pub const MAX_NESTING: usize = 32;
/// Some types take no bytes, so that an array's size does not bound its count. It may exceed the size by this much.
const MOST_EMPTY_ELEMENTS: usize = 16;
/// Likewise for all that is inside a value. Each of them takes up to nine bytes in AMQP 0-9-1.
pub(crate) const MOST_EMPTY_VALUES: usize = 64;

pub(crate) const DESCRIBED: u8 = 0x00;

/// The symbols that may stand for the descriptors from 0x10, 0x1d, 0x23, 0x40 and 0x70 on.
const DESCRIPTORS: [(u64, &[&str]); 5] = [
    (0x10, &["open", "begin", "attach", "flow", "transfer", "disposition", "detach", "end", "close"]),
    (0x1d, &["error"]),
    (0x23, &["received", "accepted", "rejected", "released", "modified", "source", "target"]),
    (0x40, &["sasl-mechanisms", "sasl-init", "sasl-challenge", "sasl-response", "sasl-outcome"]),
    (
        0x70,
        &[
            "header",
            "delivery-annotations",
            "message-annotations",
            "properties",
            "application-properties",
            "data",
            "amqp-sequence",
            "amqp-value",
            "footer",
        ],
    ),
];

/// Its edges are known, and nothing of what is inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    pub(crate) code: u8,
    /// What follows the code and any size.
    pub(crate) data: &'a [u8],
}

/// The value of a type at the start of `input`, and the rest.
#[inline(always)]
fn split_data(code: u8, input: &[u8]) -> Result<(Item<'_>, &[u8]), DecodeError> {
    let (size, input) = match code >> 4 {
        0x4 => (0, input),
        width @ 0x5..=0x9 => (1 << (width - 5), input),
        0xa | 0xc | 0xe => {
            input.split_first().map(|(size, rest)| (*size as usize, rest)).ok_or(DecodeError::Truncated)?
        }
        0xb | 0xd | 0xf => {
            let (size, rest) = input.split_first_chunk().ok_or(DecodeError::Truncated)?;
            (u32::from_be_bytes(*size) as usize, rest)
        }
        _ => return Err(DecodeError::UnknownType(code)),
    };
    let (data, rest) = input.split_at_checked(size).ok_or(DecodeError::Truncated)?;
    Ok((Item { code, data }, rest))
}

/// Passes any descriptors, and gives the code of the type that they describe.
#[inline]
fn split_constructor(mut input: &[u8]) -> Result<(u8, &[u8]), DecodeError> {
    loop {
        input = match input {
            [DESCRIBED, code, rest @ ..] => split_data(*code, rest)?.1,
            [] | [DESCRIBED] => return Err(DecodeError::Truncated),
            [code, rest @ ..] => return Ok((*code, rest)),
        }
    }
}

#[inline(always)]
fn number(bytes: &[u8]) -> u64 {
    match *bytes {
        [byte] => byte.into(),
        [a, b, c, d] => u32::from_be_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_be_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)),
    }
}

impl<'a> Item<'a> {
    pub const NULL: Self = Self { code: 0x40, data: &[] };

    /// The value at the start of `input`, and the rest.
    #[inline(always)]
    pub fn split(input: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        match input {
            [] => Err(DecodeError::Truncated),
            [DESCRIBED, ..] => Self::split_with_descriptor(input),
            [code, rest @ ..] => split_data(*code, rest),
        }
    }

    fn split_with_descriptor(input: &'a [u8]) -> Result<(Self, &'a [u8]), DecodeError> {
        let (code, rest) = split_constructor(input)?;
        let (_, rest) = split_data(code, rest)?;
        Ok((Self { code: DESCRIBED, data: &input[1..input.len() - rest.len()] }, rest))
    }

    /// The number of the descriptor at the start of `input`, the value that it describes, and the rest.
    #[inline(always)]
    pub fn split_described(input: &'a [u8]) -> Result<(u64, Self, &'a [u8]), DecodeError> {
        let (descriptor, rest) = match input {
            [DESCRIBED, 0x53, descriptor, rest @ ..] => (u64::from(*descriptor), rest),
            [DESCRIBED, rest @ ..] => Self::split(rest).map(|(descriptor, rest)| (descriptor.as_descriptor(), rest))?,
            _ => return Err(DecodeError::Expected("a described value")),
        };
        Self::split(rest).map(|(value, rest)| (descriptor, value, rest))
    }

    /// The number of its descriptor, and the value that this describes.
    #[inline]
    pub fn as_described(self) -> Option<(u64, Self)> {
        let (descriptor, rest) = Self::split(self.data).ok().filter(|_| self.code == DESCRIBED)?;
        Some((descriptor.as_descriptor(), Self::split(rest).ok()?.0))
    }

    /// One that is unknown is the highest number.
    fn as_descriptor(self) -> u64 {
        let named = || {
            let name = str::from_utf8(self.as_text()?).ok()?.strip_prefix("amqp:")?.split_once(':')?.0;
            let mut all = DESCRIPTORS.iter().flat_map(|(first, names)| (*first..).zip(*names));
            all.find_map(|(number, own)| (*own == name).then_some(number))
        };
        self.as_unsigned().or_else(named).unwrap_or(u64::MAX)
    }

    /// In bytes, without its code and its own size.
    pub fn size(self) -> usize {
        self.data.len()
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.code == Self::NULL.code
    }

    #[inline]
    pub fn is_list(self) -> bool {
        matches!(self.code, 0x45 | 0xc0 | 0xd0)
    }

    #[inline]
    pub fn is_map(self) -> bool {
        matches!(self.code, 0xc1 | 0xd1)
    }

    #[inline]
    pub fn is_array(self) -> bool {
        matches!(self.code, 0xe0 | 0xf0)
    }

    #[inline]
    pub fn as_bool(self) -> Option<bool> {
        match self.code {
            0x41 => Some(true),
            0x42 => Some(false),
            0x56 => Some(self.data != [0]),
            _ => None,
        }
    }

    /// The value of any of the unsigned types.
    #[inline]
    pub fn as_unsigned(self) -> Option<u64> {
        matches!(self.code, 0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80).then(|| self.bits())
    }

    /// The value of any of the signed types.
    #[inline]
    pub fn as_signed(self) -> Option<i64> {
        let spare = || 64 - 8 * self.data.len();
        matches!(self.code, 0x51 | 0x54 | 0x55 | 0x61 | 0x71 | 0x81).then(|| (self.bits() as i64) << spare() >> spare())
    }

    /// Epoch milliseconds.
    #[inline]
    pub fn as_timestamp(self) -> Option<i64> {
        (self.code == 0x83).then(|| self.bits() as i64)
    }

    /// The bytes of a string or a symbol.
    #[inline]
    pub fn as_text(self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa1 | 0xb1 | 0xa3 | 0xb3).then_some(self.data)
    }

    #[inline]
    pub fn as_binary(self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa0 | 0xb0).then_some(self.data)
    }

    pub fn as_uuid(self) -> Option<u128> {
        self.data.try_into().ok().filter(|_| self.code == 0x98).map(u128::from_be_bytes)
    }

    #[inline]
    pub(crate) fn bits(self) -> u64 {
        number(self.data)
    }

    /// What a list, a map or an array holds. Any other value holds nothing.
    #[inline(always)]
    pub fn items(self) -> Items<'a> {
        self.open().unwrap_or_default()
    }

    #[inline(always)]
    pub(crate) fn open(self) -> Result<Items<'a>, DecodeError> {
        let (left, rest) = match (self.code >> 4, self.data) {
            (0xc | 0xe, [count, rest @ ..]) => (u32::from(*count), rest),
            (0xd | 0xf, [a, b, c, d, rest @ ..]) => (u32::from_be_bytes([*a, *b, *c, *d]), rest),
            (0xc..=0xf, _) => return Err(DecodeError::Truncated),
            _ => return Ok(Items::default()),
        };
        match self.is_array() {
            true if left == 0 => Ok(Items::default()),
            true if left as usize > rest.len() + MOST_EMPTY_ELEMENTS => Err(DecodeError::WrongCount),
            true => split_constructor(rest).map(|(code, rest)| Items { rest, left, element: Some(code) }),
            false => Ok(Items { rest, left, element: None }),
        }
    }

    /// The keys and values of a map.
    #[inline]
    pub fn pairs(self) -> impl Iterator<Item = (Self, Self)> + use<'a> {
        let mut items = if self.is_map() { self.items() } else { Items::default() };
        std::iter::from_fn(move || items.next().zip(items.next()))
    }

    /// The first value in a map whose key is this string or symbol.
    #[inline]
    pub fn get(self, name: &str) -> Option<Self> {
        self.pairs().find_map(|(key, value)| (key.as_text() == Some(name.as_bytes())).then_some(value))
    }

    /// Whether a field that may hold one symbol or several has this one.
    pub fn has_symbol(self, name: &str) -> bool {
        self.items().chain([self]).any(|item| item.as_text() == Some(name.as_bytes()))
    }

    /// Finds the edges of all that is inside.
    #[inline]
    pub fn check(self) -> Result<(), DecodeError> {
        self.check_with(MOST_EMPTY_VALUES)
    }

    /// It may hold `spare` values more than it has bytes.
    #[inline]
    pub(crate) fn check_with(self, spare: usize) -> Result<(), DecodeError> {
        self.check_within(MAX_NESTING, &mut self.size().saturating_add(spare))
    }

    #[inline(always)]
    fn check_within(self, levels: usize, values: &mut usize) -> Result<(), DecodeError> {
        match self.code {
            0x40..=0x45 | 0x50..=0x56 | 0x60 | 0x61 | 0x70..=0x74 | 0x80..=0x84 | 0x94 | 0x98 => Ok(()),
            0xa0 | 0xa1 | 0xa3 | 0xb0 | 0xb1 | 0xb3 => Ok(()),
            DESCRIBED | 0xc0 | 0xc1 | 0xd0 | 0xd1 | 0xe0 | 0xf0 => self.check_inside(levels, values),
            other => Err(DecodeError::UnknownType(other)),
        }
    }

    fn check_inside(self, levels: usize, values: &mut usize) -> Result<(), DecodeError> {
        let levels = levels.checked_sub(1).ok_or(DecodeError::NestedTooDeep)?;
        let mut items =
            if self.code == DESCRIBED { Items { rest: self.data, left: 2, element: None } } else { self.open()? };
        let has_lone_key = self.is_map() && items.left % 2 == 1;
        while let Some(item) = items.try_next()? {
            *values = values.checked_sub(1).ok_or(DecodeError::TooManyElements)?;
            item.check_within(levels, values)?;
        }
        if has_lone_key || !items.rest.is_empty() { Err(DecodeError::WrongCount) } else { Ok(()) }
    }
}

/// The values in a list, a map or an array. As an iterator, it ends early at one that is broken.
#[derive(Clone, Debug, Default)]
pub struct Items<'a> {
    rest: &'a [u8],
    left: u32,
    /// The type of all the elements of an array.
    element: Option<u8>,
}

impl<'a> Items<'a> {
    #[inline(always)]
    pub fn try_next(&mut self) -> Result<Option<Item<'a>>, DecodeError> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        let (item, rest) = match self.element {
            None => Item::split(self.rest)?,
            Some(code) => split_data(code, self.rest)?,
        };
        (self.rest, self.left) = (rest, left);
        Ok(Some(item))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Item<'a>> {
        self.try_next().ok()?
    }
}
