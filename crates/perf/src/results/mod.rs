//! The results of all runs: their medians, their JSON form, the table and the chart.

mod chart;
mod metric;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use chart::chart;
pub use metric::{Metric, abbreviate};
pub use table::table;

pub type Figures = BTreeMap<Metric, f64>;

/// One workload, once, on one broker.
#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub workload: String,
    pub broker: String,
    pub shape: serde_json::Value,
    pub figures: Figures,
    /// The start of the names that `--keep` left on the broker.
    pub kept: Option<String>,
    pub failure: Option<String>,
}

impl Run {
    /// The run in one line.
    pub fn outline(&self) -> String {
        let headlines = self.figures.iter().filter(|(metric, _)| metric.is_headline_of(&self.workload));
        let mut parts: Vec<_> =
            headlines.map(|(metric, value)| format!("{} {}", metric.label(), metric.format(*value))).collect();
        parts.extend(self.kept.iter().map(|prefix| format!("kept {prefix}*")));
        parts.extend(self.failure.iter().map(|failure| format!("FAILED: {failure}")));
        parts.join(", ")
    }
}

#[derive(Debug, Default, Deserialize)]
pub struct Results {
    pub runs: Vec<Run>,
}

/// One figure of one workload, over all its runs on each broker.
#[derive(Debug, Serialize)]
struct Row<'a> {
    workload: &'a str,
    metric: Metric,
    /// In the order of the brokers.
    cells: Vec<Cell<'a>>,
}

#[derive(Debug, Serialize)]
struct Cell<'a> {
    broker: &'a str,
    /// The median, or for a fault the worst.
    value: Option<f64>,
    /// The value divided by the first broker's.
    ratio: Option<f64>,
}

impl Results {
    /// Reads and merges files that `--json` printed.
    pub fn load(paths: &[PathBuf]) -> Result<Self> {
        let mut runs = Vec::new();
        for path in paths {
            let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            let saved: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .with_context(|| format!("{} is not the output of duemq perf --json", path.display()))?;
            runs.extend(saved.runs);
        }
        Ok(Self { runs })
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(&serde_json::json!({ "runs": self.runs, "summary": self.rows() }))?)
    }

    /// The distinct values of a field, in the order in which they first ran.
    fn distinct(&self, field: impl Fn(&Run) -> &str) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        self.runs.iter().map(field).filter(|name| seen.insert(*name)).collect()
    }

    fn brokers(&self) -> Vec<&str> {
        self.distinct(|run| &run.broker)
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let mut rows = Vec::new();
        for workload in self.distinct(|run| &run.workload) {
            let runs = || self.runs.iter().filter(|run| run.workload == workload);
            for &metric in runs().flat_map(|run| run.figures.keys()).collect::<BTreeSet<_>>() {
                let value = |broker| {
                    let values = runs().filter(|run| run.broker == broker).filter_map(|run| run.figures.get(&metric));
                    if metric.is_fault() { values.copied().reduce(f64::max) } else { median(values.copied().collect()) }
                };
                let brokers = self.brokers();
                let base = value(brokers[0]).filter(|base| *base > 0.0 && !metric.is_fault());
                let cell = |broker| {
                    let value = value(broker);
                    Cell { broker, value, ratio: value.zip(base).map(|(value, base)| value / base) }
                };
                rows.push(Row { workload, metric, cells: brokers.into_iter().map(cell).collect() });
            }
        }
        rows
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results() -> Results {
        let runs = [
            ("old", 100.0, 0.0),
            ("<new>", 900.0, 0.0),
            ("old", 300.0, 0.0),
            ("<new>", 1.0, 7.0),
            ("<new>", 500.0, 0.0),
        ];
        let run = |(broker, rate, lost): (&str, f64, f64)| Run {
            workload: "flow".to_owned(),
            broker: broker.to_owned(),
            shape: serde_json::Value::Null,
            figures: Figures::from([(Metric::FlowPerSecond, rate), (Metric::Lost, lost)]),
            kept: None,
            failure: (lost > 0.0).then(|| "7 lost\u{1b}[2J".to_owned()),
        };
        Results { runs: runs.map(run).into() }
    }

    #[test]
    fn rates_are_medians_with_a_ratio_to_the_first_broker_and_faults_are_the_worst() {
        let results = results();
        let cells: Vec<_> =
            results.rows().iter().flat_map(|row| &row.cells).map(|cell| (cell.value, cell.ratio)).collect();
        assert_eq!(cells, [(Some(200.0), Some(1.0)), (Some(500.0), Some(2.5)), (Some(0.0), None), (Some(7.0), None)]);
    }

    #[test]
    fn saved_results_give_the_same_table_again() {
        let table_of_saved = table(&serde_json::from_str(&results().to_json().unwrap()).unwrap());
        assert_eq!(table_of_saved, table(&results()));
        assert!(table_of_saved.contains("500/s (2.50x)") && table_of_saved.contains("7 lost"), "{table_of_saved}");
        assert!(!table_of_saved.contains('\u{1b}'));
    }

    #[test]
    fn the_chart_shows_the_medians_and_keeps_names_as_text() {
        let svg = chart(&results()).unwrap();
        assert!(svg.contains("500/s") && svg.contains("&lt;new&gt;") && !svg.contains("<new>"), "{svg}");
    }
}
