use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::operator::{Plan, declared_rows};
use crate::plan::{NodeRows, PlanEvent, Report, RowEstimate};
use crate::tables::Table;

/// The counts of one physical plan. They are reported when its root ends, or when it is dropped.
pub(crate) struct Run {
    send: Box<dyn Fn(Report) + Send + Sync>,
    /// What is known before the plan runs.
    outline: Report,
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
    /// Whether the report waits for the counts of a cluster's workers.
    is_gathered: bool,
    nodes: Vec<Node>,
    events: Vec<PlanEvent>,
}

/// What may keep rows from a node's output.
pub(super) enum Cut {
    /// The dynamic filters of these nodes, if any.
    Filters(Vec<Plan>),
    Limit,
}

struct Node {
    uncounted: NodeRows,
    cut: Cut,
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

/// Whether a scan has given all the rows that its files have.
fn has_skipped_nothing(scan: &Plan) -> bool {
    // A node that shows a worker's metrics has no statistics of its own.
    let stored = declared_rows(scan.downcast_delegate().unwrap_or(scan.as_ref()));
    let given = scan.metrics().and_then(|metrics| metrics.output_rows());
    scan.children().is_empty() && stored.is_some() && stored == given
}

impl Run {
    pub fn new(
        outline: Report,
        written: Option<Arc<Table>>,
        send: impl Fn(Report) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            send: Box::new(send),
            outline,
            written,
            progress: Mutex::default(),
        })
    }

    pub fn tell(&self, event: PlanEvent) {
        self.progress.lock().events.push(event);
    }

    /// Adds a node. If its rows may be cut, it is counted only where no sketch could tell more.
    pub(super) fn counter(
        self: Arc<Self>,
        rows: &RowEstimate,
        cut: Cut,
        is_root: bool,
    ) -> Option<RowCounter> {
        let is_counted = matches!(&cut, Cut::Filters(scans)
            if scans.is_empty() || self.outline.has_unread_table);
        let mut progress = self.progress.lock();
        progress.nodes.push(Node {
            uncounted: NodeRows::uncounted(rows),
            cut,
            is_root,
            partitions: Vec::new(),
        });
        let node = progress.nodes.len() - 1;
        drop(progress);
        (is_counted || is_root).then_some(RowCounter { run: self, node })
    }

    /// Holds the report back until [`Self::gathered`].
    pub(super) fn await_workers(&self) {
        self.progress.lock().is_gathered = true;
    }

    pub(super) fn gathered(&self) {
        self.report(&mut self.progress.lock());
    }

    fn report(&self, progress: &mut Progress) {
        if !std::mem::take(&mut progress.started) {
            return;
        }
        let nodes = progress.nodes.iter_mut().map(|node| {
            let (rows, at_least) = match (node.total().map(|rows| rows as f64), &node.cut) {
                (None, _) | (_, Cut::Limit) => (None, None),
                (rows, Cut::Filters(scans)) if scans.iter().all(has_skipped_nothing) => {
                    (rows, None)
                }
                (rows, Cut::Filters(_)) => (None, rows),
            };
            node.partitions.clear();
            NodeRows {
                rows,
                at_least,
                ..node.uncounted.clone()
            }
        });
        self.written.iter().for_each(|table| table.note_change());
        (self.send)(Report {
            nodes: nodes.collect(),
            events: std::mem::take(&mut progress.events),
            ..self.outline.clone()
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
    /// Gives the node the `rows` of all its tasks. `readers` are the nodes at or below it that use
    /// a dynamic filter, with those tasks' metrics.
    pub fn set(&self, rows: usize, readers: &[Plan]) {
        let node = &mut self.run.progress.lock().nodes[self.node];
        node.partitions = vec![Some(rows)];
        if let Cut::Filters(scans) = &mut node.cut
            && !scans.is_empty()
        {
            *scans = readers.to_vec();
        }
    }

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
        if node.is_root && node.total().is_some() && !progress.is_gathered {
            run.report(&mut progress);
        }
    }
}
