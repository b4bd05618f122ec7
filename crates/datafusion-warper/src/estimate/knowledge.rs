use std::cell::RefCell;

use datafusion::logical_expr::Expr;
use foldhash::HashMap;
use warper_core::{Estimate, Estimator, Source, TableId, fingerprint};
use warper_scan::{KeyDomains, TableSketch};

use super::profile::{guess_selectivity, guessed};
use crate::bind::Conditions;
use crate::plan::{Counts, RowKey, Share};
use crate::snapshot::Snapshot;
use crate::tables::{Table, TableUse};

/// What estimates are made from.
#[derive(Clone, Copy)]
pub(crate) struct Knowledge<'a> {
    pub snapshot: &'a Snapshot,
    /// Evaluates computed keys on samples.
    pub conditions: &'a Conditions<'a>,
    /// The statement's tables.
    pub tables: &'a [TableUse],
    /// The rows of some tables that have no sketch, by the statistics of their scans.
    pub table_rows: &'a HashMap<TableId, f64>,
    /// The app's own model, which answers before ours.
    pub estimator: Option<&'a dyn Estimator>,
    /// The row counts from earlier plans of the statement. They overrule every other source.
    pub counts: Option<&'a Counts>,
    /// A hash of the tables that subqueries read. It goes into the key of every expression, since
    /// an expression refers to those tables only by name.
    pub subquery_tables: u64,
    /// If false, nothing is estimated, and only the row keys are computed, under which counts are
    /// recorded.
    pub wants_rows: bool,
    /// Says why a table has no sketch. Set only for `EXPLAIN`.
    pub explain: Option<&'a dyn Fn(&Table) -> &'static str>,
    pub scratch: &'a Scratch,
}

/// What the estimates of one statement leave for the next stage.
#[derive(Default)]
pub(crate) struct Scratch {
    /// Joins that have been estimated, so that a rewritten plan costs little to estimate again.
    pub(super) estimated: RefCell<HashMap<RowKey, Option<Estimate>>>,
    /// The keys of outer, semi and anti joins, for which the sketches should get bins.
    pub keys: RefCell<KeyDomains>,
}

impl<'a> Knowledge<'a> {
    pub(super) fn table(&self, id: &TableId) -> Option<&'a TableUse> {
        self.tables.iter().find(|used| used.table.id == *id)
    }

    pub(super) fn sketch(&self, table: &TableId) -> Option<&'a TableSketch> {
        self.snapshot.sketch(self.table(table)?)
    }

    /// The count of an earlier run, if none of the statement's tables may have changed since.
    pub(super) fn observed(&self, key: Option<RowKey>) -> Option<Estimate> {
        let key = key?;
        if let Some(&rows) = self.counts.and_then(|counts| counts.whole.get(&key)) {
            return Some(Estimate::point(rows, Source::Observed));
        }
        let count = self.snapshot.observed.get(key)?;
        let mut tables = self.tables.iter();
        tables
            .all(|used| self.snapshot.is_current(used))
            .then_some(count)
    }

    /// `estimate`, unless an earlier plan of the statement has shown it to be wrong.
    pub(super) fn corrected(
        &self,
        key: Option<RowKey>,
        estimate: Option<Estimate>,
    ) -> Option<Estimate> {
        let corrected = || self.counts?.corrected(key?, estimate);
        corrected().or(estimate)
    }

    /// The selectivity of `predicates` that cannot be evaluated on a sample. It is learned from
    /// earlier runs, or else guessed.
    pub(super) fn share<'e>(
        &self,
        share: Option<&Share>,
        predicates: impl IntoIterator<Item = &'e Expr>,
    ) -> Estimate {
        let owns_counts = |used| self.snapshot.owns_counts(used);
        let learned = match share {
            Some(filter) if self.tables.iter().all(owns_counts) => {
                filter.estimate(self.snapshot.feedback.as_ref())
            }
            _ => None,
        };
        learned.unwrap_or_else(|| guessed(predicates.into_iter().map(guess_selectivity).product()))
    }

    /// Identifies an expression, given the identities of its columns; `None` if it is volatile.
    pub(super) fn expr_key(&self, expr: &Expr, columns: impl Iterator<Item = u64>) -> Option<u64> {
        let columns: Vec<_> = columns.collect();
        (!expr.is_volatile()).then(|| fingerprint(&(expr, columns, self.subquery_tables)))
    }

    pub(super) fn doubt(&self, why: impl FnOnce() -> String) -> Option<String> {
        self.explain.map(|_| why())
    }
}
