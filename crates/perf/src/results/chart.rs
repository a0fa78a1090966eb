//! The results as an SVG chart: a small panel for each headline figure, with a bar for each broker.

use anyhow::{Result, ensure};
use duemq_wire::printable;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::metric::Unit;
use super::{Metric, Results, Row};

const COLUMNS: usize = 2;
const PANEL_WIDTH: i32 = 480;
const TITLE_HEIGHT: i32 = 38;
const BAR_PITCH: i32 = 22;
const BAR_LEFT: i32 = 130;
const BAR_ROOM: f64 = 190.0;
const MARGIN: i32 = 14;

const INK: RGBColor = RGBColor(36, 41, 47);
/// Colours that stay apart under colour blindness.
const BARS: [RGBColor; 5] = [
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(0, 114, 178),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
];

pub fn chart(results: &Results) -> Result<String> {
    let mut rows = results.rows();
    rows.retain(|row| row.metric.is_headline_of(row.workload));
    ensure!(!rows.is_empty(), "there are no figures to chart");
    let (columns, lines) = (rows.len().min(COLUMNS), rows.len().div_ceil(COLUMNS));
    let panel_height = TITLE_HEIGHT + BAR_PITCH * results.brokers().len() as i32;
    let size = (PANEL_WIDTH as u32 * columns as u32, (panel_height * lines as i32 + MARGIN) as u32);

    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        canvas.fill(&WHITE)?;
        for (row, panel) in rows.iter().zip(canvas.margin(0, MARGIN, 0, 0).split_evenly((lines, columns))) {
            draw_panel(&panel, row, results)?;
        }
        canvas.present()?;
    }
    Ok(svg)
}

fn draw_panel(panel: &DrawingArea<SVGBackend<'_>, Shift>, row: &Row<'_>, results: &Results) -> Result<()> {
    let text = |size: i32, side| ("sans-serif", size).into_font().color(&INK).pos(Pos::new(side, VPos::Center));
    let better = if row.metric.unit() == Unit::PerSecond { "more" } else { "less" };
    let title = format!("{}: {} ({better} is better)", printable(row.workload), row.metric.label());
    panel.draw(&Text::new(title, (MARGIN, TITLE_HEIGHT - MARGIN), text(18, HPos::Left)))?;

    let longest = row.cells.iter().filter_map(|cell| cell.value).fold(f64::MIN_POSITIVE, f64::max);
    for ((line, cell), colour) in (0..).zip(&row.cells).zip(BARS.iter().cycle()) {
        let middle = TITLE_HEIGHT + line * BAR_PITCH + BAR_PITCH / 2;
        panel.draw(&Text::new(printable(cell.broker), (BAR_LEFT - 8, middle), text(16, HPos::Right)))?;
        let right = BAR_LEFT + cell.value.map_or(0, |value| (value / longest * BAR_ROOM).max(1.0) as i32);
        panel.draw(&Rectangle::new([(BAR_LEFT, middle - 8), (right, middle + 8)], colour.filled()))?;
        let figure = cell.value.map_or("no figure".to_owned(), |value| row.metric.format(value));
        panel.draw(&Text::new(
            figure + caveat(results, row, cell.broker),
            (right + 6, middle),
            text(16, HPos::Left),
        ))?;
    }
    Ok(())
}

/// A bar must not pass for a clean result if one of its runs was not.
fn caveat(results: &Results, row: &Row<'_>, broker: &str) -> &'static str {
    let runs = || results.runs.iter().filter(|run| run.workload == row.workload && run.broker == broker);
    let faults = [(Metric::Lost, ", some lost"), (Metric::Repeated, ", repeats"), (Metric::Early, ", some early")];
    match faults.iter().find(|(fault, _)| runs().any(|run| run.figures.get(fault) > Some(&0.0))) {
        Some((_, words)) => words,
        None if runs().any(|run| run.failure.is_some()) => ", failed",
        None => "",
    }
}
