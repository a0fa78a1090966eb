//! A connection's requests keep their order, but their reads need not wait for each other. While one waits for the
//! disk, the reads of the publishes behind it are started.

use std::collections::VecDeque;

use duemq_core::Caller;
use duemq_core::publishing::{self, Publication};
use duemq_session::Context;
use duemq_wire::{Frame, FrameKind, Method};

use crate::incoming::whole_content;

/// So many publishes are looked at for each wait, and so many of those have a read under way.
const MOST_PUBLISHES: usize = 512;
const MOST_READS: usize = 8;

/// Places are counted in bytes from the start of the connection.
#[derive(Default)]
pub(crate) struct LookAhead {
    seen_until: u64,
    /// Where the publishes start whose reads were started.
    cold: VecDeque<u64>,
}

/// The whole publish at the start of `input`, and its length.
fn publish_at(input: &[u8], frame_max: u32) -> Option<(Publication<'_>, usize)> {
    let frame = Frame::parse(input, frame_max).ok()?.filter(|frame| frame.kind == FrameKind::Method)?;
    let Method::BasicPublish { exchange, routing_key, mandatory, .. } = Method::decode(frame.payload).ok()? else {
        return None;
    };
    let (properties, body, length) = whole_content(&input[frame.wire_len()..], frame.channel, frame_max)?;
    Some((Publication { exchange, routing_key, properties, body, mandatory }, frame.wire_len() + length))
}

impl LookAhead {
    /// `input` starts with the request that waits, which is at `place`.
    #[cold]
    pub fn go_on(&mut self, context: &mut Context, caller: &Caller, input: &[u8], place: u64, frame_max: u32) {
        while self.cold.pop_front_if(|cold| *cold < place).is_some() {}
        self.seen_until = self.seen_until.max(place);
        for _ in 0..MOST_PUBLISHES {
            let unseen = input.get((self.seen_until - place) as usize..).filter(|_| self.cold.len() < MOST_READS);
            let Some((publication, length)) = unseen.and_then(|unseen| publish_at(unseen, frame_max)) else { return };
            if publishing::prefetch(context.core, caller, publication) {
                self.cold.push_back(self.seen_until);
            }
            self.seen_until += length as u64;
        }
    }
}
