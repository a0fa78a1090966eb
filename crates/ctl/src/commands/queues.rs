//! Acting on queues and connections.

use hyper::Method;
use serde_json::{Value, json};

use super::{Session, items, text};
use crate::Exit;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum QueueCommand {
    /// List the queues that do not answer. They all answer when the broker does, so this is empty or fails
    ListUnresponsiveQueues {
        #[arg(hide = true)]
        columns: Vec<String>,
        #[arg(long, hide = true)]
        local: bool,
        #[arg(long = "queue-timeout", hide = true)]
        queue_timeout: Option<u64>,
    },
    /// Discard a queue's ready messages
    PurgeQueue { queue: String },
    /// Stop a queue's deliveries. It still takes messages
    PauseQueue { queue: String },
    /// Let a paused queue deliver again
    ResumeQueue { queue: String },
    /// List a queue's ready messages, without taking them
    ListMessages {
        queue: String,
        /// Only those with this text in the body, routing key, message or correlation id, or a header's value
        #[arg(long)]
        search: Option<String>,
        /// No more than this many
        #[arg(long)]
        limit: Option<usize>,
        /// The most bytes to show of each payload
        #[arg(long, default_value_t = 200)]
        truncate: usize,
    },
    /// End the TTL of a queue's ready messages now. Those without one stay
    Expire {
        queue: String,
        /// Only these, as list_messages shows them
        positions: Vec<String>,
    },
    /// Delete a queue
    DeleteQueue {
        queue: String,
        /// Only if it has no ready messages
        #[arg(short = 'e', long = "if-empty")]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(short = 'u', long = "if-unused")]
        if_unused: bool,
    },
    /// Send a queue's dead-lettered or undeliverable messages back to where they came from
    Replay {
        /// A dead-letter queue, or amq.undeliverable
        queue: String,
        /// Only these, as list_messages shows them
        positions: Vec<String>,
    },
    /// Close a connection
    CloseConnection {
        /// As `list_connections pid` shows it
        pid: String,
        explanation: String,
    },
    /// Close the connections to a virtual host
    CloseAllConnections {
        explanation: String,
        /// Those to every virtual host
        #[arg(long)]
        global: bool,
        /// No more than this many
        #[arg(long)]
        limit: Option<usize>,
        /// Milliseconds to wait after each
        #[arg(long = "per-connection-delay", default_value_t = 0)]
        per_connection_delay: u64,
    },
    /// Close a user's connections
    CloseAllUserConnections { username: String, explanation: String },
}

/// Closes those that are chosen and still there, and gives their number.
fn close(
    session: &Session,
    is_chosen: impl Fn(&Value) -> bool,
    explanation: &str,
    (limit, pause): (Option<usize>, u64),
) -> anyhow::Result<usize> {
    let all = session.client.get(&["connections"]).query("columns", Some("name,vhost,user")).send()?;
    let mut closed = 0;
    for connection in items(&all).filter(|it| is_chosen(it)).take(limit.unwrap_or(usize::MAX)) {
        let request = session.client.delete(&["connections", text(&connection["name"])]);
        closed += usize::from(request.header("x-reason", explanation).send_if_found()?.is_some());
        std::thread::sleep(std::time::Duration::from_millis(pause));
    }
    Ok(closed)
}

fn delete(session: &Session, queue: &str, if_empty: bool, if_unused: bool) -> anyhow::Result<()> {
    let (Session { client, output, .. }, vhost) = (session, session.vhost());
    let conditions = match (if_empty, if_unused) {
        (true, true) => "if queue is empty and if queue is unused ",
        (true, false) => "if queue is empty ",
        (false, true) => "if queue is unused ",
        (false, false) => "",
    };
    output.inform(format!("Deleting queue '{queue}' on vhost '{vhost}' {conditions}..."))?;
    let path = ["queues", vhost, queue];
    let count = client.get(&path).send_or(Exit::Usage, "No such queue was found")?["messages_ready"].as_u64();
    let request = client.delete(&path).query("if-empty", Some(if_empty)).query("if-unused", Some(if_unused));
    request.send()?;
    let count = count.unwrap_or_default();
    let sentence = format!("Queue was successfully deleted with {count} ready messages");
    Ok(output.result(sentence, json!({"result": "ok", "messages": count}))?)
}

fn missing(session: &Session, queue: &str) -> String {
    format!("there is no queue '{queue}' in vhost '{}'", session.vhost())
}

fn chosen(positions: &[String]) -> String {
    if positions.is_empty() { json!({"all": true}) } else { json!({"positions": positions}) }.to_string()
}

