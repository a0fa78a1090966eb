//! Time across nodes.
//!
//! Delays and TTLs run on broker time, which each leader hands on to the next without any system clock. A follower
//! takes the time in the leader's messages as the time of their arrival, so it can be behind but never ahead.
//! Dates follow the system clocks, whose differences are measured.

use std::io;

use duemq_core::ClockReading;
use duemq_store::{Folder, StoreError};
use serde::{Deserialize, Serialize};

use crate::note;

const NAME: &str = "clock";
/// Two steady clocks drift apart by no more than one part in this many, which is as fast as NTP slews.
const DRIFT: i64 = 2000;
/// A smaller change between broker time and the system clock is not worth a write.
const SAVED_WITHIN_MICROS: u64 = 2000;

/// Both clocks of this host, in microseconds.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub steady: i64,
    pub system: i64,
}

impl Now {
    pub fn read() -> Self {
        let ClockReading { steady, system } = duemq_engine::clock::read();
        Self { steady: steady.as_micros() as i64, system: system.as_micros() as i64 }
    }
}

/// The broker time of a term's leader was no less than this when the message was sent.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Stamp {
    term: u64,
    micros: i64,
    /// It rests on a system clock, so it may be too high after all.
    is_guess: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum TimeSource {
    /// The system clock, which is all there is after a restart.
    Restart,
    /// Another node, at this steady time.
    Heard(i64),
    Own,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Saved {
    term: u64,
    /// Broker time minus this host's system clock.
    #[serde(rename = "lead_micros")]
    offset_micros: i64,
}

/// What this node knows of broker time.
#[derive(Default)]
pub(crate) struct BrokerTime {
    /// The term, and broker time minus the steady clock.
    known: Option<(u64, i64, TimeSource)>,
    saved: Option<Saved>,
}

impl BrokerTime {
    pub fn restore(folder: &dyn Folder, now: Now) -> io::Result<Self> {
        let saved: Option<Saved> = note::read(folder, NAME)?;
        let known = saved.map(|saved| (saved.term, now.system + saved.offset_micros - now.steady, TimeSource::Restart));
        Ok(Self { known, saved })
    }

    pub fn origin(&self, now: Now) -> Option<i64> {
        self.known.map(|(_, origin, source)| match source {
            TimeSource::Heard(at) => origin - (now.steady - at) / DRIFT,
            TimeSource::Restart | TimeSource::Own => origin,
        })
    }

    pub fn stamp(&self, now: Now) -> Option<Stamp> {
        let (term, _, source) = self.known?;
        Some(Stamp { term, micros: self.origin(now)? + now.steady, is_guess: source == TimeSource::Restart })
    }

    /// A guess never puts this node's time forward, and gives way to what is known of the same or a later term.
    pub fn hear(&mut self, stamp: Stamp, now: Now) {
        let (mut term, mut origin) = (stamp.term, stamp.micros - now.steady);
        let mut source = if stamp.is_guess { TimeSource::Restart } else { TimeSource::Heard(now.steady) };
        match self.known {
            Some((own, _, from)) if stamp.is_guess && own >= term && from != TimeSource::Restart => return,
            // Of the latest term there are only guesses, and an earlier term's time may be ahead too.
            Some((own, _, from)) if stamp.is_guess || (own > term && from == TimeSource::Restart) => {
                (term, source) = (own.max(term), TimeSource::Restart);
                origin = self.origin(now).unwrap_or(origin).min(origin);
            }
            Some((own, _, from)) if own > term || (own == term && from == TimeSource::Own) => return,
            // The quickest message gives the closest bound.
            Some((own, _, TimeSource::Heard(_))) if own == term => {
                origin = self.origin(now).unwrap_or(origin).max(origin)
            }
            _ => {}
        }
        self.known = Some((term, origin, source));
    }

    pub fn lead(&mut self, term: u64, origin: i64) {
        self.known = Some((term, origin, TimeSource::Own));
    }

    /// Has to be false before an entry is stored, so that no restart finds batches of a term without its time.
    pub fn has_unsaved_term(&self) -> bool {
        self.known.map(|(term, ..)| term) != self.saved.map(|saved| saved.term)
    }

    /// What is to be written, without a lock on this, and then passed to [`Self::mark_saved`].
    pub fn to_save(&self, now: Now) -> Option<Unsaved> {
        let stamp = self.stamp(now)?;
        let offset_micros = stamp.micros - now.system;
        let has_moved =
            self.saved.is_none_or(|saved| saved.offset_micros.abs_diff(offset_micros) > SAVED_WITHIN_MICROS);
        (has_moved || self.has_unsaved_term()).then_some(Unsaved(Saved { term: stamp.term, offset_micros }))
    }

    pub fn mark_saved(&mut self, written: Unsaved) {
        self.saved = Some(written.0);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Unsaved(Saved);

impl Unsaved {
    /// It is written too low, so that it stays a lower bound until the next write.
    pub fn write(self, folder: &dyn Folder) -> Result<(), StoreError> {
        note::write(folder, NAME, &Saved { offset_micros: self.0.offset_micros - SAVED_WITHIN_MICROS as i64, ..self.0 })
    }
}

/// How far another system clock is ahead of this one. It showed `theirs` between `sent` and `received`. The last
/// result stays unless that proves it wrong, so a slow answer changes nothing. The new one is the least that can be true,
/// since more would make dates early.
pub(crate) fn skew(last: i64, sent: Now, theirs: i64, received: Now) -> i64 {
    let least = theirs - received.system;
    if (least..=least + received.steady - sent.steady).contains(&last) { last } else { least }
}

/// The cluster's system clock is the middle one, or the slower of two in the middle. So one wrong clock of three
/// changes nothing. All are given as their offset from this host's steady clock, which a step of its system clock
/// leaves true.
pub(crate) fn middle_clock(others: impl Iterator<Item = i64>, now: Now) -> i64 {
    let mut clocks: Vec<_> = others.chain([now.system - now.steady]).collect();
    clocks.sort_unstable();
    clocks[(clocks.len() - 1) / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000;

    fn at(steady: i64) -> Now {
        Now { steady, system: steady + 7000 * SECOND }
    }

    fn known(term: u64, micros: i64) -> Stamp {
        Stamp { term, micros, is_guess: false }
    }

    fn time(follower: &BrokerTime, steady: i64) -> i64 {
        follower.stamp(at(steady)).unwrap().micros
    }

    #[test]
    fn a_follower_is_never_ahead_of_the_leader_and_a_slow_message_does_not_set_it_back() {
        let mut follower = BrokerTime::default();
        follower.hear(known(1, 50 * SECOND), at(300));
        follower.hear(known(1, 51 * SECOND), at(3 * SECOND));
        let behind = 54 * SECOND - time(&follower, 4 * SECOND);
        assert!((300..3000).contains(&behind), "{behind}");
    }

    #[test]
    fn the_latest_term_counts_even_if_its_time_is_behind() {
        let mut node = BrokerTime::default();
        node.lead(1, 90 * SECOND);
        node.hear(known(2, 80 * SECOND), at(0));
        node.hear(known(1, 90 * SECOND), at(0));
        assert_eq!(time(&node, 0), 80 * SECOND);
    }

    #[test]
    fn after_a_restart_time_goes_on_by_the_own_system_clock_whatever_its_skew() {
        let dir = tempfile::tempdir().unwrap();
        let (folder, mut node) = (duemq_store::DiskFolder::lock(dir.path()).unwrap(), BrokerTime::default());
        node.hear(known(3, 50 * SECOND), at(0));
        node.to_save(at(0)).unwrap().write(&folder).unwrap();
        let rebooted = Now { steady: 0, system: at(10 * SECOND).system };
        assert_eq!(time(&BrokerTime::restore(&folder, rebooted).unwrap(), 0), 60 * SECOND - 2000);
    }

    #[test]
    fn the_note_keeps_its_stored_names() {
        assert_eq!(
            serde_json::to_string(&Saved { term: 3, offset_micros: -5 }).unwrap(),
            r#"{"term":3,"lead_micros":-5}"#
        );
    }

    fn restarted(term: u64, micros: i64) -> BrokerTime {
        BrokerTime { known: Some((term, micros, TimeSource::Restart)), saved: None }
    }

    fn following(term: u64, micros: i64) -> BrokerTime {
        let mut node = BrokerTime::default();
        node.hear(known(term, micros), at(0));
        node
    }

    /// The times of both after a request for a vote and its answer.
    fn after_a_vote(mut candidate: BrokerTime, mut voter: BrokerTime) -> [i64; 2] {
        voter.hear(candidate.stamp(at(0)).unwrap(), at(0));
        candidate.hear(voter.stamp(at(0)).unwrap(), at(0));
        [time(&candidate, 0), time(&voter, 0)]
    }

    #[test]
    fn a_wrong_guess_gives_way_to_the_time_of_a_node_that_kept_running() {
        for guess in [SECOND, 3600 * SECOND] {
            assert_eq!(after_a_vote(restarted(3, guess), following(3, 50 * SECOND)), [50 * SECOND; 2]);
            assert_eq!(after_a_vote(following(3, 50 * SECOND), restarted(3, guess)), [50 * SECOND; 2]);
        }
    }

    #[test]
    fn a_guess_at_a_later_term_counts_only_if_it_is_behind() {
        assert_eq!(after_a_vote(restarted(4, 3600 * SECOND), following(3, 50 * SECOND)), [50 * SECOND; 2]);
        assert_eq!(after_a_vote(following(3, 50 * SECOND), restarted(4, 3600 * SECOND)), [50 * SECOND; 2]);
        assert_eq!(after_a_vote(restarted(4, 40 * SECOND), following(3, 50 * SECOND)), [40 * SECOND; 2]);
    }

    #[test]
    fn of_two_guesses_the_lower_counts() {
        assert_eq!(after_a_vote(restarted(3, 3600 * SECOND), restarted(3, 50 * SECOND)), [50 * SECOND; 2]);
    }

    #[test]
    fn skew_changes_only_if_an_answer_proves_it_wrong_and_then_to_the_least_possible() {
        let theirs = at(100).system;
        assert_eq!(skew(0, at(0), theirs, at(200)), 0);
        assert_eq!(skew(0, at(0), theirs - SECOND, at(200)), -SECOND - 100);
        assert_eq!(skew(-SECOND - 100, at(90), theirs - SECOND, at(110)), -SECOND - 10);
        assert_eq!(skew(-SECOND, at(0), theirs - SECOND, at(5 * SECOND)), -SECOND);
    }

    #[test]
    fn the_middle_clock_counts_or_the_slower_of_two() {
        let own = Now { steady: 10, system: 100 };
        assert_eq!(middle_clock([40, 50].into_iter(), own), 50);
        assert_eq!(middle_clock([40].into_iter(), own), 40);
        assert_eq!(middle_clock([40, 200].into_iter(), own), 90);
    }
}
