//! The orders in SQLite. Every change is one statement, so a crash leaves nothing half done.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::{Connection, Row, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

/// An order that is not cancelled *is* the lock on its seat. So the database itself refuses to sell a seat twice,
/// and cancelling cannot forget to release one.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS orders (
        id         TEXT PRIMARY KEY,
        seat       INTEGER NOT NULL,
        due_ms     INTEGER NOT NULL,
        status     TEXT NOT NULL CHECK (status IN ('unpaid', 'paid', 'cancelled')),
        settled_by TEXT CHECK (settled_by IN ('notice', 'timer', 'sweep', 'customer')),
        customer   TEXT
    ) STRICT;
    CREATE UNIQUE INDEX IF NOT EXISTS taken_seats ON orders (seat) WHERE status != 'cancelled';
    CREATE INDEX IF NOT EXISTS unpaid_orders ON orders (due_ms) WHERE status = 'unpaid';
    CREATE INDEX IF NOT EXISTS customers_orders ON orders (customer) WHERE status = 'unpaid';
";

/// Chosen by the customer, so that placing an order can be retried. Safe in a URL, a header and a log.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct OrderId(String);

impl TryFrom<String> for OrderId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if is_plain(&text) { Ok(OrderId(text)) } else { Err("an order id is 1 to 64 ASCII letters, digits or hyphens") }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct CustomerId(String);

impl TryFrom<String> for CustomerId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        is_plain(&text).then_some(CustomerId(text)).ok_or("a customer id is 1 to 64 ASCII letters, digits or hyphens")
    }
}

impl CustomerId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn is_plain(id: &str) -> bool {
    (1..=64).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}

impl std::fmt::Display for OrderId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Unpaid,
    Paid,
    Cancelled,
}

/// What made the shop settle an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Trigger {
    Notice,
    Timer,
    Sweep,
    /// They have closed their account.
    Customer,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Order {
    pub id: OrderId,
    pub seat: u32,
    /// The end of the time to pay, in epoch milliseconds.
    pub due_ms: i64,
    pub status: Status,
    pub settled_by: Option<Trigger>,
}

pub struct Orders(Arc<Mutex<Connection>>);

impl Orders {
    pub fn open(path: &Path) -> Result<Orders> {
        let database = Connection::open(path).and_then(|database| database.execute_batch(SCHEMA).map(|()| database));
        Ok(Orders(Arc::new(Mutex::new(database.with_context(|| format!("cannot open {}", path.display()))?))))
    }

    /// Adds an unpaid order. `None` if the id or the seat is taken.
    pub async fn insert(&self, id: OrderId, seat: u32, due_ms: i64, by: Option<CustomerId>) -> Result<Option<Order>> {
        let sql = "INSERT INTO orders VALUES (?, ?, ?, 'unpaid', NULL, ?) ON CONFLICT DO NOTHING RETURNING *";
        // Reading every row runs the statement to its end, which is where a failed commit is reported.
        self.run(move |db| {
            let values = params![id.0, seat, due_ms, by.as_ref().map(CustomerId::as_str)];
            db.prepare_cached(sql)?.query_and_then(values, read_order)?.last().transpose()
        })
        .await
    }

    /// Ends an unpaid order. One that has already ended stays as it is, so repeats and races are harmless.
    pub async fn settle(&self, id: OrderId, status: Status, by: Trigger) -> Result<()> {
        let sql = "UPDATE orders SET status = ?, settled_by = ? WHERE id = ? AND status = 'unpaid'";
        self.run(move |db| Ok(db.prepare_cached(sql)?.execute([to_text(status)?, to_text(by)?, id.0])?)).await?;
        Ok(())
    }

    pub async fn get(&self, id: OrderId) -> Result<Option<Order>> {
        let sql = "SELECT * FROM orders WHERE id = ?";
        self.run(move |db| db.prepare_cached(sql)?.query_and_then([id.0], read_order)?.next().transpose()).await
    }

    /// The oldest unpaid orders that were due before `due_ms`.
    pub async fn overdue(&self, due_ms: i64, limit: u32) -> Result<Vec<Order>> {
        let sql = "SELECT * FROM orders WHERE status = 'unpaid' AND due_ms < ? ORDER BY due_ms LIMIT ?";
        self.run(move |db| db.prepare_cached(sql)?.query_and_then(params![due_ms, limit], read_order)?.collect()).await
    }

    pub async fn unpaid_of(&self, customer: CustomerId) -> Result<Vec<Order>> {
        let sql = "SELECT * FROM orders WHERE status = 'unpaid' AND customer = ?";
        self.run(move |db| db.prepare_cached(sql)?.query_and_then([customer.0], read_order)?.collect()).await
    }

    /// Which of the seats from 1 to `seats` can be ordered.
    pub async fn free_seats(&self, seats: u32) -> Result<Vec<u32>> {
        let sql = "SELECT seat FROM orders WHERE status != 'cancelled'";
        self.run(move |db| {
            let taken: HashSet<u32> =
                db.prepare_cached(sql)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
            Ok((1..=seats).filter(|seat| !taken.contains(seat)).collect())
        })
        .await
    }

    /// Keeps SQLite, which blocks, off the threads that serve requests.
    async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Connection) -> Result<T> + Send + 'static) -> Result<T> {
        let database = self.0.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || work(&database)).await?
    }
}

fn read_order(row: &Row) -> Result<Order> {
    Ok(Order {
        id: OrderId(row.get("id")?),
        seat: row.get("seat")?,
        due_ms: row.get("due_ms")?,
        status: from_text(row.get("status")?)?,
        settled_by: row.get::<_, Option<String>>("settled_by")?.map(from_text).transpose()?,
    })
}

/// The database and the HTTP API use the same words for a status or a trigger.
fn to_text(word: impl Serialize) -> Result<String> {
    Ok(serde_json::from_value(serde_json::to_value(word)?)?)
}

fn from_text<T: DeserializeOwned>(word: String) -> Result<T> {
    Ok(serde_json::from_value(word.into())?)
}
