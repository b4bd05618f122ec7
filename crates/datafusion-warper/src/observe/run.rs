use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::plan::{NodeRows, PlanEvent, Report, RowEstimate, RowKey, Subplan};
use crate::tables::{Table, TableUse};

/// The counts of one physical plan. They are reported when its root ends, or when it is dropped.
pub(crate) struct Run {
    send: Box<dyn Fn(Report) + Send + Sync>,
    tables: Vec<TableUse>,
    /// The table that the statement changes.
    written: Option<Arc<Table>>,
    progress: Mutex<Progress>,
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Run")
    }
}

#[derive(Default)]
struct Progress {
    started: bool,
    nodes: Vec<Node>,
    events: Vec<PlanEvent>,
}

struct Node {
    key: Option<RowKey>,
    subplan: Option<Subplan>,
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
    pub fn new(
        tables: Vec<TableUse>,
        written: Option<Arc<Table>>,
        send: impl Fn(Report) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            send: Box::new(send),
            tables,
            written,
            progress: Mutex::default(),
        })
    }

    pub fn tell(&self, event: PlanEvent) {
        self.progress.lock().events.push(event);
    }

    /// Adds a node. If a limit or a dynamic filter may cut its rows, it is reported without a
    /// count, and needs a counter only if it is the root.
    pub(super) fn counter(
        self: Arc<Self>,
        rows: &RowEstimate,
        uncut: bool,
        is_root: bool,
    ) -> Option<RowCounter> {
        let mut progress = self.progress.lock();
        progress.nodes.push(Node {
            key: rows.key,
            subplan: rows.subplan.clone(),
            uncut,
            is_root,
            partitions: Vec::new(),
        });
        let node = progress.nodes.len() - 1;
        drop(progress);
        (uncut || is_root).then_some(RowCounter { run: self, node })
    }

    fn report(&self, progress: &mut Progress) {
        if !std::mem::take(&mut progress.started) {
            return;
        }
        let nodes = progress.nodes.iter_mut().map(|node| {
            let rows = node.total().filter(|_| node.uncut);
            node.partitions.clear();
            NodeRows {
                key: node.key,
                subplan: node.subplan.clone(),
                rows: rows.map(|rows| rows as f64),
            }
        });
        self.written.iter().for_each(|table| table.note_change());
        (self.send)(Report {
            tables: self.tables.clone(),
            nodes: nodes.collect(),
            events: std::mem::take(&mut progress.events),
        });
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.report(&mut self.progress.lock());
    }
}

/// Counts the rows of one node.
#[derive(Clone, Debug)]
pub(super) struct RowCounter {
    run: Arc<Run>,
    node: usize,
}

impl RowCounter {
    pub fn start(&self, partition: usize, partitions: usize) -> Tally {
        let mut progress = self.run.progress.lock();
        let node = &mut progress.nodes[self.node];
        node.partitions.resize(partitions, None);
        progress.started |= node.is_root;
        Tally {
            counter: self.clone(),
            partition,
        }
    }
}

/// One partition of one node, while it runs.
pub(super) struct Tally {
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
            run.report(&mut progress);
        }
    }
}
