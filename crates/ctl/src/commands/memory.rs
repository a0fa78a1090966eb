//! The broker's memory, as `memory_breakdown` prints it.

use std::cmp::Reverse;

use clap::ValueEnum;
use serde_json::json;

use super::{Session, text};

/// Each one's number is its size in bytes.
#[derive(Clone, Copy, ValueEnum)]
pub enum Unit {
    Bytes = 1,
    #[value(alias = "kilobytes")]
    Kb = 1_000,
    #[value(alias = "megabytes")]
    Mb = 1_000_000,
    #[value(alias = "gigabytes")]
    Gb = 1_000_000_000,
    Kib = 1 << 10,
    Mib = 1 << 20,
    Gib = 1 << 30,
}

pub(super) fn print(Session { client, output, .. }: &Session, unit: Unit) -> anyhow::Result<()> {
    let overview = client.get(&["overview"]).query("columns", Some("node")).send()?;
    let node = text(&overview["node"]);
    output.inform(format!("Reporting memory breakdown on node {node}..."))?;
    let answer = client.get(&["nodes", node, "memory"]).send()?;
    let all = answer["memory"].as_object().into_iter().flatten();
    let mut kinds: Vec<_> = all.filter_map(|(kind, bytes)| Some((kind, bytes.as_u64()?))).collect();
    kinds.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let total = kinds.iter().map(|(_, bytes)| bytes).sum::<u64>().max(1);
    let share = |bytes| (bytes * 10_000 / total) as f64 / 100.0;
    if output.is_json() {
        let entries = kinds.iter().map(|&(kind, bytes)| (kind, json!({"bytes": bytes, "percentage": share(bytes)})));
        return Ok(output.result("", entries.collect())?);
    }
    let name = unit.to_possible_value().unwrap_or_default();
    for (kind, bytes) in kinds {
        let size = (bytes * 10_000 / unit as u64) as f64 / 10_000.0;
        output.line(format!("{kind}: {size} {} ({:?}%)", name.get_name(), share(bytes)))?;
    }
    Ok(())
}
