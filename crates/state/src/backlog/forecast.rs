//! Counts when a queue's TTLs run out, on a thread that may wait for the disk.
//!
//! Where messages expire in the order of their arrival, as under a queue's own TTL, a step's count is the distance
//! between its first message and the next step's. Other deadlines are read one by one, or, if they are too many, sampled.

use std::ops::Range;

use duemq_store::{Head, Key, Lanes, Scan, StoreError};

use super::{Backlog, DeliveryState, Level, LevelCounters, Position};
use crate::time::{Moment, Span};

/// One forecast reads so many messages, or bytes, one by one.
const MOST_READ: (u64, u64) = (250_000, 64 << 20);
/// After that, each sample stands for this many messages at least, and a part has this many samples at most.
const LEAST_STRIDE: u64 = 64;
const MOST_SAMPLES: u64 = 1000;

/// How many TTLs run out in each of some equal steps of time.
pub struct Forecast {
    pub counts: Vec<u64>,
    /// Whether any messages were counted from a sample.
    pub is_estimated: bool,
    from: Moment,
    step: Span,
    reads_left: (u64, u64),
}

/// Some messages of one priority, as they were at one moment.
pub struct ForecastPart {
    /// Where the next part of this priority begins.
    pub rest: Option<Position>,
    /// How many messages were copied for it, at most.
    pub cost: usize,
    /// Of those that were delivered, and are back.
    returned: Vec<Moment>,
    fresh: Option<Fresh>,
}

struct Fresh {
    counters: LevelCounters,
    expired_below: Key,
    sequences: Range<u64>,
    /// Whether none is missing, and their deadlines never fall.
    are_in_order: bool,
    entries: Scan,
}

impl ForecastPart {
    /// Starts at a position, and looks at no more than `most` of the messages in memory.
    pub(crate) fn new(backlog: &Backlog, lanes: &Lanes, from: Position, most: usize) -> Self {
        let level @ Level { counters, unsettled, .. } = backlog.level(from.priority());
        let mut part = Self { rest: None, cost: 0, returned: Vec::new(), fresh: None };
        if !backlog.alarms.is_empty() {
            let mut delivered = unsettled.iter_from(from.sequence());
            for (_, it) in delivered.by_ref().take(most) {
                let waits = matches!(it.state, DeliveryState::Requeued | DeliveryState::BackingOff { .. });
                part.returned.extend(waits.then_some(it.deadline));
                part.cost += 1;
            }
            part.rest = delivered.next().map(|(sequence, _)| counters.position(sequence));
        }
        if part.rest.is_none() && counters.any_deadline {
            let (start, expired_below) = (level.head.max(from.sequence()), backlog.expired_below(lanes));
            let entries = Scan::new(lanes, level.lane, Key::new(start, 0), expired_below.major, most, |_| true);
            let end = entries.horizon().map(|horizon| horizon.major);
            part.rest = end.map(|end| counters.position(end));
            part.cost += most.min(counters.fresh as usize);
            part.fresh = Some(Fresh {
                counters: *counters,
                expired_below,
                sequences: start..end.unwrap_or(counters.tail).max(start),
                are_in_order: counters.fresh == counters.tail - level.head
                    && backlog.expiries.is_none_or(|timers| lanes.is_empty(timers)),
                entries,
            });
        }
        part
    }
}

impl Fresh {
    /// The first message or tombstone at or after a sequence number.
    fn seek(&mut self, sequence: u64) -> Result<Option<Head>, StoreError> {
        self.entries.skip_to(Key::new(sequence, 0));
        self.entries.peek()
    }

    /// For messages that are in order: the first from this one on that expires at `moment` or later.
    fn first_due_at(&mut self, mut sequence: u64, moment: u64) -> Result<Option<Head>, StoreError> {
        self.entries.skip_deadlines_before(moment);
        loop {
            match self.seek(sequence)? {
                Some(head) if head.deadline < moment => sequence = head.key.major + 1,
                found => return Ok(found),
            }
        }
    }
}

impl Forecast {
    pub fn new(from: Moment, step: Span, steps: usize) -> Self {
        Self { counts: vec![0; steps], is_estimated: false, from, step, reads_left: MOST_READ }
    }

    pub fn add(&mut self, part: ForecastPart) -> Result<(), StoreError> {
        part.returned.iter().for_each(|deadline| self.count(deadline.0, 1));
        match part.fresh {
            Some(fresh) if fresh.are_in_order => self.add_in_order(fresh),
            Some(fresh) => self.add_mixed(fresh),
            None => Ok(()),
        }
    }

    fn step_of(&self, deadline: u64) -> Option<usize> {
        Some((deadline.checked_sub(self.from.0)? / self.step.0) as usize).filter(|step| *step < self.counts.len())
    }

    fn count(&mut self, deadline: u64, messages: u64) {
        if let Some(step) = self.step_of(deadline) {
            self.counts[step] += messages;
        }
    }

    fn add_in_order(&mut self, mut fresh: Fresh) -> Result<(), StoreError> {
        fresh.entries.expect_jumps();
        let mut next = fresh.first_due_at(fresh.sequences.start, self.from.0)?;
        while let Some((first, step)) = next.and_then(|head| Some((head.key.major, self.step_of(head.deadline)?))) {
            next = fresh.first_due_at(first, self.from.0 + (step as u64 + 1) * self.step.0)?;
            self.counts[step] += next.map_or(fresh.sequences.end, |head| head.key.major) - first;
        }
        Ok(())
    }

    fn add_mixed(&mut self, mut fresh: Fresh) -> Result<(), StoreError> {
        let Range { start: mut sequence, end } = fresh.sequences;
        let stride = self.stride(end - sequence, &fresh.counters);
        if stride > 1 {
            fresh.entries.expect_jumps();
        }
        while sequence < end {
            // The place within the stride varies, so that TTLs which take turns are all seen.
            let width = stride.min(end - sequence);
            let sample = sequence + (sequence.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % width;
            let Some(head) = fresh.seek(sample)? else { break };
            if head.key.major == sample && fresh.counters.is_alive(head, fresh.expired_below) {
                self.count(head.deadline, width);
            }
            // Whole strides before the entry that was found are empty.
            sequence += stride * ((head.key.major - sequence) / stride).max(1);
        }
        Ok(())
    }

    /// For how many sequence numbers of a part each look is to stand.
    fn stride(&mut self, numbers: u64, level: &LevelCounters) -> u64 {
        let messages = numbers.min(level.fresh);
        let (bytes, (reads, read_bytes)) = (messages * (level.stored / level.fresh.max(1)), self.reads_left);
        if let Some(left) = reads.checked_sub(messages).zip(read_bytes.checked_sub(bytes)) {
            self.reads_left = left;
            return 1;
        }
        if messages <= LEAST_STRIDE {
            return 1;
        }
        self.is_estimated = true;
        numbers.div_ceil((messages / LEAST_STRIDE).min(MOST_SAMPLES))
    }
}
