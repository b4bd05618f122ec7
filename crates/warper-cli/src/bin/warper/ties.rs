//! Checks an answer that SQL leaves partly open: the order of rows that tie under `ORDER BY`,
//! and which of them a `LIMIT` takes. With no order, all rows tie.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat_batches, partition};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SkipType, SortExpr, ident};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;

use crate::floats::{floats, is_close};

/// A query without its `LIMIT`, and with its sort keys as further columns.
pub struct Candidates {
    plan: LogicalPlan,
    keys: Vec<SortExpr>,
    /// The `OFFSET`, if there is a `LIMIT` or an `OFFSET`.
    skip: Option<usize>,
}

impl Candidates {
    /// Takes a plan that is not optimized, in which no limit has been pushed down.
    pub fn of(query: &LogicalPlan) -> Result<Self> {
        Self::below(query, None)
    }

    fn below(node: &LogicalPlan, skip: Option<usize>) -> Result<Self> {
        let above = |input: LogicalPlan| LogicalPlanBuilder::from(input);
        let (plan, keys) = match node {
            LogicalPlan::Limit(limit) if skip.is_none() => match limit.get_skip_type()? {
                SkipType::Literal(skip) => return Self::below(&limit.input, Some(skip)),
                SkipType::UnsupportedExpr => (node.clone(), Vec::new()),
            },
            LogicalPlan::SubqueryAlias(alias) => {
                let input = Self::below(&alias.input, skip)?;
                let plan = above(input.plan).alias(alias.alias.clone())?.build()?;
                return Ok(Self { plan, ..input });
            }
            LogicalPlan::Projection(projection) => {
                let input = Self::below(&projection.input, skip)?;
                let keys = input.keys.iter().map(|key| key.expr.clone());
                let columns = projection.expr.iter().cloned().chain(keys);
                let plan = above(input.plan).project(columns)?.build()?;
                return Ok(Self { plan, ..input });
            }
            LogicalPlan::Sort(sort) => {
                let named = || (sort.expr.iter()).zip((0..).map(|at| format!("__sort_key_{at}")));
                let own = node.schema().columns().into_iter().map(Expr::Column);
                let columns = own.chain(named().map(|(key, name)| key.expr.clone().alias(name)));
                let plan = above((*sort.input).clone()).project(columns)?.build()?;
                let keys = named().map(|(key, name)| key.with_expr(ident(name)));
                (plan, keys.collect())
            }
            _ => (node.clone(), Vec::new()),
        };
        Ok(Self { plan, keys, skip })
    }

    pub fn is_limited(&self) -> bool {
        self.skip.is_some()
    }

