//! Which messages are on their way, and which may be acknowledged. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

/// Refused messages beyond this are forgotten, and come again with the next connection.
const MOST_ASIDE_BYTES: usize = 32 << 20;

/// Messages are known by their delivery tag at the source, and kept as the frames that publish them.
#[derive(Default)]
pub(crate) struct Ledger {
    waiting: BTreeMap<u64, Vec<u8>>,
    /// By their number on the destination's channel.
    sent: BTreeMap<u64, (u64, Vec<u8>)>,
    last_number: u64,
    /// Those that the destination refused.
    aside: BTreeMap<u64, Vec<u8>>,
    /// Every tag without a confirm.
    unconfirmed: BTreeSet<u64>,
    to_acknowledge: Vec<u64>,
    /// Messages up to this tag go one at a time, so that a refusal tells which one it means.
    careful_until: u64,
    /// Of those that are waiting or sent.
    bytes: usize,
    aside_bytes: usize,
}

impl Ledger {
    pub fn take(&mut self, tag: u64, frames: Vec<u8>) {
        self.bytes += frames.len();
        self.unconfirmed.insert(tag);
        self.waiting.insert(tag, frames);
    }

    /// The message is neither published nor acknowledged.
    pub fn leave(&mut self, tag: u64) {
        self.unconfirmed.insert(tag);
    }

    /// Appends what may be published now.
    pub fn publish(&mut self, out: &mut Vec<u8>) {
        while let Some(next) = self.waiting.first_entry() {
            let last = self.sent.last_key_value().map(|(_, (tag, _))| *tag);
            if last.is_some_and(|last| last.min(*next.key()) <= self.careful_until) {
                break;
            }
            out.extend_from_slice(next.get());
            self.last_number += 1;
            self.sent.insert(self.last_number, next.remove_entry());
        }
    }

    /// Takes in a `basic.ack` or a `basic.nack`. What was not accepted waits for another try.
    pub fn answered(&mut self, number: u64, multiple: bool, accepted: bool) {
        let first = if multiple { 0 } else { number };
        for (_, (tag, frames)) in self.sent.extract_if(first..=number, |_, _| true) {
            if accepted {
                self.bytes -= frames.len();
                self.unconfirmed.remove(&tag);
                self.to_acknowledge.push(tag);
            } else {
                self.careful_until = self.careful_until.max(tag);
                self.waiting.insert(tag, frames);
            }
        }
    }

    /// The destination has closed its channel over one of the messages that were sent.
    pub fn refused(&mut self) {
        if self.sent.len() > 1 {
            self.answered(u64::MAX, true, false);
        } else if let Some((_, (tag, frames))) = self.sent.pop_first() {
            self.bytes -= frames.len();
            if self.aside_bytes < MOST_ASIDE_BYTES {
                self.aside_bytes += frames.len();
                self.aside.insert(tag, frames);
            }
        }
        self.last_number = 0;
    }

    pub fn retry_refused(&mut self) {
        self.careful_until = self.careful_until.max(self.aside.keys().next_back().copied().unwrap_or(0));
        self.waiting.append(&mut self.aside);
        self.bytes += std::mem::take(&mut self.aside_bytes);
    }

    /// Calls `acknowledge` with a tag and `multiple` for all that was confirmed, and says how many that were.
    pub fn settle(&mut self, mut acknowledge: impl FnMut(u64, bool)) -> u64 {
        let gap = self.unconfirmed.first().copied().unwrap_or(u64::MAX);
        let count = self.to_acknowledge.len() as u64;
        self.to_acknowledge.iter().filter(|tag| **tag < gap).max().inspect(|tag| acknowledge(**tag, true));
        self.to_acknowledge.drain(..).filter(|tag| *tag > gap).for_each(|tag| acknowledge(tag, false));
        count
    }

    pub fn is_unconfirmed(&self, tag: u64) -> bool {
        self.unconfirmed.contains(&tag)
    }

    pub fn awaits_confirms(&self) -> bool {
        !self.sent.is_empty()
    }

    pub fn on_their_way(&self) -> u64 {
        (self.waiting.len() + self.sent.len()) as u64
    }

    /// Those that were refused or left.
    pub fn set_aside(&self) -> u64 {
        self.unconfirmed.len() as u64 - self.on_their_way()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each message is one byte: its tag.
    fn holding(count: u8) -> Ledger {
        let mut ledger = Ledger::default();
        (1..=count).for_each(|tag| ledger.take(tag.into(), vec![tag]));
        ledger
    }

    fn published(ledger: &mut Ledger) -> Vec<u8> {
        let mut out = Vec::new();
        ledger.publish(&mut out);
        out
    }

    fn acknowledged(ledger: &mut Ledger) -> Vec<(u64, bool)> {
        let mut all = Vec::new();
        ledger.settle(|tag, multiple| all.push((tag, multiple)));
        all
    }

    #[test]
    fn an_acknowledgement_never_covers_a_message_without_a_confirm() {
        let mut ledger = holding(5);
        assert_eq!(published(&mut ledger), [1, 2, 3, 4, 5]);
        assert_eq!(acknowledged(&mut ledger), []);
        ledger.answered(4, false, true);
        ledger.answered(2, true, true);
        assert_eq!(acknowledged(&mut ledger), [(2, true), (4, false)]);
        ledger.answered(5, true, true);
        assert_eq!((acknowledged(&mut ledger), ledger.bytes()), (vec![(5, true)], 0));
    }

    #[test]
    fn messages_that_a_full_queue_turned_down_go_again_singly_and_in_order() {
        let mut ledger = holding(2);
        published(&mut ledger);
        ledger.answered(2, true, false);
        ledger.take(3, vec![3]);
        assert_eq!(acknowledged(&mut ledger), []);
        for (number, tag) in [(3, 1), (4, 2), (5, 3)] {
            assert_eq!(published(&mut ledger), [tag]);
            ledger.answered(number, false, true);
        }
        assert_eq!(acknowledged(&mut ledger), [(3, true)]);
    }

    #[test]
    fn a_refused_message_is_singled_out_and_holds_up_no_other() {
        let mut ledger = holding(3);
        published(&mut ledger);
        ledger.refused();
        assert_eq!(published(&mut ledger), [1]);
        ledger.answered(1, false, true);
        assert_eq!(published(&mut ledger), [2]);
        ledger.refused();
        assert_eq!(published(&mut ledger), [3]);
        ledger.answered(1, false, true);
        assert_eq!((acknowledged(&mut ledger), ledger.set_aside()), (vec![(1, true), (3, false)], 1));
        ledger.retry_refused();
        assert_eq!(published(&mut ledger), [2]);
    }

    #[test]
    fn large_refused_messages_leave_room_for_others_and_only_some_are_kept() {
        let mut ledger = Ledger::default();
        for tag in 1..=3 {
            ledger.take(tag, vec![0; MOST_ASIDE_BYTES / 2]);
            published(&mut ledger);
            ledger.refused();
        }
        assert_eq!((ledger.bytes(), ledger.set_aside()), (0, 3));
        ledger.retry_refused();
        assert_eq!((ledger.bytes(), ledger.set_aside(), acknowledged(&mut ledger)), (MOST_ASIDE_BYTES, 1, vec![]));
    }
}
