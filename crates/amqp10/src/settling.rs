//! A receiver's outcomes.

use duemq_core::consuming::{self, Outcome};
use duemq_core::{Wait, durability, modifying};
use duemq_session::Context;
use duemq_wire10::{Disposition, Modified, RECEIVER, Rejected, SENDER, State};

use crate::fault::{Halt, Result, fail};
use crate::link::Place;
use crate::session::Session;

/// If it has to wait, it goes on where it was when it is called again. It notes in `place` which link it is at.
#[inline]
pub(crate) fn settle(
    session: &mut Session,
    context: &mut Context,
    disposition: &Disposition,
    place: &mut Place,
) -> Result {
    let Disposition { role, first, last, settled, state } = *disposition;
    let (outcome, annotations) = match state {
        // The broker has settled whatever the client sends.
        _ if role != RECEIVER => return Ok(()),
        Some(State::Accepted) => (Outcome::Acknowledge, None),
        None | Some(State::Received(_)) if !settled => return Ok(()),
        None | Some(State::Received(_) | State::Released) => (Outcome::Return, None),
        Some(State::Rejected(_)) => (Outcome::Reject, None),
        Some(State::Modified(Modified { delivery_failed, undeliverable_here, annotations })) => {
            annotations.map(|map| map.check()).transpose()?;
            let requeue = if delivery_failed { Outcome::Fail } else { Outcome::Return };
            (if undeliverable_here { Outcome::Reject } else { requeue }, annotations)
        }
        Some(State::Other(_)) => fail!(Session, "not-implemented", "unknown outcome; DueMQ has no transactions here"),
    };
    let (start, span) = (session.transfers.key_of(first), last.unwrap_or(first).wrapping_sub(first));
    if span > u32::MAX / 2 {
        fail!(Session, "invalid-field", "a disposition's last comes before its first, {first}");
    }
    let (mut next, end) = (start.max(0) as u64, (start + i64::from(span) + 1).max(0) as u64);
    let unsettled = &mut session.transfers.unsettled;
    while next < end {
        let found = unsettled.get(next).map(|found| (next, found)).or_else(|| unsettled.iter_from(next).next());
        let Some((key, &(handle, receipt))) = found.filter(|(key, _)| *key < end) else { break };
        if context.is_turn_over() {
            return Err(Halt::Wait(Wait::Turn));
        }
        place.handle = handle;
        match annotations {
            None => consuming::settle(context.core, receipt, outcome).map_err(Halt::Wait)?,
            Some(map) => modifying::settle(context.core, receipt, outcome, map).map_err(Halt::of)?,
        }
        context.counts().links.acknowledged += u64::from(outcome == Outcome::Acknowledge);
        unsettled.remove(key);
        next = key + 1;
    }
    if !settled {
        // A client that settles second learns that its outcome is on disk. It may send larger frames than it takes.
        let state = state.map(|state| match state {
            State::Modified(modified) => State::Modified(Modified { annotations: None, ..modified }),
            State::Rejected(_) => State::Rejected(Rejected::default()),
            other => other,
        });
        let answer = Disposition { role: SENDER, settled: true, state, ..*disposition };
        session.transfers.say(&mut context.writer, durability::sync_point(context.core), answer);
    }
    Ok(())
}