    pub fn is_ordered(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Whether each row of `answer`, which is not empty, is among the candidates that tie at its
    /// position.
    pub async fn allow(&self, answer: &RecordBatch, stock: &SessionState) -> Result<bool> {
        let skip = self.skip.unwrap_or(0);
        let places = skip..skip + answer.num_rows();
        if !self.is_ordered() {
            return self.contain(answer, stock).await;
        }
        // A limit keeps the sort cheap. It grows until it includes all ties at the last position.
        let mut fetch = 2 * places.end + 1024;
        loop {
            let plan = LogicalPlanBuilder::from(self.plan.clone()).sort(self.keys.clone())?;
            let plan = plan.limit(0, Some(fetch))?.build()?;
            let batches =
                execute_stream(stock.create_physical_plan(&plan).await?, stock.task_ctx())?;
            let schema = batches.schema();
            let rows = concat_batches(&schema, &batches.try_collect::<Vec<_>>().await?)?;
            if rows.num_rows() < places.end {
                return Ok(false);
            }
            let ties = ties(&rows.columns()[answer.num_columns()..])?;
            if rows.num_rows() < fetch || ties.last().is_some_and(|last| last.start >= places.end) {
                return fits_ties(answer, places, &rows, ties);
            }
            fetch *= 16;
        }
    }

    /// Whether the candidates hold all the rows of `answer`. It stops as soon as they do.
    async fn contain(&self, answer: &RecordBatch, stock: &SessionState) -> Result<bool> {
        let mut unmatched = Unmatched::new(answer)?;
        let plan = stock.create_physical_plan(&self.plan).await?;
        let mut batches = execute_stream(plan, stock.task_ctx())?;
        while let Some(batch) = batches.try_next().await? {
            if unmatched.remove_matches(&batch)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The runs of sorted rows that tie, and so may come in any order.
fn ties(keys: &[ArrayRef]) -> Result<Vec<Range<usize>>> {
    let floats = keys.iter().map(|key| {
        if key.data_type().is_floating() {
            floats(key).map(Some)
        } else {
            Ok(None)
        }
    });
    let floats = floats.collect::<Result<Vec<_>>>()?;
    let mut ties: Vec<Range<usize>> = Vec::new();
    for run in partition(keys)?.ranges() {
        // Sums that differ only by rounding may come in either order, whatever the later keys.
        let is_rounding = run.start > 0 && {
            let differs = |key: &ArrayRef| *key.slice(run.start - 1, 1) != *key.slice(run.start, 1);
            let first = keys
                .iter()
                .position(differs)
                .and_then(|key| floats[key].as_ref());
            first.is_some_and(|key| is_close(key[run.start - 1], key[run.start]))
        };
        match ties.last_mut() {
            Some(last) if is_rounding => last.end = run.end,
            _ => ties.push(run),
        }
    }
    Ok(ties)
}

fn fits_ties(
    answer: &RecordBatch,
    places: Range<usize>,
    candidates: &RecordBatch,
    ties: Vec<Range<usize>>,
) -> Result<bool> {
    for tie in ties {
        let taken = tie.start.max(places.start)..tie.end.min(places.end);
        if taken.is_empty() {
            continue;
        }
        let mut unmatched = Unmatched::new(&answer.slice(taken.start - places.start, taken.len()))?;
        if !unmatched.remove_matches(&candidates.slice(tie.start, tie.len()))? {
            return Ok(false);
        }
    }
    Ok(true)
}

type Floats = Vec<Option<f64>>;

/// The rows of an answer that no candidate has matched yet, by their values other than floats.
struct Unmatched {
    columns: usize,
    rows: HashMap<Vec<u8>, Vec<Floats>>,
}

impl Unmatched {
    fn new(answer: &RecordBatch) -> Result<Self> {
        let mut rows = HashMap::<_, Vec<_>>::new();
        for (exact, floats) in split(answer.columns(), answer.num_rows())? {
            rows.entry(exact).or_default().push(floats);
        }
        let columns = answer.num_columns();
        Ok(Self { columns, rows })
    }

    /// Strikes out one row for each candidate that matches, and says whether none is left.
    fn remove_matches(&mut self, candidates: &RecordBatch) -> Result<bool> {
        let columns = &candidates.columns()[..self.columns];
        for (exact, floats) in split(columns, candidates.num_rows())? {
            let Some(alike) = self.rows.get_mut(&exact) else {
                continue;
            };
            let matches = |row: &Floats| row.iter().zip(&floats).all(|(a, b)| is_close(*a, *b));
            if let Some(at) = alike.iter().position(matches) {
                alike.swap_remove(at);
            }
            if alike.is_empty() {
                self.rows.remove(&exact);
            }
        }
        Ok(self.rows.is_empty())
    }
}

/// Each row, as the bytes of its exact values and as its floats.
fn split(columns: &[ArrayRef], rows: usize) -> Result<Vec<(Vec<u8>, Floats)>> {
    let (inexact, exact): (Vec<_>, Vec<_>) =
        (columns.iter().cloned()).partition(|column| column.data_type().is_floating());
    let mut split = vec![(Vec::new(), Floats::new()); rows];
    if !exact.is_empty() {
        let fields = exact.iter().map(|c| SortField::new(c.data_type().clone()));
        let encoded = RowConverter::new(fields.collect())?.convert_columns(&exact)?;
        (split.iter_mut().zip(&encoded)).for_each(|(row, bytes)| row.0 = bytes.data().to_vec());
    }
    for column in &inexact {
        (split.iter_mut().zip(floats(column)?)).for_each(|(row, value)| row.1.push(value));
    }
    Ok(split)
}
