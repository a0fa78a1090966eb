//! The consumers of a queue in the model, who take turns.

use std::collections::VecDeque;

#[derive(Clone, Copy)]
pub(super) struct Consumer {
    pub client: usize,
    pub serial: u64,
    pub no_ack: bool,
    /// How many more it may have unacknowledged.
    pub credit: u64,
}

#[derive(Clone, Default)]
pub struct Consumers {
    round: VecDeque<Consumer>,
    /// Those who had no credit when their turn came.
    stalled: Vec<Consumer>,
}

impl Consumers {
    pub fn count(&self) -> usize {
        self.round.len() + self.stalled.len()
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    pub fn has_client(&self, client: usize) -> bool {
        self.round.iter().chain(&self.stalled).any(|it| it.client == client)
    }

    pub(super) fn has_credit(&self) -> bool {
        self.round.iter().any(|it| it.credit > 0)
    }

    pub(super) fn add(&mut self, consumer: Consumer) {
        self.round.push_back(consumer);
    }

    pub(super) fn remove_client(&mut self, client: usize) {
        self.round.retain(|it| it.client != client);
        self.stalled.retain(|it| it.client != client);
    }

    /// Whose turn it is.
    pub(super) fn next(&mut self) -> Option<Consumer> {
        while let Some(spent) = self.round.pop_front_if(|it| it.credit == 0) {
            self.stalled.push(spent);
        }
        self.round.front().copied()
    }

    /// The one whose turn it was has got a message.
    pub(super) fn end_turn(&mut self) {
        self.round[0].credit -= u64::from(!self.round[0].no_ack);
        self.round.rotate_left(1);
    }

    pub(super) fn return_credit(&mut self, serial: u64) {
        self.round.extend(self.stalled.extract_if(.., |it| it.serial == serial));
        if let Some(consumer) = self.round.iter_mut().find(|it| it.serial == serial) {
            consumer.credit += 1;
        }
    }
}
