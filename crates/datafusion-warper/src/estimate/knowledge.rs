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
    /// Runs keys on samples.
    pub conditions: &'a Conditions<'a>,
    /// The statement's tables.
    pub tables: &'a [TableUse],
    /// The rows of some tables that have no sketch, by the statistics of their scans.
    pub table_rows: &'a HashMap<TableId, f64>,
    /// The app's own model, which answers before ours.
    pub estimator: Option<&'a dyn Estimator>,
    /// What earlier plans of the statement have shown, which overrules all else.
    pub counts: Option<&'a Counts>,
    /// Expressions name a subquery's tables only by name, so this goes into their keys too.
    pub subquery_tables: u64,
    /// False to find only the keys of counts.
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
    /// The keys of outer, semi and anti joins, which are worth bins.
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

    /// The share of rows that pass predicates that no sketch can try.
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
