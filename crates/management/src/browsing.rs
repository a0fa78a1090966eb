//! Looking at the ready messages of a queue. They are read away from the broker's thread, and nothing changes.

use duemq_broker::Broker;
use duemq_core::browsing::{Browse, MessageRef, Search};
use duemq_core::{Message, Queued};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::error::invalid;
use crate::messages::{Encoding, MOST_BYTES, MessageView};
use crate::slices::blocking;
use crate::{Attempt, Error, Identity, Management, Result, Scope, UserCommand};

const MOST_BROWSED: usize = 1000;
/// One request passes over so many messages, or bytes, that a search does not find.
const MOST_PASSED: (usize, usize) = (100_000, 64 << 20);
/// The broker's thread copies so many of the messages in memory at a time for a search.
const SEARCH_SLICE: usize = 4000;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct BrowseQuery {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// 100 unless given, and 1,000 at most.
    pub limit: Option<usize>,
    /// The most bytes of each payload.
    pub truncate: Option<usize>,
    /// Only messages with this text in the body, the routing key, the message or correlation id, or a header's value.
    /// One request scans a bounded part of the queue, so a page may be empty and still have a `next`.
    pub search: Option<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct QueuedMessage {
    /// Names the message within its queue, to replay, expire or discard it.
    pub position: String,
    #[serde(flatten)]
    pub message: MessageView,
    pub redelivered: bool,
    /// Whether its `x-death` header is the broker's own.
    pub dead_lettered: bool,
}

/// A part of a long list.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Slice<T> {
    #[schema(inline)]
    pub items: Vec<T>,
    /// The cursor for the rest, or null at the end.
    pub next: Option<String>,
}

pub(crate) fn position(text: &str) -> Result<MessageRef> {
    Ok(text.parse()?)
}

pub(crate) fn page_limit(limit: Option<usize>) -> Result<usize> {
    match limit.unwrap_or(100) {
        limit @ 1..=MOST_BROWSED => Ok(limit),
        limit => invalid!("'limit' must be from 1 to {MOST_BROWSED}, not {limit}"),
    }
}

impl QueuedMessage {
    fn of(at: MessageRef, queued: &Queued, truncate: Option<usize>) -> Self {
        Self {
            position: at.to_string(),
            message: MessageView::of(&queued.stored, Encoding::String, truncate),
            redelivered: queued.redelivered,
            dead_lettered: Message::decode(&queued.stored).dead_lettered,
        }
    }
}

struct BeginBrowse {
    queue: String,
    after: Option<MessageRef>,
    most: usize,
}

impl UserCommand for BeginBrowse {
    type Outcome = Browse;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<Browse> {
        let caller = scope.caller_at(broker.core(), &self.queue)?;
        Ok(duemq_core::browsing::browse(broker.core_mut(), &caller, self.queue.as_bytes(), self.after, self.most)?)
    }
}

/// Ready messages in the order of delivery. It is full at any of its limits.
pub(crate) struct Excerpt {
    pub messages: Vec<(MessageRef, Queued)>,
    has_more: bool,
    most_messages: usize,
    bytes_left: usize,
    search: Option<Search>,
    /// How many more messages and bytes the search may pass over.
    passes_left: (usize, usize),
    last_seen: Option<MessageRef>,
}

impl Excerpt {
    pub fn new(most_messages: usize, most_bytes: usize) -> Self {
        let (messages, has_more, search, last_seen) = Default::default();
        Self { messages, has_more, most_messages, bytes_left: most_bytes, search, passes_left: MOST_PASSED, last_seen }
    }

    pub async fn read(
        mut self,
        ops: &Management,
        who: &Identity,
        vhost: &str,
        queue: &str,
        mut after: Option<MessageRef>,
    ) -> Result<Self> {
        loop {
            let most = if self.search.is_some() { SEARCH_SLICE } else { self.most_messages - self.messages.len() + 1 };
            let browse = ops.command_unsynced(who, vhost, BeginBrowse { queue: queue.into(), after, most }).await?;
            (after, self) = blocking(move || Ok((self.fill(browse)?, self))).await?;
            if after.is_none() {
                return Ok(self);
            }
        }
    }

    /// Gives where to go on from, if the browse ends before both the queue and the excerpt do.
    fn fill(&mut self, mut browse: Browse) -> Result<Option<MessageRef>> {
        for message in browse.by_ref() {
            let (passes, passed_bytes) = &mut self.passes_left;
            if self.messages.len() == self.most_messages || [self.bytes_left, *passes, *passed_bytes].contains(&0) {
                self.has_more = true;
                return Ok(None);
            }
            let (at, queued) = message?;
            self.last_seen = Some(at);
            if self.search.as_ref().is_none_or(|search| search.finds(&queued.stored)) {
                self.bytes_left = self.bytes_left.saturating_sub(queued.stored.len());
                self.messages.push((at, queued));
            } else {
                self.passes_left = (*passes - 1, passed_bytes.saturating_sub(queued.stored.len()));
            }
        }
        Ok(browse.rest())
    }
}

/// A page in the order of delivery.
pub async fn list(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    queue: &str,
    query: &BrowseQuery,
) -> Result<Slice<QueuedMessage>> {
    let (after, limit) = (query.cursor.as_deref().map(position).transpose()?, page_limit(query.limit)?);
    let search = query.search.as_deref().filter(|text| !text.is_empty()).map(Search::new);
    let Excerpt { messages, has_more, last_seen, .. } =
        Excerpt { search, ..Excerpt::new(limit, MOST_BYTES) }.read(ops, who, vhost, queue, after).await?;
    let items = messages.iter().map(|(at, queued)| QueuedMessage::of(*at, queued, query.truncate));
    Ok(Slice { items: items.collect(), next: last_seen.filter(|_| has_more).map(|at| at.to_string()) })
}

/// The ready message at a position that browsing gave, with at most `truncate` bytes of its payload.
pub async fn get(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    queue: &str,
    at: &str,
    truncate: usize,
) -> Result<QueuedMessage> {
    let wanted = position(at)?;
    let first = Excerpt::new(1, MOST_BYTES).read(ops, who, vhost, queue, wanted.before()).await?.messages.pop();
    let (_, queued) =
        first.filter(|(at, _)| *at == wanted).ok_or_else(|| Error::missing("ready message at position", at))?;
    Ok(QueuedMessage::of(wanted, &queued, Some(truncate)))
}
