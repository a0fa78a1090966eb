//! How other threads reach the broker.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use duemq_core::{Broker, Endpoints};
use duemq_store::{Backup, Batch, Done, Job};
use mio::Waker;
use tokio::sync::oneshot;

use crate::replica::Order;

/// In a cluster this can pass: the node may lead again.
#[derive(Debug, thiserror::Error)]
#[error("the broker is stopping, or this node does not lead its cluster")]
pub struct Stopped;

pub(super) type Reply = Box<dyn FnOnce() + Send>;

pub(super) enum Mail {
    Inspect(Box<dyn FnOnce(&Broker) + Send>),
    Order(Order),
    Read(Box<dyn FnOnce(&mut Broker) + Send>),
    /// Gives what is to be called once its changes are durable.
    Write(Box<dyn FnOnce(&mut Broker) -> Reply + Send>),
    Backup(oneshot::Sender<Backup>),
    Socket(OwnedFd, Endpoints),
    Committed(Batch, Duration),
    Finished(Job, Done),
}

/// What is passed in runs on the broker's thread, between two of its steps. Timers and clients wait
/// meanwhile, so it should take well under a millisecond: copy what is needed, and go on elsewhere.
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

    /// Unlike [`Self::read`], it also works on a node that follows another, whose copy may lag.
    pub async fn inspect<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Broker) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        self.ask(|sender| Mail::Inspect(Box::new(move |broker| _ = sender.send(work(broker))))).await
    }

    /// Returns as soon as `work` has run.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Broker) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        self.ask(|sender| Mail::Read(Box::new(move |broker| _ = sender.send(work(broker))))).await
    }

    /// Returns once all that `work` changed is on disk. It is one batch, so a crash keeps all of it or none.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Broker) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        self.ask(|sender| {
            Mail::Write(Box::new(move |broker| {
                let result = work(broker);
                Box::new(move || _ = sender.send(result))
            }))
        })
        .await
    }

    /// A checkpoint with everything that was confirmed before this call.
    pub async fn backup(&self) -> Result<Backup, Stopped> {
        self.ask(Mail::Backup).await
    }

    /// Serves AMQP on a non-blocking stream socket of any family.
    pub fn attach(&self, socket: OwnedFd, endpoints: Endpoints) {
        self.post(Mail::Socket(socket, endpoints));
    }
}
