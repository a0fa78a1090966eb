//! Appends values to a buffer.

use crate::item::DESCRIBED;
use crate::{Encode, Item};

/// It counts what it is given, for the list or map that this is in.
pub struct Encoder<'o> {
    out: &'o mut Vec<u8>,
    count: u32,
}

impl<'o> Encoder<'o> {
    #[inline(always)]
    pub fn new(out: &'o mut Vec<u8>) -> Self {
        Self { out, count: 0 }
    }

    #[inline(always)]
    pub fn put(&mut self, value: impl Encode) -> &mut Self {
        value.encode(self);
        self
    }

    /// Describes the value that comes next.
    #[inline(always)]
    pub fn descriptor(&mut self, number: u8) -> &mut Self {
        self.out.extend_from_slice(&[DESCRIBED, 0x53, number]);
        self
    }

    #[inline(always)]
    pub(crate) fn fixed<const N: usize>(&mut self, code: u8, data: [u8; N]) {
        self.count += 1;
        self.out.push(code);
        self.out.extend_from_slice(&data);
    }

    /// `code` is that of the type with a size of one byte, which is taken if it will do.
    #[inline(always)]
    pub(crate) fn variable(&mut self, code: u8, data: &[u8]) {
        match u8::try_from(data.len()) {
            Ok(size) => self.fixed(code, [size]),
            Err(_) => self.fixed(code + 0x10, (data.len() as u32).to_be_bytes()),
        }
        self.out.extend_from_slice(data);
    }

    /// With the bytes that it came with.
    #[inline]
    pub(crate) fn item(&mut self, Item { code, data }: Item) {
        match code >> 4 {
            0xa | 0xc | 0xe => return self.variable(code, data),
            0xb | 0xd | 0xf => self.fixed(code, (data.len() as u32).to_be_bytes()),
            _ => self.fixed(code, []),
        }
        self.out.extend_from_slice(data);
    }

    #[inline(always)]
    pub fn list(&mut self, fill: impl FnOnce(&mut Encoder)) -> &mut Self {
        self.compound(0xc0, fill)
    }

    /// `fill` puts keys and values in turn.
    #[inline(always)]
    pub fn map(&mut self, fill: impl FnOnce(&mut Encoder)) -> &mut Self {
        self.compound(0xc1, fill)
    }

    /// An array of strings.
    pub fn strings<'t>(&mut self, all: impl IntoIterator<Item = &'t [u8]>) -> &mut Self {
        self.array_of_text(0xb1, all)
    }

    pub(crate) fn array_of_text<'t>(&mut self, code: u8, all: impl IntoIterator<Item = &'t [u8]>) -> &mut Self {
        self.compound(0xe0, |array| {
            array.out.push(code);
            for text in all {
                array.count += 1;
                array.out.extend((text.len() as u32).to_be_bytes());
                array.out.extend_from_slice(text);
            }
        })
    }

    /// An array with a map for each of `all`.
    pub(crate) fn maps<T>(&mut self, all: impl Iterator<Item = T>, fill: impl Fn(T, &mut Encoder)) -> &mut Self {
        self.compound(0xe0, |array| {
            array.out.push(0xd1);
            for each in all {
                let start = array.out.len();
                array.out.extend([0; 8]);
                let (size, count) = array.fill(|map| fill(each, map));
                array.out[start..start + 8].copy_from_slice(&wide_head(size, count));
            }
        })
    }

    /// Gives the bytes and the number of the values inside.
    #[inline(always)]
    fn fill(&mut self, fill: impl FnOnce(&mut Encoder)) -> (usize, u32) {
        let (start, mut inside) = (self.out.len(), Encoder::new(self.out));
        fill(&mut inside);
        self.count += 1;
        (inside.out.len() - start, inside.count)
    }

    /// It starts in the short form, and is widened if it outgrows that.
    #[inline(always)]
    fn compound(&mut self, code: u8, fill: impl FnOnce(&mut Encoder)) -> &mut Self {
        let start = self.out.len();
        self.out.extend_from_slice(&[code, 0, 0]);
        match self.fill(fill) {
            (size @ ..255, count) => self.out[start + 1..start + 3].copy_from_slice(&[size as u8 + 1, count as u8]),
            (size, count) => self.widen(start, size, count),
        }
        self
    }

    #[cold]
    fn widen(&mut self, start: usize, size: usize, count: u32) {
        self.out[start] += 0x10;
        self.out.splice(start + 1..start + 3, wide_head(size, count));
    }
}

fn wide_head(size: usize, count: u32) -> [u8; 8] {
    ((size as u64 + 4) << 32 | u64::from(count)).to_be_bytes()
}
