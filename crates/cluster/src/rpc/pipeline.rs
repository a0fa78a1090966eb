//! Requests that follow each other on one link without waiting for the answers, which come in the same order.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Answer, IDLE_TIME, Link, Request, Stream};

/// So many requests may be without an answer. This bounds the memory that they take on the other node.
const MOST_UNANSWERED: usize = 8;

pub(super) struct Pipeline {
    answers: Link<ReadHalf<Stream>>,
    /// How long the answer to each request may take, counted from the answer before it.
    limits: mpsc::Receiver<Duration>,
    /// Dropping it ends the task.
    sender: JoinSet<io::Result<WriteHalf<Stream>>>,
}

pub(super) enum Step<T> {
    Answered(T, Pipeline),
    /// The requests have ended, and all were answered.
    Finished(Box<Link>),
}

impl Pipeline {
    pub fn start<S>(link: Link, mut requests: S) -> Self
    where
        S: futures_util::Stream<Item = io::Result<(Request, Duration)>> + Send + Unpin + 'static,
    {
        let (answers, mut outgoing) = link.split();
        let ((unanswered, limits), mut sender) = (mpsc::channel(MOST_UNANSWERED - 1), JoinSet::new());
        sender.spawn(async move {
            loop {
                let Ok(next) = timeout(IDLE_TIME / 2, requests.next()).await else {
                    outgoing.send(&Request::KeepAlive).await?;
                    continue;
                };
                let Some((request, limit)) = next.transpose()? else { return Ok(outgoing.0) };
                unanswered.send(limit).await.map_err(io::Error::other)?;
                outgoing.send(&request).await?;
            }
        });
        Self { answers, limits, sender }
    }

    /// A failure or a refusal drops the link.
    pub async fn step<T: DeserializeOwned>(mut self) -> io::Result<Step<T>> {
        let Some(limit) = self.limits.recv().await else {
            let outgoing = self.sender.join_next().await.expect("there is one task")??;
            return Ok(Step::Finished(Box::new(Link(self.answers.0.unsplit(outgoing)))));
        };
        let answer: Answer<T> = timeout(limit, self.answers.receive()).await??;
        Ok(Step::Answered(answer.map_err(io::Error::other)?, self))
    }
}
