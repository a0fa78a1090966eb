//! Settling a delivery with annotations. They stay with the message, and may say when it is to come back.

use duemq_sections::{Item, as_headers, merge_annotations};
use duemq_state::{DeliveryState, Moment, Record, Span};

use crate::consuming::{self, Outcome, Receipt};
use crate::core::Core;
use crate::error::{Error, Result, refuse};
use crate::timing::{Timing, When, is_instruction};
use crate::{deadlines, delivery, series};

/// Of one message. They are kept in memory.
const MOST_BYTES: usize = 64 << 10;
/// Annotations are gone through entry by entry, which takes longer than copying a body.
const BYTES_PER_STEP: usize = 64;

/// Like [`consuming::settle`]. `annotations` is a checked map. A delivery time or delay in it takes the place of the
/// queue's back-off.
pub fn settle(core: &mut Core, receipt: Receipt, outcome: Outcome, annotations: Item) -> Result<(), Error> {
    let Receipt { queue, position, .. } = receipt;
    if core.queue(queue).is_none() || outcome == Outcome::Acknowledge {
        return Ok(consuming::settle(core, receipt, outcome)?);
    }
    let headers = as_headers(annotations);
    let Timing { when, jitter, .. } = Timing::read(headers.as_table(), core.clock.epoch_ms(), false)?;
    let death = delivery::death_by(core, receipt, outcome);
    // One frame can annotate any number of messages. Those that are dropped would count against no limit.
    let is_dropped = death.is_some_and(|reason| !delivery::may_be_copied(core, queue, reason));
    let merged = if is_dropped { None } else { merge(core, receipt, annotations)? };
    let earlier = core.state.backlog(queue).annotations_of(position).unwrap_or_default().len();
    core.work += ((annotations.size() + earlier) / BYTES_PER_STEP) as u64;
    consuming::prepare_to_settle(core, receipt, outcome)?;
    if let Some(annotations) = merged {
        core.append(Record::Annotate { queue, position, annotations: annotations.into() });
    }
    consuming::settle_at_once(core, receipt, outcome);
    if let Some(when) = when.filter(|_| death.is_none()) {
        rest(core, receipt, when, jitter);
    }
    Ok(())
}

/// All that the message has been given, if any of it is new. Its routing and its history are not a consumer's to change.
fn merge(core: &Core, Receipt { queue, position, .. }: Receipt, annotations: Item) -> Result<Option<Vec<u8>>> {
    let (backlog, mut merged) = (core.state.backlog(queue), Vec::new());
    let before = backlog.annotations_of(position).unwrap_or_default();
    let is_kept = |name: &[u8]| !is_instruction(name) && !matches!(name, b"CC" | b"x-death");
    merge_annotations(&mut merged, annotations, Item::split(before).map_or(Item::NULL, |(map, _)| map), is_kept);
    if merged == before || Item::split(&merged).is_ok_and(|(map, _)| map.pairs().next().is_none()) {
        return Ok(None);
    }
    if merged.len() > MOST_BYTES {
        refuse!(Exhausted, "a message may be given {MOST_BYTES} bytes of annotations, and not {}", merged.len());
    }
    if let Err(error) = Item::split(&merged).and_then(|(map, _)| map.check()) {
        refuse!(Exhausted, "with the annotations that the message was given before, {error}");
    }
    let (more, most) = (merged.len().saturating_sub(before.len()), core.config.annotation_bytes);
    let uses = [("the queue's", backlog.annotation_bytes(), most / 2), ("all", core.state.annotation_bytes(), most)];
    if let Some((whose, _, most)) = uses.into_iter().find(|(_, used, most)| more > 0 && used + more > *most) {
        refuse!(
            Exhausted,
            "the annotations given to {whose} messages have reached {most} bytes; raise the setting memory"
        );
    }
    Ok(Some(merged))
}

/// For a message that has just been requeued.
fn rest(core: &mut Core, Receipt { queue, position, .. }: Receipt, when: When, jitter: Span) {
    let (mut unsettled, epoch_ms) = (core.state.backlog(queue).unsettled(position), core.clock.epoch_ms());
    unsettled.state = match when.epoch_ms(epoch_ms).saturating_sub(epoch_ms) {
        0 => DeliveryState::Requeued,
        wait => {
            let Span(later) = series::draw_jitter(core, core.work, jitter);
            DeliveryState::BackingOff { until: core.clock.now().after(Span(wait + later)) }
        }
    };
    core.append(Record::SetState { queue, position, state: unsettled.state, attempts: unsettled.attempts });
    deadlines::wake_queue_by(core, queue, unsettled.alarm().unwrap_or(Moment::NEVER).max(core.timers.started));
}
