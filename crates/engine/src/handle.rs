//! How other threads reach the broker.

use std::any::type_name;
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use duemq_broker::{Broker, Command, Login, Query, Stop, Verdict, Visitor};
use duemq_core::Wait;
use duemq_store::{Backup, Batch, Done, Job, Loaded};
use mio::Waker;
use tokio::sync::oneshot;

use crate::replica::Order;
use crate::workers::Room;

const SLOW_REQUEST: Duration = Duration::from_millis(5);

/// In a cluster this can pass: the node may lead again.
#[derive(Debug, thiserror::Error)]
#[error("the broker is stopping, or this node does not lead its cluster")]
pub struct Stopped;

pub(super) type Reply = Box<dyn FnOnce() + Send>;
type Attempt = Box<dyn FnMut(&mut Broker) -> Result<Reply, Wait> + Send>;

/// A [`Command`] with the way back to its sender.
pub(super) struct Task {
    pub attempt: Attempt,
    /// Whether the reply waits until its changes are durable.
    pub is_synced: bool,
}

pub(super) enum Mail {
    Query {
        answer: Box<dyn FnOnce(&Broker) + Send>,
        on_replica: bool,
    },
    Task(Task),
    Order(Order),
    Backup(oneshot::Sender<Backup>),
    Socket(OwnedFd, Visitor),
    Login(Box<Login>, Verdict),
    Committed(Batch, Duration),
    /// Likewise, from a thread that wants the reactor back.
    Relief(Batch, Duration),
    Finished(Job, Done),
    Loaded(Loaded),
    Room(Room),
}

/// Notes a request that keeps timers and clients waiting.
fn timed<R, T>(vhost: Option<String>, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    if start.elapsed() >= SLOW_REQUEST {
        tracing::debug!(request = type_name::<R>(), ?vhost, took = ?start.elapsed(), "a request was slow");
    }
    result
}

/// Requests run on the broker's thread, between two of its steps.
#[derive(Clone)]
pub struct Handle {
    pub(super) mailbox: mpsc::Sender<Mail>,
    pub(super) waker: Arc<Waker>,
}

impl Handle {
    /// Once the broker has stopped, mail is dropped, which its sender sees as [`Stopped`].
    pub(super) fn post(&self, mail: Mail) {
        if self.mailbox.send(mail).is_ok() {
            self.waker.wake().expect("a waker can always be written to");
        }
    }

    pub(super) async fn ask<T>(&self, mail: impl FnOnce(oneshot::Sender<T>) -> Mail) -> Result<T, Stopped> {
        let (sender, receiver) = oneshot::channel();
        self.post(mail(sender));
        receiver.await.map_err(|_| Stopped)
    }

    pub async fn query<Q: Query>(&self, query: Q) -> Result<Q::Answer, Stopped> {
        let vhost = query.vhost().map(String::from);
        self.ask(|sender| {
            let answer = move |broker: &Broker| _ = sender.send(timed::<Q, _>(vhost, || query.answer(broker)));
            Mail::Query { answer: Box::new(answer), on_replica: Q::ON_REPLICA }
        })
        .await
    }

    /// Returns once all that the command changed is on disk.
    pub async fn command<C: Command>(&self, command: C) -> Result<C::Outcome, Stopped> {
        self.run(command, true).await
    }

    /// Returns as soon as the command has run.
    pub async fn command_unsynced<C: Command>(&self, command: C) -> Result<C::Outcome, Stopped> {
        self.run(command, false).await
    }

    async fn run<C: Command>(&self, mut command: C, is_synced: bool) -> Result<C::Outcome, Stopped> {
        self.ask(|sender| {
            let mut sender = Some(sender);
            let attempt = move |broker: &mut Broker| {
                let outcome = timed::<C, _>(command.vhost().map(String::from), || command.run(broker))?;
                let sender = sender.take().expect("a command that is done is not run again");
                Ok(Box::new(move || _ = sender.send(outcome)) as Reply)
            };
            Mail::Task(Task { attempt: Box::new(attempt), is_synced })
        })
        .await
    }

    /// Has the broker close its connections, write a last checkpoint and end its thread.
    pub async fn stop(&self) -> Result<(), Stopped> {
        self.command_unsynced(Stop).await
    }

    /// A checkpoint with everything that was confirmed before this call.
    pub async fn backup(&self) -> Result<Backup, Stopped> {
        self.ask(Mail::Backup).await
    }

    /// Serves AMQP on a non-blocking stream socket of any family.
    pub fn attach(&self, socket: OwnedFd, visitor: impl Into<Visitor>) {
        self.post(Mail::Socket(socket, visitor.into()));
    }
}
