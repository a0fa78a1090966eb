//! A queue's consumers, and whose turn it is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::clients::ConsumerId;

#[derive(Default)]
pub struct ConsumerSet {
    /// By priority, the highest first, then in the order of subscription.
    all: BTreeSet<(Reverse<i64>, ConsumerId)>,
    /// The single active consumer. While one with a higher priority waits for it to finish, it is not active.
    pub(crate) chosen: Option<ConsumerId>,
    /// Those who may be able to take a message, by priority. One that has left is dropped when its turn comes.
    rounds: BTreeMap<Reverse<i64>, VecDeque<ConsumerId>>,
    /// Those who are to hear when there is nothing more for them.
    pub(crate) draining: BTreeSet<ConsumerId>,
    /// How many have left since the rounds were last weeded.
    departures: usize,
}

impl ConsumerSet {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// By priority, the highest first, then in the order of subscription.
    pub fn ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.all.iter().map(|(_, id)| *id)
    }

    pub(crate) fn add(&mut self, id: ConsumerId, priority: i64) {
        self.all.insert((Reverse(priority), id));
    }

    pub(crate) fn remove(&mut self, id: ConsumerId, priority: i64) {
        self.all.remove(&(Reverse(priority), id));
        self.draining.remove(&id);
        self.departures += 1;
        if self.departures > self.all.len() {
            self.departures = 0;
            self.rounds.retain(|priority, round| {
                round.retain(|id| self.all.contains(&(*priority, *id)));
                !round.is_empty()
            });
        }
    }

    #[inline]
    pub(crate) fn join_round(&mut self, id: ConsumerId, priority: i64) {
        self.rounds.entry(Reverse(priority)).or_default().push_back(id);
    }

    /// The first round with anybody in it. The last one is kept when it is empty, since it soon has somebody again.
    #[inline]
    pub(crate) fn round(&mut self) -> Option<&mut VecDeque<ConsumerId>> {
        while self.rounds.len() > 1 && self.rounds.first_key_value().is_some_and(|(_, round)| round.is_empty()) {
            self.rounds.pop_first();
        }
        self.rounds.first_entry().map(|first| first.into_mut()).filter(|round| !round.is_empty())
    }

    /// Sends the consumer whose turn it was to the back of its round.
    #[inline]
    pub(crate) fn end_turn(&mut self) {
        if self.all.len() > 1
            && let Some(round) = self.round()
        {
            round.rotate_left(1);
        }
    }
}
