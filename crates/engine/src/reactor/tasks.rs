//! Commands that wait: for a read, for their next turn, or for the sync before their reply.

use std::collections::VecDeque;

use duemq_broker::Broker;
use duemq_core::{Parked, Wait, durability};
use duemq_store::{BatchIndex, ReadId};

use crate::handle::{Reply, Task};

#[derive(Default)]
pub(super) struct Tasks {
    reading: Parked<Task>,
    ready: VecDeque<Task>,
    replies: VecDeque<(BatchIndex, Reply)>,
}

impl Tasks {
    pub fn attempt(&mut self, broker: &mut Broker, mut task: Task) {
        match (task.attempt)(broker) {
            Ok(reply) if task.is_synced => {
                self.replies.push_back((durability::of_everything(broker.core_mut()), reply))
            }
            Ok(reply) => reply(),
            Err(Wait::Read(read)) => self.reading.park(read, task),
            Err(Wait::Turn) => self.ready.push_back(task),
        }
    }

    pub fn finish_read(&mut self, read: ReadId) {
        self.ready.extend(self.reading.wake(read));
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// One in each turn, since a command may take a whole slice.
    pub fn go_on(&mut self, broker: &mut Broker) {
        if let Some(task) = self.ready.pop_front() {
            self.attempt(broker, task);
        }
    }

    pub fn reply_up_to(&mut self, committed: BatchIndex) {
        while let Some((_, reply)) = self.replies.pop_front_if(|(batch, _)| *batch <= committed) {
            reply();
        }
    }
}
