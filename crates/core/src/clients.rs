//! Open connections and their consumers as the core knows them: how much each may be sent, and what it is to get.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use duemq_fields::TableBuf;
use duemq_state::{IdMap, NameMap, QueueId, Span, VhostId, ids};
use duemq_store::BatchIndex;

use crate::consumer_set::ConsumerSet;
use crate::consuming::Receipt;
use crate::error::Refusal;
use crate::principal::Principal;

ids!(ConnectionId, ConsumerId);

/// A connection gets no more deliveries while it has this much to send.
pub(crate) const BUFFER_BYTES: usize = 1 << 20;
/// What each gets once all connections together have used up their budget.
const SMALL_BUFFER_BYTES: usize = 4 << 10;
/// About what a protocol puts around a message.
const FRAMING_BYTES: usize = 48;

/// A message on its way to a client.
pub struct Delivery {
    /// To settle it with, if it is to be acknowledged.
    pub receipt: Receipt,
    /// For [`crate::Message::decode`].
    pub stored: Bytes,
    pub redelivered: bool,
    /// How many of its earlier deliveries have failed.
    pub failures: u32,
    /// The client must not see it before this batch is committed.
    pub after: BatchIndex,
    /// How long the client may take to settle it.
    pub timeout: Option<Span>,
}

/// How a protocol takes what the core has for one of its connections. A `group` is the protocol's own number for
/// consumers that belong together, such as those of a channel.
pub trait Sink {
    fn deliver(&mut self, group: u32, delivery: Delivery, acknowledges: bool);
    /// A direct reply. The client must not see it before `after` is committed.
    fn reply(&mut self, group: u32, stored: Bytes, after: BatchIndex);
    /// The consumer's queue is deleted.
    fn cancelled(&mut self, group: u32, consumer: ConsumerId);
    /// A consumer of the group has ended, because the user may no longer read its queue.
    fn revoked(&mut self, group: u32, reason: Refusal);
    /// The connection has to end.
    fn evicted(&mut self, reason: Refusal);
    /// Deliveries that are already out may have another timeout.
    fn timeouts_changed(&mut self);
    /// The group's consumer has had all that its credit allowed and its queue had. See [`crate::consuming::set_credit`].
    fn drained(&mut self, _group: u32, _available: u64) {}
    /// A queue that the group watches is deleted. See [`crate::connections::watch`].
    fn queue_deleted(&mut self, _group: u32) {}
}

pub(crate) enum Notice {
    Deliver { group: u32, delivery: Delivery, acknowledges: bool },
    Reply { group: u32, stored: Bytes, after: BatchIndex },
    Cancelled { group: u32, consumer: ConsumerId },
    Revoked { group: u32, reason: Refusal },
    Evicted { reason: Refusal },
    TimeoutsChanged,
    Drained { group: u32, available: u64 },
    QueueDeleted { group: u32 },
}

/// What keeps a consumer from its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waiting {
    Nothing,
    /// Another one is the single active consumer.
    Activation,
    OwnPrefetch,
    Credit,
    /// The prefetch of its group, or its connection's output.
    Shared,
}

pub struct Consumer {
    pub queue: QueueId,
    pub connection: ConnectionId,
    pub group: u32,
    /// Its name, for those who list it.
    pub tag: Box<[u8]>,
    pub acknowledges: bool,
    pub exclusive: bool,
    /// 0 means no limit.
    pub prefetch: u16,
    pub arguments: TableBuf,
    pub unacknowledged: u32,
    /// Its own, which comes before its queue's.
    pub timeout: Option<Span>,
    /// What `prefetch` was when it subscribed.
    pub(crate) first_prefetch: u16,
    /// How many more deliveries it may get, whatever it settles. Without a limit it is too many to run out.
    pub(crate) credit: u64,
    pub(crate) priority: i64,
    pub(crate) waiting: Waiting,
    pub(crate) is_in_round: bool,
    /// The number of its latest delivery among all.
    pub(crate) last_served: u64,
}

impl Consumer {
    pub fn is_active(&self) -> bool {
        self.waiting != Waiting::Activation
    }
}

/// A prefetch that the consumers of a group share.
#[derive(Default)]
pub(crate) struct SharedPrefetch {
    pub limit: u32,
    pub in_flight: u32,
    pub stalled: Vec<ConsumerId>,
}

pub(crate) struct Client {
    pub vhost: VhostId,
    pub who: Principal,
    /// Those that count against its user's limit.
    pub channels: u64,
    pub consumers: BTreeSet<ConsumerId>,
    pub exclusive_queues: BTreeSet<QueueId>,
    /// By group. One without a limit has none.
    pub prefetches: IdMap<u32, SharedPrefetch>,
    /// Consumers that wait for room in the output.
    pub stalled: Vec<ConsumerId>,
    pub outbox: Vec<Notice>,
    /// Bytes in its outbox, and those together with what its protocol has not sent yet.
    pub outbox_bytes: usize,
    pub unsent: usize,
}

