//! A picture of boxes and arrows.
//!
//! `layout-rs` places them. The SVG comes from our template and not from the library's writer, so that names are
//! escaped like everywhere else, and colours come from the stylesheet.

use std::fmt::Write;

use askama::Template;
use layout::core::base::Orientation;
use layout::core::format::{ClipHandle, RenderBackend};
use layout::core::geometry::Point;
use layout::core::style::StyleAttr;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;
use unicode_width::UnicodeWidthStr;

use super::{Tone, format};

const MARGIN: f64 = 24.0;
/// A wider picture scrolls, since it could not be read if it shrank to fit.
const MOST_SHRUNK_WIDTH: f64 = 1400.0;
const NAME_COLUMNS: usize = 24;
const LABEL_COLUMNS: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    Exchange,
    Queue,
    Missing,
}

impl NodeKind {
    fn class(self) -> &'static str {
        match self {
            Self::Exchange => "exchange",
            Self::Queue => "queue",
            Self::Missing => "missing",
        }
    }

    fn rounding(self) -> u8 {
        if self == Self::Queue { 4 } else { 20 }
    }
}

pub struct Node {
    pub kind: NodeKind,
    pub name: String,
    pub notes: Vec<String>,
    pub href: Option<String>,
}

impl Node {
    /// The server has no fonts, so this is an estimate.
    fn size(&self, label: &str) -> Point {
        let notes = self.notes.iter().map(|note| note.width() as f64 * 6.0);
        let width = notes.fold(label.width() as f64 * 7.6, f64::max);
        Point::new((width + 26.0).round(), 33.0 + 15.0 * self.notes.len() as f64)
    }
}

/// An arrow between two positions in the list of nodes.
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub label: String,
    pub tone: Tone,
}

struct Curve {
    path: String,
    /// The end of the path that has the arrow's head. The layout turns arrows round to break cycles.
    head: &'static str,
    tone: Tone,
}

#[derive(Default, Template)]
#[template(path = "graph.html")]
pub struct Graph {
    width: f64,
    height: f64,
    /// Each with its label, its upper left corner and its size.
    boxes: Vec<(Node, String, Point, Point)>,
    curves: Vec<Curve>,
    labels: Vec<(Point, String)>,
}

impl Graph {
    /// The work grows faster than the graph, so keep to some dozens of nodes.
    pub fn new(nodes: Vec<Node>, edges: &[Edge]) -> Self {
        let mut canvas = Canvas { edges, graph: Self::default() };
        if nodes.is_empty() {
            return canvas.graph;
        }
        let mut layout = VisualGraph::new(Orientation::LeftToRight);
        let look = StyleAttr { font_size: 7, ..StyleAttr::simple() };
        // An element's orientation is that of its contents, across the graph's.
        let element = |size| Element::create(ShapeKind::new_box(""), look.clone(), Orientation::TopToBottom, size);
        let names = format::distinct(&nodes.iter().map(|node| &*node.name).collect::<Vec<_>>(), NAME_COLUMNS);
        let keys = format::distinct(&edges.iter().map(|edge| &*edge.label).collect::<Vec<_>>(), LABEL_COLUMNS);
        let handles: Vec<_> =
            nodes.iter().zip(&names).map(|(it, name)| layout.add_node(element(it.size(name)))).collect();
        for (index, edge) in edges.iter().enumerate() {
            // With a label each, two arrows between the same boxes do not cover each other.
            let text = format!(" {}", keys[index]);
            let arrow = Arrow { text, look: look.clone(), properties: Some(index.to_string()), ..Arrow::default() };
            layout.add_edge(arrow, handles[edge.from], handles[edge.to]);
        }
        layout.do_it(false, false, false, &mut canvas);
        for ((node, name), handle) in nodes.into_iter().zip(names).zip(handles) {
            let (corner, far) = layout.pos(handle).bbox(false);
            canvas.reach(far);
            canvas.graph.boxes.push((node, name, corner, far.sub(corner)));
        }
        canvas.graph
    }
}

/// Takes the arrows and their labels from the layout.
struct Canvas<'a> {
    edges: &'a [Edge],
    graph: Graph,
}

impl Canvas<'_> {
    fn reach(&mut self, point: Point) {
        self.graph.width = self.graph.width.max(point.x + MARGIN).ceil();
        self.graph.height = self.graph.height.max(point.y + MARGIN).ceil();
    }
}

impl RenderBackend for Canvas<'_> {
    fn draw_text(&mut self, at: Point, text: &str, _: &StyleAttr) {
        if !text.trim().is_empty() {
            self.reach(at.add(Point::new(text.width() as f64 * 3.0, 0.0)));
            self.graph.labels.push((at, text.to_owned()));
        }
    }

    /// The first pair is a point and its handle, and each later one a handle and its point.
    fn draw_arrow(
        &mut self,
        path: &[(Point, Point)],
        _: bool,
        heads: (bool, bool),
        _: &StyleAttr,
        index: Option<String>,
        _: &str,
    ) {
        let edge = index.and_then(|index| self.edges.get(index.parse::<usize>().ok()?));
        let mut text = String::new();
        for (step, (first, second)) in path.iter().enumerate() {
            let (before, between) = [("M", "C"), (" ", " ")].get(step).copied().unwrap_or(("S", " "));
            _ = write!(text, "{before}{:.0} {:.0}{between}{:.0} {:.0}", first.x, first.y, second.x, second.y);
            self.reach(*second);
        }
        let (head, tone) = (if heads.0 { "start" } else { "end" }, edge.map_or(Tone::Neutral, |edge| edge.tone));
        self.graph.curves.push(Curve { path: text, head, tone });
    }

    // The boxes are read from the layout afterwards, and there are no other shapes.
    fn draw_rect(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>, _: Option<ClipHandle>) {}

    fn draw_line(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_circle(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn create_clip(&mut self, _: Point, _: Point, _: usize) -> ClipHandle {
        0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn node(name: &str) -> Node {
        Node { kind: NodeKind::Queue, name: name.into(), notes: vec![name.into()], href: Some(name.into()) }
    }

    #[test]
    fn markup_in_names_and_labels_stays_text() {
        let hostile = r#""><script>"#;
        let edge = Edge { from: 0, to: 1, label: hostile.into(), tone: Tone::Bad };
        let svg = Graph::new(vec![node(hostile), node("b")], &[edge]).to_string();
        assert_eq!(svg.matches("&#60;script").count(), 5);
        assert!(!svg.contains("<script"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_graph_is_drawn_whole_with_its_loops_and_cycles(ends in prop::collection::vec((0..8usize, 0..8usize), 0..16)) {
            let edges: Vec<_> = ends.iter().map(|&(from, to)| Edge { from, to, label: "key".into(), tone: Tone::Warn }).collect();
            let graph = Graph::new((0..8).map(|_| node("orders")).collect(), &edges);
            prop_assert_eq!((graph.curves.len(), graph.labels.len()), (ends.len(), ends.len()));
            prop_assert!(graph.boxes.iter().all(|(_, _, corner, _)| corner.x >= 0.0 && corner.y >= 0.0));
        }
    }
}
