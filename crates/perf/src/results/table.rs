//! The results as text: a row for each figure, a column for each broker, and then the failures.

use std::fmt::Write;

use comfy_table::{CellAlignment, Table, presets};
use duemq_wire::printable;

use super::Results;
use super::metric::{Unit, three_digits};

pub fn table(results: &Results) -> String {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN);
    table.set_header(["workload", "figure"].into_iter().chain(results.brokers()).map(printable));
    let mut previous = None;
    for row in results.rows() {
        let workload = if previous.replace(row.workload) == Some(row.workload) { "" } else { row.workload };
        let cells = row.cells.iter().enumerate().map(|(column, cell)| match (cell.value, cell.ratio) {
            (None, _) => "-".to_owned(),
            (Some(value), Some(ratio)) if column > 0 && row.metric.unit() != Unit::Count => {
                format!("{} ({}x)", row.metric.format(value), three_digits(ratio))
            }
            (Some(value), _) => row.metric.format(value),
        });
        table.add_row([workload, row.metric.label()].map(printable).into_iter().chain(cells));
    }
    table.column_iter_mut().skip(2).for_each(|column| column.set_cell_alignment(CellAlignment::Right));

    let mut text = if table.is_empty() { "No figures.".to_owned() } else { table.to_string() };
    for run in &results.runs {
        if let Some(failure) = &run.failure {
            let _ = write!(text, "\n{}", printable(format!("FAILED {} on {}: {failure}", run.workload, run.broker)));
        }
    }
    text
}