impl Client {
    pub fn new(vhost: VhostId, who: Principal) -> Self {
        let (consumers, exclusive_queues, prefetches, stalled, outbox) = Default::default();
        Self {
            vhost,
            who,
            channels: 0,
            consumers,
            exclusive_queues,
            prefetches,
            stalled,
            outbox,
            outbox_bytes: 0,
            unsent: 0,
        }
    }
}

/// Where direct replies to an address go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Requester {
    pub connection: ConnectionId,
    pub group: u32,
}

/// The consumer whose turn it is.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub consumer: ConsumerId,
    pub acknowledges: bool,
}

#[derive(Default)]
pub(crate) struct Clients {
    pub all: IdMap<ConnectionId, Box<Client>>,
    pub consumers: IdMap<ConsumerId, Consumer>,
    pub requesters: NameMap<Requester>,
    /// The groups that are to hear of a queue's deletion.
    pub watchers: BTreeSet<(QueueId, ConnectionId, u32)>,
    /// Those whose outbox may have something.
    pub notified: VecDeque<ConnectionId>,
    pub last_consumer: u64,
    /// Of all connections.
    pub unsent: usize,
    pub output_budget: usize,
    deliveries: u64,
}

impl Clients {
    pub fn new(output_budget: usize) -> Self {
        Self { output_budget, ..Self::default() }
    }

    #[inline]
    pub fn get(&mut self, id: ConnectionId) -> &mut Client {
        self.all.get_mut(&id).expect("the connection is open")
    }

    pub fn has_notices(&self) -> bool {
        !self.notified.is_empty()
    }

    /// How much one connection may have to send.
    #[inline]
    pub fn output_limit(&self) -> usize {
        if self.unsent < self.output_budget { BUFFER_BYTES } else { SMALL_BUFFER_BYTES }
    }

    /// `bytes` is the size of the message that it carries.
    #[inline]
    pub fn notify(&mut self, id: ConnectionId, notice: Notice, bytes: usize) -> &mut Client {
        let client = self.all.get_mut(&id).expect("the connection is open");
        if client.outbox.is_empty() {
            self.notified.push_back(id);
        }
        client.outbox.push(notice);
        for count in [&mut client.outbox_bytes, &mut client.unsent, &mut self.unsent] {
            *count += bytes + FRAMING_BYTES;
        }
        client
    }

    /// Those who cannot take a message are set aside on the way.
    #[inline]
    pub fn next_turn(&mut self, set: &mut ConsumerSet) -> Option<Turn> {
        loop {
            let round = set.round()?;
            if let Some(turn) = self.admit(round[0]) {
                return Some(turn);
            }
            round.pop_front();
        }
    }

    /// If the consumer cannot take a message, notes what it waits for.
    #[inline]
    fn admit(&mut self, id: ConsumerId) -> Option<Turn> {
        let (limit, consumer) = (self.output_limit(), self.consumers.get_mut(&id)?);
        let client = self.all.get_mut(&consumer.connection).expect("the connection is open");
        let shared = (!client.prefetches.is_empty()).then(|| client.prefetches.get_mut(&consumer.group)).flatten();
        let (waiting, stalled) = match shared {
            _ if consumer.waiting != Waiting::Nothing => (consumer.waiting, None),
            _ if consumer.prefetch > 0 && consumer.unacknowledged >= consumer.prefetch.into() => {
                (Waiting::OwnPrefetch, None)
            }
            _ if consumer.credit == 0 => (Waiting::Credit, None),
            _ if client.unsent >= limit => (Waiting::Shared, Some(&mut client.stalled)),
            Some(shared) if shared.in_flight >= shared.limit => (Waiting::Shared, Some(&mut shared.stalled)),
            _ => return Some(Turn { consumer: id, acknowledges: consumer.acknowledges }),
        };
        (consumer.waiting, consumer.is_in_round) = (waiting, false);
        let stalled = stalled?;
        // A client that never reads could otherwise fill this list with consumers that it has cancelled.
        if stalled.len() == stalled.capacity() {
            stalled.retain(|own| self.consumers.contains_key(own));
            stalled.reserve(stalled.len());
        }
        stalled.push(id);
        None
    }

    #[inline]
    pub fn deliver(&mut self, Turn { consumer: id, acknowledges }: Turn, mut delivery: Delivery) {
        let consumer = self.consumers.get_mut(&id).expect("the consumer exists");
        self.deliveries += 1;
        consumer.last_served = self.deliveries;
        consumer.credit -= 1;
        consumer.unacknowledged += u32::from(acknowledges);
        (delivery.receipt.consumer, delivery.timeout) = (Some(id), consumer.timeout.or(delivery.timeout));
        let (connection, group, bytes) = (consumer.connection, consumer.group, delivery.stored.len());
        let client = self.notify(connection, Notice::Deliver { group, delivery, acknowledges }, bytes);
        if acknowledges
            && !client.prefetches.is_empty()
            && let Some(shared) = client.prefetches.get_mut(&group)
        {
            shared.in_flight += 1;
        }
    }

    /// Who waits for direct replies at this address.
    pub fn requester(&self, vhost: VhostId, address: &[u8]) -> Option<Requester> {
        self.requesters.get(address).copied().filter(|it| self.all[&it.connection].vhost == vhost)
    }
}
