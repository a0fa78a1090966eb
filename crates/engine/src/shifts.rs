//! Two threads, of which one at a time runs the reactor.
//!
//! On a quick disk, waking the log's thread costs as much as the sync, so the running thread writes a lone small
//! batch itself. It puts the reactor down meanwhile. If the disk stalls, the other thread picks it up and goes on.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::reactor::Reactor;
use crate::spawn;

/// A write that is under way at two looks in a row has stalled.
const LOOK_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Desk {
    reactor: Option<Box<Reactor>>,
    /// How often the reactor was put down.
    writes: u64,
    /// The other thread looks only while there are such writes.
    standby_sleeps: bool,
    has_stopped: bool,
}

#[derive(Default)]
struct Shifts {
    desk: Mutex<Desk>,
    bell: Condvar,
}

/// The thread that is returned ends when the broker has stopped.
pub(crate) fn start(reactor: Reactor) -> std::io::Result<JoinHandle<()>> {
    let shifts = Arc::new(Shifts::default());
    let same = shifts.clone();
    let other = spawn("broker", move || same.work(None))?;
    spawn("broker", move || {
        shifts.work(Some(Box::new(reactor)))?;
        other.join().map_err(|_| anyhow::anyhow!("the broker's other thread has failed"))
    })
}

impl Shifts {
    fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().expect("a panic ends the process")
    }

    fn work(&self, mut own: Option<Box<Reactor>>) -> anyhow::Result<()> {
        while let Some(mut reactor) = own.take().or_else(|| self.stand_by()) {
            let Some(write) = reactor.run()? else { break };
            self.put_down(reactor);
            let written = write.run()?;
            own = self.desk().reactor.take();
            match &mut own {
                Some(reactor) => written.tell(reactor),
                None => written.post(),
            }
        }
        self.desk().has_stopped = true;
        self.bell.notify_one();
        Ok(())
    }

    fn put_down(&self, reactor: Box<Reactor>) {
        let mut desk = self.desk();
        (desk.reactor, desk.writes) = (Some(reactor), desk.writes + 1);
        if std::mem::take(&mut desk.standby_sleeps) {
            self.bell.notify_one();
        }
    }

    /// `None` once the broker has stopped.
    fn stand_by(&self) -> Option<Box<Reactor>> {
        let mut desk = self.desk();
        while !desk.has_stopped {
            let seen = desk.writes;
            desk = self.bell.wait_timeout(desk, LOOK_INTERVAL).expect("a panic ends the process").0;
            if desk.writes == seen {
                if let Some(reactor) = desk.reactor.take() {
                    return Some(reactor);
                }
                desk.standby_sleeps = true;
                let sleeps = |desk: &mut Desk| desk.standby_sleeps && !desk.has_stopped;
                desk = self.bell.wait_while(desk, sleeps).expect("a panic ends the process");
            }
        }
        None
    }
}
