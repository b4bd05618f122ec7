use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Inbox;
use crate::analyse::{Note, Reordering, Subject};
use crate::tables::{Table, TableUse};

/// What the planner knew of a query.
#[derive(Debug)]
pub(crate) struct RunHeader {
    pub inbox: Arc<Inbox>,
    pub tables: Vec<TableUse>,
    /// The table that the statement changes.
    pub written: Option<Arc<Table>>,
    pub plan: Option<PlanUse>,
}

/// Which plan a query with joins got.
#[derive(Clone, Debug)]
pub(crate) struct PlanUse {
    /// Equal for repeats of the query.
    pub key: u64,
    /// Whether DataFusion chose the plan.
    pub stock: bool,
    pub reorderings: Vec<Reordering>,
}

/// What one execution showed.
pub(super) struct Feedback {
    pub tables: Vec<TableUse>,
    pub plan: Option<PlanUse>,
    pub nodes: Vec<NodeRows>,
    /// `None` unless the query ran to its end.
    pub elapsed: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(super) struct NodeRows {
    pub key: Option<u64>,
    pub subject: Option<Subject>,
    /// `None` unless the node gave all its rows.
    pub rows: Option<f64>,
}

/// The counts of one physical plan. They are reported when its root ends, or when it is dropped.
#[derive(Debug)]
pub(crate) struct Run {
    header: Arc<RunHeader>,
    progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    started: Option<Instant>,
    nodes: Vec<Node>,
}

#[derive(Debug)]
struct Node {
    key: Option<u64>,
    subject: Option<Subject>,
    uncut: bool,
    is_root: bool,
    /// The rows of each partition that has ended.
    partitions: Vec<Option<usize>>,
}

impl Node {
    fn total(&self) -> Option<usize> {
        let started = !self.partitions.is_empty();
        started.then(|| self.partitions.iter().copied().sum())?
    }
}

impl Run {
    pub fn new(header: Arc<RunHeader>) -> Arc<Self> {
        Arc::new(Self {
            header,
            progress: Mutex::default(),
        })
    }

    /// Adds a node. If a limit or a dynamic filter may cut its rows, it is reported without a
    /// count, and needs a counter only if it is the root.
    pub fn counter(self: Arc<Self>, note: &Note, uncut: bool, is_root: bool) -> Option<RowCounter> {
        let mut progress = self.progress.lock();
        progress.nodes.push(Node {
            key: note.key,
            subject: note.subject.clone(),
            uncut,
            is_root,
            partitions: Vec::new(),
        });
        let node = progress.nodes.len() - 1;
        drop(progress);
        (uncut || is_root).then_some(RowCounter { run: self, node })
    }

    fn report(&self, progress: &mut Progress, finished: bool) {
        let Some(started) = progress.started.take() else {
            return;
        };
        let nodes = progress.nodes.iter_mut().map(|node| {
            let rows = node.total().filter(|_| node.uncut);
            node.partitions.clear();
            NodeRows {
                key: node.key,
                subject: node.subject.clone(),
                rows: rows.map(|rows| rows as f64),
            }
        });
        let header = &self.header;
        header.written.iter().for_each(|table| table.note_change());
        header.inbox.report(Feedback {
            tables: header.tables.clone(),
            plan: header.plan.clone(),
            nodes: nodes.collect(),
            elapsed: finished.then(|| started.elapsed()),
        });
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.report(&mut self.progress.lock(), false);
    }
}

/// Counts the rows of one node.
#[derive(Clone, Debug)]
pub(crate) struct RowCounter {
    run: Arc<Run>,
    node: usize,
}

impl RowCounter {
    pub fn start(&self, partition: usize, partitions: usize) -> Tally {
        let mut progress = self.run.progress.lock();
        let node = &mut progress.nodes[self.node];
        node.partitions.resize(partitions, None);
        if node.is_root {
            progress.started.get_or_insert_with(Instant::now);
        }
        Tally {
            counter: self.clone(),
            partition,
        }
    }
}

/// One partition of one node, while it runs.
pub(crate) struct Tally {
    counter: RowCounter,
    partition: usize,
}

impl Tally {
    pub fn end(self, rows: usize) {
        let RowCounter { run, node } = &self.counter;
        let mut progress = run.progress.lock();
        let node = &mut progress.nodes[*node];
        if let Some(slot) = node.partitions.get_mut(self.partition) {
            *slot = Some(rows);
        }
        if node.is_root && node.total().is_some() {
            run.report(&mut progress, true);
        }
    }
}
