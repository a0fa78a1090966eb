//! Everything that outlives a connection. Its durable part changes only by applying records.

mod apply;
mod backlog;
mod catalog;
mod dying;
mod exchange;
mod held;
mod level;
mod queue;
mod snapshot;
mod vhost;

use std::collections::BTreeMap;
use std::sync::Arc;

use duemq_store::{Key, Lane};
use siphasher::sip128::SipHasher13;

pub(crate) use self::apply::Charge;
pub(crate) use self::backlog::Due;
pub use self::backlog::{Backlog, Counts, Queued, Tally};
pub use self::dying::DeathReason;
pub(crate) use self::dying::Dying;
pub use self::exchange::{Exchange, ExchangeTraffic};
pub(crate) use self::held::{Held, Pending, Timer, TimerClock};
pub use self::level::Position;
pub(crate) use self::level::{Attempts, Level, Standing};
pub use self::queue::{Queue, QueueTraffic};
pub use self::vhost::Vhost;
use crate::definition::{Parameter, User};
use crate::ids::{ExchangeId, IdMap, QueueId, VhostId};
use crate::time::StoredClock;

/// Parameters by component and name.
pub type Parameters = BTreeMap<(String, String), Arc<Parameter>>;

#[derive(Default)]
pub struct State {
    pub vhosts: IdMap<VhostId, Vhost>,
    pub vhost_ids: BTreeMap<String, VhostId>,
    pub exchanges: IdMap<ExchangeId, Box<Exchange>>,
    pub queues: IdMap<QueueId, Box<Queue>>,
    pub users: BTreeMap<String, Arc<User>>,
    pub global_parameters: Parameters,
    /// The highest id of a vhost, exchange or queue so far.
    pub(crate) last_id: u64,
    /// Above the serial number of every timer that an exchange has had.
    pub(crate) next_serial: u64,
    pub(crate) clock: StoredClock,
    /// `None` until the first start has logged it.
    pub(crate) secret: Option<[u8; 16]>,
    /// Queues whose settings a policy has changed, for the broker to look at.
    pub(crate) reconfigured: Vec<QueueId>,
}

/// Look-ups for ids that are known to be current. A miss is a broken invariant.
impl State {
    #[inline]
    pub(crate) fn queue(&mut self, id: QueueId) -> &mut Queue {
        self.queues.get_mut(&id).expect("the queue exists")
    }

    #[inline]
    pub(crate) fn exchange(&mut self, id: ExchangeId) -> &mut Exchange {
        self.exchanges.get_mut(&id).expect("the exchange exists")
    }

    pub(crate) fn vhost(&mut self, id: VhostId) -> &mut Vhost {
        self.vhosts.get_mut(&id).expect("the vhost exists")
    }
}

impl State {
    pub fn vhost_named(&self, name: &str) -> Option<&Vhost> {
        self.vhosts.get(self.vhost_ids.get(name)?)
    }

    /// A hash that clients can neither predict nor make collide.
    pub(crate) fn secret_hash(&self, bytes: &[u8]) -> Key {
        SipHasher13::new_with_key(&self.secret.unwrap_or_default()).hash(bytes).as_u128().into()
    }

    pub(crate) fn lanes(&mut self) -> impl Iterator<Item = &mut Lane> {
        let queued = self.queues.values_mut().flat_map(|queue| queue.backlog.lanes());
        queued.chain(
            self.exchanges.values_mut().filter_map(|exchange| exchange.held.as_deref_mut()).flat_map(Held::lanes),
        )
    }
}
