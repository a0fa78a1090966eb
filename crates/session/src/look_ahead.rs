//! A connection's requests keep their order, but their reads need not wait for each other. While one waits for the
//! disk, the reads of the publishes behind it are started.

use std::collections::VecDeque;

use duemq_core::Core;

use crate::context::Context;

/// So many publishes are looked at for each wait, and so many of those have a read under way.
const MOST_PUBLISHES: usize = 512;
const MOST_READS: usize = 8;

/// Places are counted in bytes from the start of the connection.
#[derive(Default)]
pub struct LookAhead {
    seen_until: u64,
    /// Where the publishes start whose reads were started.
    cold: VecDeque<u64>,
}

impl LookAhead {
    /// `input` starts with the request that waits, after the `consumed` bytes that this read has handled. `prefetch`
    /// gives whether the publish at the start of its bytes needs a read, and its length.
    #[cold]
    pub fn go_on(
        &mut self,
        context: &mut Context,
        input: &[u8],
        consumed: usize,
        mut prefetch: impl FnMut(&mut Core, &[u8]) -> Option<(bool, usize)>,
    ) {
        let place = context.transport().bytes_received + consumed as u64;
        while self.cold.pop_front_if(|cold| *cold < place).is_some() {}
        self.seen_until = self.seen_until.max(place);
        for _ in 0..MOST_PUBLISHES {
            let unseen = input.get((self.seen_until - place) as usize..).filter(|_| self.cold.len() < MOST_READS);
            let Some((is_cold, length)) = unseen.and_then(|unseen| prefetch(context.core, unseen)) else { return };
            if is_cold {
                self.cold.push_back(self.seen_until);
            }
            self.seen_until += length as u64;
        }
    }
}
