//! Broker time: milliseconds that start at the system clock's value and then run steadily, whatever it does.

/// An instant in broker time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    pub const NEVER: Self = Self(duemq_store::NEVER);

    /// The first moment that is surely a whole `span` later. This one may be almost a millisecond old.
    #[inline]
    pub fn after(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0).saturating_add(1))
    }
}

/// A length of time in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub u64);

impl Span {
    pub const ZERO: Self = Self(0);
    pub const SECOND: Self = Self(1000);
    pub const DAY: Self = Self(86_400_000);
}

/// The relation of the two clocks as it was last logged. It carries broker time across a restart.
#[derive(Clone, Copy, Debug, Default)]
pub struct StoredClock {
    pub latest: Moment,
    /// Broker time minus system time.
    pub offset_micros: i64,
}
