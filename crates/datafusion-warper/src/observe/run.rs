use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use warper_core::q_error;

use crate::operator::{Plan, declared_rows};
use crate::plan::{NodeRows, PlanEvent, Report, RowEstimate, RowKey};
use crate::shapes::{Ended, Shape};
use crate::tables::Table;

/// The row counts of one physical plan. They are reported when the plan's root ends, or when the
/// `Run` is dropped.
pub(crate) struct Run {
    send: Box<dyn Fn(Report) + Send + Sync>,
    /// The part of the report that is known before the plan runs.
    outline: Report,
    /// The table that the statement changes.
    written: Option<Arc<Table>>,
    shape: Option<Arc<Shape>>,
    progress: Mutex<Progress>,
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Run")
    }
}

#[derive(Default)]
struct Progress {
    started: Option<Instant>,
    /// Whether the report waits for the counts of a cluster's workers.
    waits_for_workers: bool,
    nodes: Vec<Node>,
    events: Vec<PlanEvent>,
}

/// The reason why a node may give fewer rows than its estimate describes.
pub(super) enum Cut {
    /// The dynamic filters that these nodes read. An empty list means that no rows are missing.
    Filters(Vec<Plan>),
    Limit,
}

struct Node {
    uncounted: NodeRows,
    estimate: Option<f64>,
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

    /// The node's exact count if it has given all its rows, and its lower bound if a dynamic filter
    /// may have removed some. At most one of the two is set.
    fn count(&self) -> (Option<f64>, Option<f64>) {
        match (self.total().map(|rows| rows as f64), &self.cut) {
            (None, _) | (_, Cut::Limit) => (None, None),
            (rows, Cut::Filters(scans)) if scans.iter().all(has_skipped_nothing) => (rows, None),
            (rows, Cut::Filters(_)) => (None, rows),
        }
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
        shape: Option<Arc<Shape>>,
        send: impl Fn(Report) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            send: Box::new(send),
            outline,
            written,
            shape,
            progress: Mutex::default(),
        })
    }

    pub fn tell(&self, event: PlanEvent) {
        self.progress.lock().events.push(event);
    }

    /// Adds a node to the run, and gives its counter if it is worth counting. A node below a
    /// dynamic filter gives only a lower bound, so it is counted only if Warper may not scan one of
    /// the tables.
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
            estimate: rows.estimate.map(|estimate| estimate.rows),
            cut,
            is_root,
            partitions: Vec::new(),
        });
        let node = progress.nodes.len() - 1;
        drop(progress);
        (is_counted || is_root).then_some(RowCounter { run: self, node })
    }

    /// The counts of the nodes that have given all their rows so far.
    pub fn whole_counts(&self) -> Vec<(RowKey, f64)> {
        let nodes = &self.progress.lock().nodes;
        Vec::from_iter(
            nodes
                .iter()
                .filter_map(|node| node.uncounted.key.zip(node.count().0)),
        )
    }

    /// Holds the report back until [`Self::gathered`].
    pub(super) fn await_workers(&self) {
        self.progress.lock().waits_for_workers = true;
    }

    pub(super) fn gathered(&self) {
        self.end(&mut self.progress.lock(), 0);
    }

    /// Notes that the root has given all its rows, after so many `spills` of the plan.
    fn end(&self, progress: &mut Progress, spills: usize) {
        if let Some((shape, started)) = self.shape.as_ref().zip(progress.started) {
            let error = |node: &Node| Some(q_error(node.estimate?, node.count().0?, 1.0));
            shape.ended(Ended {
                execution: started.elapsed(),
                worst_q_error: progress.nodes.iter().filter_map(error).reduce(f64::max),
            });
            shape.spilled(spills);
        }
        self.report(progress);
    }

    fn report(&self, progress: &mut Progress) {
        if progress.started.take().is_none() {
            return;
        }
        let nodes = progress.nodes.iter_mut().map(|node| {
            let (rows, at_least) = node.count();
            node.partitions.clear();
            NodeRows {
                rows,
                at_least,
                ..node.uncounted.clone()
            }
        });
        if let Some(table) = &self.written {
            table.note_change();
        }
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
    pub fn is_root(&self) -> bool {
        self.run.progress.lock().nodes[self.node].is_root
    }

    /// Records the `rows` that the node gave in all its tasks on a cluster. `readers` are the nodes
    /// at or below it that use a dynamic filter, with those tasks' metrics.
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
pub(super) struct Tally {
    counter: RowCounter,
    partition: usize,
}

impl Tally {
    /// Records the `rows` of this partition. `spills` counts the spills of the plan below, and is
    /// called only at the end of the whole run.
    pub fn end(self, rows: usize, spills: impl FnOnce() -> usize) {
        let RowCounter { run, node } = &self.counter;
        let mut progress = run.progress.lock();
        let node = &mut progress.nodes[*node];
        if let Some(slot) = node.partitions.get_mut(self.partition) {
            *slot = Some(rows);
        }
        if node.is_root && node.total().is_some() && !progress.waits_for_workers {
            run.end(&mut progress, spills());
        }
    }
}
