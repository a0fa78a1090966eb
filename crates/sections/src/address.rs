//! Addresses in RabbitMQ's second format.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address<'a> {
    /// `/queues/NAME`
    Queue(Cow<'a, [u8]>),
    /// `/exchanges/NAME`, or `/exchanges/NAME/KEY`
    Exchange { name: Cow<'a, [u8]>, key: Cow<'a, [u8]> },
}

impl<'a> Address<'a> {
    /// The default exchange has no address of its own.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        if let Some(name) = text.strip_prefix(b"/queues/") {
            return (!name.is_empty()).then(|| Self::Queue(unescaped(name)));
        }
        let mut parts = text.strip_prefix(b"/exchanges/")?.split(|byte| *byte == b'/');
        let (name, key) = (unescaped(parts.next()?), unescaped(parts.next().unwrap_or_default()));
        (parts.next().is_none() && !matches!(&*name, b"" | b"amq.default")).then_some(Self::Exchange { name, key })
    }

    /// The exchange and the routing key that lead there.
    #[inline]
    pub fn route(&self) -> (&[u8], &[u8]) {
        match self {
            // An empty literal points nowhere, and glibc's memcmp is slow on such a pointer.
            Self::Queue(name) => (&name[..0], name),
            Self::Exchange { name, key } => (name, key),
        }
    }

    pub fn into_owned(self) -> Address<'static> {
        let own = |text: Cow<[u8]>| Cow::Owned(text.into_owned());
        match self {
            Self::Queue(name) => Address::Queue(own(name)),
            Self::Exchange { name, key } => Address::Exchange { name: own(name), key: own(key) },
        }
    }
}

pub fn queue_address(name: &[u8]) -> String {
    format!("/queues/{}", escaped(name))
}

/// A name or a key as it stands in an address.
pub fn escaped(name: &[u8]) -> impl std::fmt::Display {
    percent_encode(name, RESERVED)
}

pub fn unescaped(part: &[u8]) -> Cow<'_, [u8]> {
    percent_decode(part).into()
}
