use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, FetchType, LogicalPlan, Operator, SkipType,
};
use itertools::Itertools;
use warper_core::{Estimate, Source, fingerprint};

use super::Knowledge;
use super::groups::occurring;
use super::profile::{ColumnProfile, Profile, derived, guessed, times, width};
use crate::bind::as_imaginary_query;
use crate::plan::{RowEstimate, RowKey, Scans, Share, Whole};

impl Knowledge<'_> {
    /// Any node that is neither a region nor a base relation.
    pub(super) fn operator(&self, plan: &LogicalPlan, inputs: &[&Profile]) -> Profile {
        let mut profile = Profile::unknown(plan);
        self.estimate_node(plan, inputs, &mut profile);
        let rows = &mut profile.rows;
        rows.width = width(&profile.columns);
        rows.estimate = self.observed(rows.key).or(rows.estimate);
        rows.blind = inputs.iter().any(|input| input.rows.blind);
        let scans = inputs.iter().map(|input| input.rows.scans);
        rows.scans = scans.reduce(Scans::joined).unwrap_or_default();
        if matches!(
            plan,
            LogicalPlan::Aggregate(_) | LogicalPlan::Sort(_) | LogicalPlan::Window(_)
        ) {
            rows.scans.streamed = 0.0;
            let taken_in = inputs[0].rows.estimate.map_or(0.0, |input| input.rows);
            match plan {
                LogicalPlan::Aggregate(_) => rows.scans.grouped += taken_in,
                _ => rows.scans.sorted += taken_in,
            }
        }
        let inherited = inputs.iter().find_map(|input| input.rows.doubt.clone());
        rows.doubt = match rows.estimate.map(|estimate| estimate.source) {
            None => inherited.or_else(|| self.closed(plan).rows.doubt),
            Some(Source::Guess) => inherited.or_else(|| {
                self.doubt(|| "no sample shows these rows; running the query will".into())
            }),
            Some(_) => None,
        };
        profile
    }

    /// A node of which nothing is known.
    pub(super) fn closed(&self, plan: &LogicalPlan) -> Profile {
        let mut profile = Profile::unknown(plan);
        profile.rows.doubt = self.doubt(|| {
            let line = plan.display().to_string();
            let kind = line.split(':').next().unwrap_or_default();
            format!("Warper cannot see into this {kind}; a table of its rows could be sketched")
        });
        profile
    }

    /// Fills in what can be said of `plan`, which starts out as unknown.
    fn estimate_node(&self, plan: &LogicalPlan, inputs: &[&Profile], out: &mut Profile) {
        let exactly = |rows: usize| Some(Estimate::point(rows as f64, Source::Observed));
        match (plan, inputs) {
            (LogicalPlan::SubqueryAlias(_) | LogicalPlan::Repartition(_), [input]) => {
                (out.rows, out.columns) = (input.rows.clone(), input.columns.clone());
            }
            (LogicalPlan::Projection(projection), [input]) => {
                out.rows = input.rows.clone();
                self.compute_columns(&projection.expr, projection.input.schema(), input, out);
            }
            (LogicalPlan::Window(_), [input]) => {
                out.rows = input.rows.clone();
                out.columns[..input.columns.len()].clone_from_slice(&input.columns);
            }
            (LogicalPlan::Filter(filter), [input]) => {
                let predicates = split_conjunction(&filter.predicate);
                out.rows.share = self.share_of(&predicates, filter.input.schema(), input);
                let share = self.share(out.rows.share.as_deref(), predicates);
                out.rows.estimate = input.rows.estimate.map(|rows| times(rows, share));
                let predicate = self
                    .column_of(&filter.predicate, filter.input.schema(), input)
                    .id;
                out.rows.key = RowKey::combine("filter", [input.rows.key_part(), predicate]);
                out.columns = thinned_columns(input, &out.rows);
            }
            (LogicalPlan::Sort(sort), [input]) => limit(input, 0, sort.fetch, out),
            (LogicalPlan::Limit(bounds), [input]) => {
                if let (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) =
                    (bounds.get_skip_type(), bounds.get_fetch_type())
                {
                    limit(input, skip, fetch, out);
                }
            }
            (LogicalPlan::Aggregate(aggregate), [input]) => self.aggregate(aggregate, input, out),
            (LogicalPlan::Join(join), [left, right]) => self.fixed_join(join, [left, right], out),
            (LogicalPlan::Union(_), _) => {
                let estimates: Option<Vec<_>> = inputs.iter().map(|i| i.rows.estimate).collect();
                out.rows.estimate = estimates.and_then(|all| all.into_iter().reduce(plus));
                out.rows.key =
                    RowKey::combine("union", inputs.iter().map(|input| input.rows.key_part()));
                for (at, column) in out.columns.iter_mut().enumerate() {
                    let ids = inputs.iter().map(|input| input.columns[at].id);
                    column.id = RowKey::combine("union", ids).map(|key| key.0);
                    column.distinct = inputs.iter().map(|i| i.columns[at].distinct).sum();
                }
            }
            (LogicalPlan::Values(values), _) => out.rows.estimate = exactly(values.values.len()),
            (LogicalPlan::EmptyRelation(empty), _) => {
                out.rows.estimate = exactly(empty.produce_one_row.into());
            }
            (LogicalPlan::TableScan(scan), _) => {
                out.rows.estimate = scan.fetch.map(|rows| guessed(rows as f64));
            }
            _ => {}
        }
    }

    /// A filter on a grouping or a join, told from others by the columns that it meets.
    fn share_of(
        &self,
        predicates: &[&Expr],
        schema: &DFSchema,
        input: &Profile,
    ) -> Option<Arc<Share>> {
        let tables = self.tables.iter().map(|used| &*used.table).collect_vec();
        let ids = tables.iter().map(|table| &table.id).collect_vec();
        let context = fingerprint(&(ids, schema.field_names()));
        Some(Arc::new(Share {
            query: as_imaginary_query(&tables, context, predicates.iter().copied())?,
            of: Whole::Counted(input.rows.key?),
        }))
    }

    fn aggregate(&self, aggregate: &Aggregate, input: &Profile, out: &mut Profile) {
        let groups = &aggregate.group_expr;
        if matches!(groups.as_slice(), [Expr::GroupingSet(_)]) {
            out.rows.estimate = input.rows.estimate.map(|rows| times(rows, guessed(1.0)));
            return;
        }
        let exprs = groups.iter().chain(&aggregate.aggr_expr);
        self.compute_columns(exprs, aggregate.input.schema(), input, out);
        let (keys, aggregates) = out.columns.split_at_mut(groups.len());
        aggregates
            .iter_mut()
            .for_each(|column| column.distinct = None);

        let ids = keys.iter().map(|key| key.id);
        out.rows.key = RowKey::combine("aggregate", ids.chain([input.rows.key_part()]));
        let combinations: Option<f64> = keys.iter().map(|key| key.distinct).product();
        out.rows.estimate = match (keys.len(), input.rows.estimate, combinations) {
            (0, ..) => Some(Estimate::point(1.0, Source::Observed)),
            (_, None, _) => None,
            (_, Some(rows), None) => Some(at_most(times(rows, guessed(1.0)), rows.high)),
            (count, Some(rows), Some(combinations)) => {
                // Each column's own values all occur; their combinations occur by chance.
                let by_chance = occurring(combinations, rows.rows);
                let groups = if count == 1 { combinations } else { by_chance };
                let mut groups = derived(groups.min(rows.rows));
                groups.source = groups.source.max(rows.source);
                Some(at_most(groups, rows.high))
            }
        };
    }

    fn compute_columns<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        schema: &DFSchema,
        input: &Profile,
        out: &mut Profile,
    ) {
        for (column, expr) in out.columns.iter_mut().zip(exprs) {
            let computed = self.column_of(expr, schema, input);
            let width = if computed.width > 0.0 {
                computed.width
            } else {
                column.width
            };
            *column = ColumnProfile { width, ..computed };
        }
    }

    /// What is known of an expression's values. The width is 0 unless it is a column.
    pub(super) fn column_of(
        &self,
        expr: &Expr,
        schema: &DFSchema,
        input: &Profile,
    ) -> ColumnProfile {
        let position = |column| schema.maybe_index_of_column(column);
        match expr {
            Expr::Alias(alias) => return self.column_of(&alias.expr, schema, input),
            Expr::Column(column) if let Some(at) = position(column) => {
                return input.columns[at].clone();
            }
            _ => {}
        }
        let read = expr.column_refs().into_iter().filter_map(position).sorted();
        self.computed_column(expr, &read.map(|at| &input.columns[at]).collect_vec())
    }

    /// The same for an expression over the columns `read`.
    pub(super) fn computed_column(&self, expr: &Expr, read: &[&ColumnProfile]) -> ColumnProfile {
        let ids: Option<Vec<u64>> = read.iter().map(|column| column.id).collect();
        ColumnProfile {
            id: ids.and_then(|ids| self.expr_key(expr, ids.into_iter())),
            origin: match (expr, read) {
                (Expr::Cast(_), [column]) => column.origin.clone(),
                _ => None,
            },
            distinct: (read
                .iter()
                .map(|column| column.distinct)
                .product::<Option<f64>>())
            .into_iter()
            .chain(most_values(expr))
            .reduce(f64::min),
            range: None,
            width: 0.0,
        }
    }
}

