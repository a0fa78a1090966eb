//! Identities. None is ever used twice, so a stale one finds nothing instead of a stranger.

/// Declares types for ids.
#[macro_export]
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);
    )*};
}

ids!(VhostId, ExchangeId, QueueId);

/// A map with keys that clients cannot choose. Its order is the same in every run.
pub type IdMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// A map with keys that clients choose. Its order is random, so no decision may depend on it.
pub type NameMap<V> = foldhash::HashMap<Name, V>;

/// An exchange name or routing key that is compared for every message. It is often empty, and an empty `Box`
/// points nowhere, which makes glibc's vectorized `memcmp` take some 100 ns on it.
pub type Name = std::sync::Arc<[u8]>;