/// `action` is the last part of the path.
fn switch(session: &Session, queue: &str, doing: &str, action: &str) -> anyhow::Result<()> {
    session.output.inform(format!("{doing} queue '{queue}' in vhost '{}' ...", session.vhost()))?;
    let request = session.client.request(Method::PUT, &["queues", session.vhost(), queue, action]);
    request.send_or(Exit::BadData, missing(session, queue)).map(drop)
}

fn list_messages(
    session: &Session,
    queue: &str,
    search: Option<&str>,
    limit: Option<usize>,
    truncate: usize,
) -> anyhow::Result<()> {
    const COLUMNS: [&str; 6] = ["position", "exchange", "routing_key", "payload_bytes", "payload_encoding", "payload"];
    session.output.inform(format!("Listing messages of queue '{queue}' in vhost '{}' ...", session.vhost()))?;
    session.list_pages(
        &COLUMNS,
        limit,
        |message| message,
        |cursor, page_size| {
            let request = session.client.get(&["queues", session.vhost(), queue, "messages"]).query("cursor", cursor);
            let request =
                request.query("search", search).query("limit", Some(page_size)).query("truncate", Some(truncate));
            request.send_or(Exit::BadData, missing(session, queue))
        },
    )
}

fn expire(session: &Session, queue: &str, positions: &[String]) -> anyhow::Result<()> {
    session.output.inform(format!("Expiring messages of queue '{queue}' in vhost '{}' ...", session.vhost()))?;
    let request = session.client.post(&["queues", session.vhost(), queue, "expire"]).body(chosen(positions));
    let expired = &request.send_or(Exit::BadData, missing(session, queue))?["expired"];
    Ok(session.output.result(format!("Expired {expired} messages"), json!({"result": "ok", "expired": expired}))?)
}

fn replay(session: &Session, queue: &str, positions: &[String]) -> anyhow::Result<()> {
    const FATES: [&str; 6] = ["replayed", "gone", "no_origin", "no_target", "target_full", "forbidden"];
    session.output.inform(format!("Replaying queue '{queue}' in vhost '{}' ...", session.vhost()))?;
    let report = session.client.post(&["queues", session.vhost(), queue, "replay"]).body(chosen(positions)).send()?;
    session.list(&json!([report]), &FATES)?;
    match FATES[2..].iter().filter_map(|fate| report[fate].as_u64()).sum() {
        0_u64 => Ok(()),
        left => Err(Exit::Unavailable.because(format!("{left} messages could not be replayed, and stay in the queue"))),
    }
}

impl QueueCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let (Session { client, output, .. }, vhost) = (session, session.vhost());
        let closed = match self {
            Self::ListUnresponsiveQueues { .. } => {
                output.inform(format!("Listing unresponsive queues for vhost {vhost} ..."))?;
                session.require_vhost(Exit::BadData)?;
                return Ok(output.table(&["name"], [])?);
            }
            Self::PurgeQueue { queue } => {
                output.inform(format!("Purging queue '{queue}' in vhost '{vhost}' ..."))?;
                let request = client.delete(&["queues", vhost, &queue, "contents"]);
                return request.send_or(Exit::BadData, missing(session, &queue)).map(drop);
            }
            Self::PauseQueue { queue } => return switch(session, &queue, "Pausing", "pause"),
            Self::ResumeQueue { queue } => return switch(session, &queue, "Resuming", "resume"),
            Self::ListMessages { queue, search, limit, truncate } => {
                return list_messages(session, &queue, search.as_deref(), limit, truncate);
            }
            Self::Expire { queue, positions } => return expire(session, &queue, &positions),
            Self::DeleteQueue { queue, if_empty, if_unused } => return delete(session, &queue, if_empty, if_unused),
            Self::Replay { queue, positions } => return replay(session, &queue, &positions),
            Self::CloseConnection { pid, explanation } => {
                output.inform(format!("Closing connection {pid}, reason: {explanation}..."))?;
                let request = client.delete(&["connections", &pid]).header("x-reason", &explanation);
                return request.send_or(Exit::Unavailable, format!("there is no connection '{pid}'")).map(drop);
            }
            Self::CloseAllConnections { explanation, global, limit, per_connection_delay } => {
                let scope = if global { "across all vhosts".into() } else { format!("in vhost {vhost}") };
                output.inform(format!("Closing all connections {scope}, reason: {explanation}..."))?;
                close(session, |it| global || it["vhost"] == vhost, &explanation, (limit, per_connection_delay))?
            }
            Self::CloseAllUserConnections { username, explanation } => {
                output.inform(format!("Closing connections of user {username}, reason: {explanation}..."))?;
                return close(session, |it| it["user"] == username, &explanation, (None, 0)).map(drop);
            }
        };
        Ok(output.result(format!("Closed {closed} connections"), json!({"result": "ok", "closed": closed}))?)
    }
}
