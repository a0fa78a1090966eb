//! Line and bar charts.
//!
//! `plotters` draws the plot, which stretches with the page. The labels are HTML around it, so that they keep
//! their size on a phone and show times in the viewer's zone. No text at all goes into the drawing.

use std::ops::Range;

use askama::Template;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::{Inline, Show, format};

const WIDTH: u32 = 1200;
const HEIGHT: u32 = 400;
/// Both axes are cut into this many equal parts.
const PARTS: u32 = 4;

type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

#[derive(Clone, Copy)]
pub enum Unit {
    Count,
    PerSecond,
    Milliseconds,
}

impl Unit {
    fn figure(self, value: f64) -> String {
        match self {
            Self::Count => format::count(value as u64),
            Self::PerSecond => format::rate(value),
            Self::Milliseconds => format::milliseconds(value),
        }
    }

    fn label(self, value: f64) -> String {
        if matches!(self, Self::Milliseconds) { self.figure(value) } else { format::compact(value) }
    }
}

pub struct Series {
    pub name: &'static str,
    /// Epoch milliseconds and values, the oldest first.
    pub points: Vec<(u64, f64)>,
}

/// An upright strip of a chart, with what it says when pointed at.
struct Slot {
    title: String,
    start: Inline,
    href: Option<String>,
}

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart {
    drawing: String,
    y_labels: Vec<String>,
    x_labels: Vec<Inline>,
    legend: Vec<(&'static str, String)>,
    slots: Vec<Slot>,
}

/// A placeholder that the stylesheet replaces with the theme's colour for this series.
fn colour(series: usize) -> RGBColor {
    RGBColor(1, 0, series as u8 + 1)
}

/// The top of an axis that holds `most` and whose parts end at round, whole numbers.
fn round_top(most: f64) -> f64 {
    let part = (most / f64::from(PARTS)).max(1.0);
    let decade = 10f64.powf(part.log10().floor());
    let round = [1.0, 2.0, 3.0, 5.0].into_iter().find(|round| round * decade >= part).unwrap_or(10.0);
    round * decade * f64::from(PARTS)
}

impl Chart {
    fn new(times: &Range<u64>, most: f64, unit: Unit, draw: impl FnOnce(&mut Plot) -> Drawn) -> Self {
        let (top, length) = (round_top(most), times.end - times.start);
        let levels = || (0..=PARTS).rev().map(|level| top * f64::from(level) / f64::from(PARTS));
        let show = match length / 60_000 {
            0..=2 => Show::Second,
            3..=1440 => Show::Minute,
            _ => Show::Day,
        };
        let mut drawing = String::new();
        let drawn = {
            let area = SVGBackend::with_string(&mut drawing, (WIDTH, HEIGHT)).into_drawing_area();
            let (left, right) = (times.start as f64, times.end as f64);
            ChartBuilder::on(&area).build_cartesian_2d(left..right, 0.0..top).and_then(|mut plot| {
                plot.draw_series(levels().map(|level| PathElement::new([(left, level), (right, level)], BLACK)))?;
                draw(&mut plot)?;
                area.present()
            })
        };
        drawn.expect("drawing into a string cannot fail");
        let x_label = |part| Inline::time(times.start + length * u64::from(part) / u64::from(PARTS), show);
        Self {
            drawing,
            y_labels: levels().map(|level| unit.label(level)).collect(),
            x_labels: (0..=PARTS).map(x_label).collect(),
            legend: Vec::new(),
            slots: Vec::new(),
        }
    }

    /// Up to four series over these epoch milliseconds. The legend has their latest values.
    pub fn lines(times: Range<u64>, unit: Unit, mut all: Vec<Series>) -> Self {
        all.iter_mut().for_each(|series| series.points.retain(|(time, _)| (times.start..=times.end).contains(time)));
        let most = all.iter().flat_map(|series| &series.points).map(|(_, value)| *value).fold(0.0, f64::max);
        let chart = Self::new(&times, most, unit, |plot| {
            all.iter().enumerate().rev().try_for_each(|(index, series)| {
                let points = series.points.iter().map(|(time, value)| (*time as f64, *value));
                plot.draw_series(AreaSeries::new(points, 0.0, colour(index).mix(0.08)).border_style(colour(index)))
                    .map(drop)
            })
        });
        let latest = |series: &Series| unit.figure(series.points.last().map_or(0.0, |(_, value)| *value));
        Self { legend: all.iter().map(|series| (series.name, latest(series))).collect(), ..chart }
    }

    /// Counts in equal steps over these epoch milliseconds, one series on top of the other. Each has a name and a
    /// noun for what it counts. `href` gives the address for a step that has some of the first.
    pub fn bars(times: Range<u64>, all: &[(&'static str, &str, &[u64])], href: impl Fn(Range<u64>) -> String) -> Self {
        let steps = all.iter().map(|(.., counts)| counts.len()).min().unwrap_or(0);
        let (step, counts) = ((times.end - times.start) / steps.max(1) as u64, |at| all.iter().map(move |it| it.2[at]));
        let bars = || (0..steps).map(|at| (times.start + at as u64 * step, counts(at)));
        let most = bars().map(|(_, counts)| counts.sum::<u64>()).max().unwrap_or(0) as f64;
        let chart = Self::new(&times, most, Unit::Count, |plot| {
            // One message beside a million must still be seen.
            let (gap, least) = (step as f64 * 0.12, round_top(most) / 80.0);
            let pieces = bars().flat_map(|(start, counts)| {
                counts.enumerate().filter(|(_, count)| *count > 0).scan(0.0, move |top, (series, count)| {
                    let bottom = std::mem::replace(top, *top + least.max(count as f64));
                    let corners = [(start as f64 + gap, bottom), ((start + step) as f64 - gap, *top)];
                    Some(Rectangle::new(corners, colour(series).filled()))
                })
            });
            plot.draw_series(pieces).map(drop)
        });
        let slots = bars().map(|(start, counts)| {
            let counts: Vec<_> = counts.collect();
            let parts = counts.iter().zip(all).enumerate().filter(|(series, (count, _))| *series == 0 || **count > 0);
            let parts: Vec<_> = parts.map(|(_, (count, (_, noun, _)))| format::counted(*count, noun)).collect();
            let href = (counts[0] > 0).then(|| href(start..start + step));
            Slot { title: format::listed(&parts), start: Inline::time(start, Show::Full), href }
        });
        let legend = all.iter().map(|(name, _, counts)| (*name, format::count(counts.iter().sum())));
        Self { legend: legend.collect(), slots: slots.collect(), ..chart }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_holds_its_largest_value_and_has_round_parts() {
        assert_eq!([0.0, 4.0, 4.1, 11.0, 19.0, 3_000_001.0].map(round_top), [4.0, 4.0, 8.0, 12.0, 20.0, 4e6]);
    }

    #[test]
    fn only_a_step_with_messages_has_a_bar_and_a_link() {
        let chart = Chart::bars(1000..4000, &[("Due", "message", &[1, 0, 900_000])], |step| {
            format!("/{}-{}", step.start, step.end)
        });
        let links: Vec<_> = chart.slots.iter().map(|slot| slot.href.as_deref()).collect();
        assert_eq!(links, [Some("/1000-2000"), None, Some("/3000-4000")]);
        assert_eq!(chart.drawing.matches("<rect").count(), 2);
    }
}
