//! Counts the messages on RabbitMQ. A queue that cannot be counted is never taken for empty.
//!
//! AMQP tells at once how many are ready, but nothing of the unacknowledged, and 0 for a quorum queue that does not
//! answer. The API tells the rest, for a quorum queue some seconds late. So a queue is empty only if both say so.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use crate::entry::{Listing, describe_queue, text};
use crate::management::PRESENT_COUNTS;
use crate::messages::Side;
use crate::report::Report;
use crate::settings::Queue;

/// A quorum queue's figures in the API are renewed every 5 seconds.
const STATISTICS_AGE: Duration = Duration::from_secs(6);
const RECOUNT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
pub struct Stock {
    pub ready: u64,
    consumers: u64,
    /// All its messages, as the API has them.
    listed: u64,
    is_quorum: bool,
}

impl Stock {
    fn is_in_doubt(&self) -> bool {
        self.ready == 0 && self.consumers == 0 && self.listed > 0
    }
}

pub struct Census {
    /// For each queue that was asked for: what it holds, or why that is not known.
    pub stocks: Vec<Result<Stock, String>>,
    /// All other queues.
    others: Listing,
}

impl Census {
    pub async fn take(from: &Side<'_>, queues: &[Queue]) -> Result<Self> {
        let mut answers = Vec::new();
        for in_vhost in queues.chunk_by(|one, next| one.place.0 == next.place.0) {
            answers.extend(inquire(from, in_vhost).await);
        }
        let columns = "type,state,members,online,messages";
        let mut others = from.api.queues(columns, PRESENT_COUNTS)?;
        let stocks = queues.iter().zip(answers).map(|(queue, answer)| stock(answer?, others.remove(&queue.place)));
        Ok(Self { stocks: stocks.collect(), others })
    }

    /// Counts until the API has caught up with what happened since `start`, or has had the time to.
    pub async fn take_final(from: &Side<'_>, queues: &[Queue], first: &Self, start: Instant) -> Result<Self> {
        let has_quorum = first.stocks.iter().flatten().any(|stock| stock.is_quorum);
        if has_quorum {
            sleep_until(start + STATISTICS_AGE).await;
        }
        let end = Instant::now() + if has_quorum { 2 * STATISTICS_AGE } else { 2 * RECOUNT_INTERVAL };
        loop {
            let census = Self::take(from, queues).await?;
            if Instant::now() >= end || !census.stocks.iter().flatten().any(Stock::is_in_doubt) {
                return Ok(census);
            }
            sleep(RECOUNT_INTERVAL).await;
        }
    }

    /// Names the queues that could not be counted or have consumers.
    pub fn report_obstacles(&self, queues: &[Queue], report: &mut Report) {
        let mut uncounted = BTreeMap::<_, Vec<_>>::new();
        for (queue, stock) in queues.iter().zip(&self.stocks) {
            match stock {
                Err(why) => uncounted.entry(why).or_default().push(describe_queue(&queue.place)),
                Ok(Stock { consumers: 0, .. }) => {}
                Ok(_) => {
                    let why = "it has consumers on RabbitMQ; what they hold or take does not move";
                    report.leave(&describe_queue(&queue.place), why);
                }
            }
        }
        for (why, queues) in uncounted {
            report.leave(&queues.join(", "), format!("not counted on RabbitMQ: {why}; run again when that is mended"));
        }
    }

    /// Names the queues that still hold messages. With no `vhosts`, all are meant.
    pub fn report_rest(&self, queues: &[Queue], vhosts: &[String], report: &mut Report) {
        for (queue, stock) in queues.iter().zip(&self.stocks) {
            let why = match stock {
                Ok(Stock { ready: 0, listed: 0, .. }) | Err(_) => continue,
                Ok(Stock { ready: 0, listed, .. }) => format!("messages still on RabbitMQ, unacknowledged: {listed}"),
                Ok(Stock { ready, .. }) => format!("messages still on RabbitMQ: {ready}"),
            };
            report.leave(&describe_queue(&queue.place), why);
        }
        for (place, listed) in self.others.iter().filter(|((it, _), _)| vhosts.is_empty() || vhosts.contains(it)) {
            match total(listed) {
                Ok(0) => {}
                Ok(count) => report.leave(&describe_queue(place), format!("messages still on RabbitMQ: {count}")),
                Err(why) => report.leave(&describe_queue(place), format!("not counted on RabbitMQ: {why}")),
            }
        }
    }
}

/// The ready messages and the consumers of queues in one vhost.
async fn inquire(from: &Side<'_>, queues: &[Queue]) -> Vec<Result<Option<(u64, u64)>, String>> {
    let mut answers = Vec::new();
    while let Some(next) = queues.get(answers.len()) {
        let mut link = match from.connect(&next.place.0).await {
            Ok(link) => link,
            Err(error) => {
                answers.resize(queues.len(), Err(format!("{error:#}")));
                break;
            }
        };
        for queue in &queues[answers.len()..] {
            answers.push(link.inquire(queue.place.1.as_bytes()).await.map_err(|error| format!("{error:#}")));
            if answers.last().is_some_and(Result::is_err) {
                break;
            }
        }
        // Nothing depends on it.
        let _ = link.close().await;
    }
    answers
}

fn stock(answer: Option<(u64, u64)>, listed: Option<Value>) -> Result<Stock, String> {
    match (answer, listed) {
        (None, None) => Ok(Stock::default()),
        (Some((ready, consumers)), Some(listed)) => {
            Ok(Stock { ready, consumers, listed: total(&listed)?, is_quorum: listed["type"] == "quorum" })
        }
        _ => Err("AMQP and the API disagree on whether it exists".into()),
    }
}

fn total(listed: &Value) -> Result<u64, String> {
    let [members, online] = ["members", "online"].map(|field| listed[field].as_array().map(Vec::len));
    if let Some((members, online)) = members.zip(online).filter(|(members, online)| 2 * online <= *members) {
        return Err(format!("only {online} of its {members} nodes are up"));
    }
    match text(listed, "state") {
        state @ ("down" | "minority" | "stopped" | "crashed") => Err(format!("its state is {state:?}")),
        _ => listed["messages"].as_u64().ok_or_else(|| "the API shows no number of messages".into()),
    }
}