/// The most values that `expr` can have, whatever its columns hold.
fn most_values(expr: &Expr) -> Option<f64> {
    match expr {
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::Modulo,
            right,
            ..
        }) => {
            let divisor = right
                .as_literal()
                .filter(|divisor| divisor.data_type().is_integer())?;
            let divisor = f64::try_from(divisor.cast_to(&DataType::Float64).ok()?).ok()?;
            Some(divisor.abs())
        }
        Expr::BinaryExpr(BinaryExpr { op, .. }) if op.negate().is_some() => Some(2.0),
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Like(_) | Expr::InList(_) => Some(2.0),
        _ => None,
    }
}

/// The columns of `input`, of whose rows only `rows` are left.
pub(super) fn thinned_columns(input: &Profile, rows: &RowEstimate) -> Vec<ColumnProfile> {
    let Some((before, after)) = input.rows.estimate.zip(rows.estimate) else {
        return input.columns.clone();
    };
    let columns = input.columns.iter();
    columns
        .map(|c| c.thinned(before.rows, after.rows))
        .collect()
}

/// Which rows a limit keeps is not fixed, so what it outputs has no key.
fn limit(input: &Profile, skip: usize, fetch: Option<usize>, out: &mut Profile) {
    if skip == 0 && fetch.is_none() {
        out.rows = input.rows.clone();
    } else {
        let most = fetch.map_or(f64::INFINITY, |rows| rows as f64);
        let rows = input.rows.estimate.or(fetch.map(|_| guessed(most)));
        let skipped = Estimate::point(-(skip as f64), Source::Observed);
        out.rows.estimate = rows.map(|rows| at_most(plus(rows, skipped), most));
    }
    out.columns = thinned_columns(input, &out.rows);
}

pub(super) fn plus(a: Estimate, b: Estimate) -> Estimate {
    Estimate {
        rows: (a.rows + b.rows).max(0.0),
        low: (a.low + b.low).max(0.0),
        high: (a.high + b.high).max(0.0),
        source: a.source.max(b.source),
    }
}

pub(super) fn at_most(estimate: Estimate, most: f64) -> Estimate {
    Estimate {
        rows: estimate.rows.min(most),
        low: estimate.low.min(most),
        high: estimate.high.min(most),
        ..estimate
    }
}
