//! The workloads that leave messages with the broker: `hold`, `keyed`, `cancel`, `replace` and `new-ids`.

use anyhow::{Context, Result, ensure};
use duemq_wire::{Method, Properties, TableBuf, Value, write_content};

use super::{Trial, percentiles};
use crate::client::CHANNEL;
use crate::cold;
use crate::load::{Cargo, Ids, Outcome, Roles, Shuffle};
use crate::results::Metric;
use crate::shape::{Limit, Shape};
use crate::workload::{Workload, beside, unmeasured};

const FILL_WITH_IDS: Cargo = Cargo::KeyedMessages(Ids::From(0));
/// How many of the replaced or new ids are checked afterwards.
const SAMPLE: u64 = 1_000;

pub fn hold(trial: &mut Trial<'_>) -> Result<()> {
    let cargo = if trial.shape.ids { require_ids(trial).map(|()| FILL_WITH_IDS)? } else { Cargo::Messages };
    trial.watch(|trial| fill(trial, trial.shape, cargo))?;
    trial.cool(cold::PATIENCE)?;
    time_short_delays(trial)
}

pub fn keyed(trial: &mut Trial<'_>) -> Result<()> {
    require_ids(trial)?;
    cancel_nine_tenths(trial)?;
    time_short_delays(trial)
}

pub fn cancel_nine_tenths(trial: &mut Trial<'_>) -> Result<()> {
    let held = fill(trial, trial.shape, FILL_WITH_IDS)?;
    trial.cool(cold::PATIENCE)?;
    let nine_tenths = Shape { limit: Limit::count(held - held.div_ceil(10)), ..trial.shape.clone() };
    let cancels = trial.watch(|trial| publish(trial, &nine_tenths, Cargo::Cancels(Ids::NineInTen)))?;
    trial.publish_rate(Metric::CancelPerSecond, &cancels);
    Ok(())
}

/// Cancels, replaces or adds ids among those held. A broker that is kept ends up with all the ids of the fill again.
pub fn change_ids(trial: &mut Trial<'_>, workload: Workload) -> Result<()> {
    let shape = trial.shape;
    require_ids(trial)?;
    match &shape.reuse {
        Some(prefix) => check_last_id(trial)
            .with_context(|| format!("cannot reuse {prefix} with --held {}; give the count of its fill", shape.held))?,
        None => fill(trial, &unmeasured(shape, shape.held), FILL_WITH_IDS).map(drop)?,
    }
    trial.cool(cold::PATIENCE)?;

    let scattered = Ids::Scattered(Shuffle::new(shape.held.div_ceil(shape.group_size.max(1))));
    let (cargo, metric) = match workload {
        Workload::Cancel => (Cargo::Cancels(scattered), Metric::CancelPerSecond),
        Workload::Replace => (Cargo::KeyedMessages(scattered), Metric::ReplacePerSecond),
        _ => (Cargo::KeyedMessages(Ids::unused()), Metric::NewIdsPerSecond),
    };
    let changes = trial.watch(|trial| publish(trial, shape, cargo))?;
    trial.publish_rate(metric, &changes);
    trial.cost(changes.cpu_before, changes.cpu_after, changes.confirmed);
    match cargo {
        Cargo::KeyedMessages(ids) => check_held(trial, ids, changes.confirmed.min(SAMPLE)),
        _ => put_back(trial, scattered, changes.confirmed),
    }
}

/// Returns how many messages the broker now holds.
fn fill(trial: &mut Trial<'_>, shape: &Shape, cargo: Cargo) -> Result<u64> {
    let fill = publish(trial, shape, cargo)?;
    trial.book_fill(&fill);
    let metrics = [Metric::FirstTenthPerSecond, Metric::LastTenthPerSecond];
    for (metric, (from, to)) in metrics.into_iter().zip(fill.tenths) {
        trial.rate(metric, to.count - from.count, from.at_ns, to.at_ns);
    }
    Ok(fill.confirmed)
}

/// Publishes what is not to arrive during the run.
fn publish(trial: &mut Trial<'_>, shape: &Shape, cargo: Cargo) -> Result<Outcome> {
    let outcome = trial.step(shape, Roles::Publish(cargo))?;
    trial.ledger.leave_held();
    Ok(outcome)
}

fn time_short_delays(trial: &mut Trial<'_>) -> Result<()> {
    trial.step(&beside(trial.shape), Roles::Both)?;
    trial.figures.extend(percentiles(&trial.ledger.lateness, Metric::LATENESS));
    Ok(())
}

fn check_last_id(trial: &mut Trial<'_>) -> Result<()> {
    check_held(trial, Ids::From(trial.shape.held - 1), 1)
}

/// A confirm does not show what became of a message. So cancel each of these ids, which must find one, and the first
/// of them again, which must not.
fn check_held(trial: &mut Trial<'_>, ids: Ids, count: u64) -> Result<()> {
    publish(trial, &unmeasured(trial.shape, count), Cargo::Cancels(ids))?;
    let id = format!("{:01$x}", ids.nth(0), Ids::LEN);
    let returned = cancel_comes_back(trial, trial.topology.exchange(), &trial.topology.routing_key(0), &id)?;
    ensure!(returned, "the id {id} could be cancelled twice, so the broker held two messages for it");
    put_back(trial, ids, count)
}

fn put_back(trial: &mut Trial<'_>, ids: Ids, count: u64) -> Result<()> {
    if trial.shape.keep {
        publish(trial, &unmeasured(trial.shape, count), Cargo::KeyedMessages(ids))?;
    }
    Ok(())
}

/// A broker without schedule ids would confirm the cancels all the same, so first see one come back.
fn require_ids(trial: &Trial<'_>) -> Result<()> {
    let queue = trial.topology.queue(0);
    let returned = cancel_comes_back(trial, "", &queue, &queue)?;
    ensure!(returned, "this broker has no schedule ids: it took x-schedule-cancel for an ordinary header");
    Ok(())
}

fn cancel_comes_back(trial: &Trial<'_>, exchange: &str, routing_key: &str, id: &str) -> Result<bool> {
    let mut connection = trial.connect()?;
    connection.call(Method::ConfirmSelect { no_wait: false })?;
    let headers = TableBuf::default().with("x-schedule-cancel", Value::Text(id.as_bytes()));
    let mut properties = Vec::new();
    Properties { headers: Some(headers.as_table()), ..Properties::default() }.write(&mut properties);
    let (exchange, routing_key) = (exchange.as_bytes(), routing_key.as_bytes());
    connection.send(Method::BasicPublish { exchange, routing_key, mandatory: true, immediate: false });
    write_content(&mut connection.outbox, CHANNEL, &properties, b"", connection.frame_max);
    let returned = connection.await_method(|method| Some(matches!(method, Method::BasicReturn { .. })))?;
    connection.close()?;
    Ok(returned)
}
