//! A plan as a tree of the nodes that do its work, one on each line.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::work::{Counter, Work, figure};

const INDENT: &str = "  ";

/// Comes between a node's title and its counts.
const BAR: &str = " | ";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Node {
    pub depth: usize,
    pub title: String,
    /// The node's output rows.
    pub rows: f64,
    pub work: Work,
    pub estimate: Option<f64>,
}

/// Each node comes before its inputs, and a join's build side first.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Outline(pub Vec<Node>);

impl Outline {
    pub fn has_shape_of(&self, other: &Self) -> bool {
        self.shape().eq(other.shape())
    }

    fn shape(&self) -> impl Iterator<Item = (usize, &str)> {
        self.0.iter().map(|node| (node.depth, node.title.as_str()))
    }

    pub fn take_estimates(&mut self, estimated: &Self) {
        if self.has_shape_of(estimated) {
            for (node, other) in self.0.iter_mut().zip(&estimated.0) {
                node.estimate = other.estimate;
            }
        }
    }

    /// The index of the node whose `counter` grew most since `earlier`. Nodes are matched by title,
    /// and nodes with the same title are paired in order.
    pub fn grew_most(&self, earlier: &Self, counter: Counter) -> Option<usize> {
        let namesakes = earlier.0.iter().rev();
        let mut namesakes = namesakes.into_group_map_by(|node| node.title.as_str());
        let growth = self.0.iter().map(|node| {
            let then = namesakes.get_mut(node.title.as_str()).and_then(Vec::pop);
            node.work[counter] - then.map_or(0.0, |then| then.work[counter])
        });
        let grown = growth.enumerate().filter(|(_, growth)| *growth > 0.0);
        Some(grown.max_by(|a, b| a.1.total_cmp(&b.1))?.0)
    }

    /// The text, with an arrow after each of the nodes at `places`.
    pub fn pointing_at(&self, places: &[usize]) -> String {
        let arrow = |at| {
            if places.contains(&at) {
                "  <-- grew"
            } else {
                ""
            }
        };
        let lines = self.0.iter().enumerate();
        (lines.map(|(at, node)| format!("{node}{}\n", arrow(at)))).collect()
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indent = INDENT.repeat(self.depth);
        write!(f, "{indent}{}{BAR}rows={}", self.title, self.rows)?;
        if let Some(estimate) = self.estimate {
            write!(f, " estimate={estimate}")?;
        }
        let mut counters = Counter::ALL.into_iter().filter(|own| self.work[*own] > 0.0);
        counters.try_for_each(|counter| write!(f, " {}={}", counter.key(), self.work[counter]))
    }
}

impl From<Outline> for String {
    fn from(outline: Outline) -> Self {
        outline.pointing_at(&[])
    }
}

impl TryFrom<String> for Outline {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        let nodes = lines.map(|line| {
            node_of(line).ok_or_else(|| format!("`{}` is not a node of a plan", line.trim()))
        });
        match nodes.collect::<Result<Vec<_>, _>>()? {
            nodes if nodes.is_empty() => Err("a plan is empty".into()),
            nodes => Ok(Self(nodes)),
        }
    }
}

fn node_of(line: &str) -> Option<Node> {
    let (title, counts) = line.rsplit_once(BAR)?;
    let mut node = Node {
        depth: (title.len() - title.trim_start().len()) / INDENT.len(),
        title: title.trim().into(),
        ..Node::default()
    };
    for count in counts.split_whitespace() {
        match count.split_once('=')? {
            ("rows", rows) => node.rows = figure(rows)?,
            (key, count) => node.work[Counter::with_key(key)?] = figure(count)?,
        }
    }
    Some(node)
}
