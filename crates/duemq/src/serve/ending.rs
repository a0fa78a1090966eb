//! What ends a run of the broker: a signal, or a request on the local socket.

use std::io;
use std::task::Poll;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Exit,
    /// The process stays, for `start_app`.
    Suspend,
    Resume,
}

pub struct Endings {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
    sender: mpsc::Sender<Ending>,
    requests: mpsc::Receiver<Ending>,
}

impl Endings {
    pub fn new() -> io::Result<Self> {
        let (terminate, interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (sender, requests) = mpsc::channel(1);
        Ok(Self { terminate, interrupt, hangup: signal(SignalKind::hangup())?, sender, requests })
    }

    /// The answer's body never comes. The connection ends with the run, which tells the client when that is.
    pub fn route(&self, ending: Ending) -> MethodRouter {
        let sender = self.sender.clone();
        post(async move || {
            // Once the body is asked for, the head is on its way.
            let body = futures_util::stream::poll_fn(move |_| {
                let _ = sender.try_send(ending);
                Poll::<Option<io::Result<Bytes>>>::Pending
            });
            (StatusCode::ACCEPTED, Body::from_stream(body))
        })
    }

    /// Calls `reload` for each SIGHUP that comes before.
    pub async fn next(&mut self, reload: impl Fn()) -> Ending {
        loop {
            tokio::select! {
                _ = self.hangup.recv() => reload(),
                _ = self.terminate.recv() => return Ending::Exit,
                _ = self.interrupt.recv() => return Ending::Exit,
                Some(ending) = self.requests.recv() => return ending,
            }
        }
    }
}
