use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Aggregate, Expr, FetchType, LogicalPlan, SkipType, WriteOp};
use itertools::Itertools;
use warper_core::{Estimate, Source, fingerprint};

use super::profile::{ColumnProfile, derived, guess_selectivity, guessed, times, width};
use super::{Analyser, Note, Profile};
use crate::physical::Landmark;

impl Analyser<'_> {
    /// Any node that is neither a region nor a base relation.
    pub(super) fn other_node(&mut self, plan: &LogicalPlan) -> Result<Profile> {
        let runs_its_input_once = match plan {
            LogicalPlan::Dml(dml) => matches!(dml.op, WriteOp::Insert(_)),
            LogicalPlan::RecursiveQuery(_) => false,
            _ => true,
        };
        if !runs_its_input_once {
            return Ok(Profile::unknown(plan));
        }
        let inputs = plan.inputs().into_iter().map(|input| self.node(input));
        let mut inputs: Vec<Profile> = inputs.collect::<Result<_>>()?;

        let mut profile = Profile::unknown(plan);
        self.estimate_node(plan, &inputs, &mut profile);
        profile.note.width = width(&profile.columns);
        profile.note.estimate = self.observed(profile.note.key).or(profile.note.estimate);

        for input in &mut inputs {
            profile.landmarks.append(&mut input.landmarks);
        }
        let notes = inputs.iter().map(|input| input.note.clone());
        (profile.landmarks).extend(Landmark::of_logical(plan, &profile.note, notes));
        if inputs.iter().any(|input| input.rewritten.is_some()) {
            let mut rewritten = inputs.into_iter().map(|input| input.rewritten);
            let replace = |input| {
                Ok(Transformed::yes(
                    rewritten.next().flatten().unwrap_or(input),
                ))
            };
            profile.rewritten = Some(plan.clone().map_children(replace)?.data);
        }
        Ok(profile)
    }

    /// Fills in what can be said of `plan`, which starts out as unknown.
    fn estimate_node(&mut self, plan: &LogicalPlan, inputs: &[Profile], out: &mut Profile) {
        let exactly = |rows: usize| Some(Estimate::point(rows as f64, Source::Observed));
        match (plan, inputs) {
            (LogicalPlan::SubqueryAlias(_) | LogicalPlan::Repartition(_), [input]) => {
                (out.note, out.columns) = (input.note.clone(), input.columns.clone());
            }
            (LogicalPlan::Projection(projection), [input]) => {
                out.note = input.note.clone();
                self.compute_columns(&projection.expr, projection.input.schema(), input, out);
            }
            (LogicalPlan::Window(_), [input]) => {
                out.note = input.note.clone();
                out.columns[..input.columns.len()].clone_from_slice(&input.columns);
            }
            (LogicalPlan::Filter(filter), [input]) => {
                let shares = split_conjunction(&filter.predicate).into_iter();
                let share = guessed(shares.map(guess_selectivity).product());
                out.note.estimate = input.note.estimate.map(|rows| times(rows, share));
                let predicate = self
                    .column_of(&filter.predicate, filter.input.schema(), input)
                    .id;
                out.note.key = combine("filter", [input.note.key, predicate]);
                out.columns = thinned_columns(input, &out.note);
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
                let estimates: Option<Vec<_>> = inputs.iter().map(|i| i.note.estimate).collect();
                out.note.estimate = estimates.and_then(|all| all.into_iter().reduce(plus));
                out.note.key = combine("union", inputs.iter().map(|input| input.note.key));
                for (at, column) in out.columns.iter_mut().enumerate() {
                    column.id = combine("union", inputs.iter().map(|i| i.columns[at].id));
                    column.distinct = inputs.iter().map(|i| i.columns[at].distinct).sum();
                }
            }
            (LogicalPlan::Values(values), _) => out.note.estimate = exactly(values.values.len()),
            (LogicalPlan::EmptyRelation(empty), _) => {
                out.note.estimate = exactly(empty.produce_one_row.into());
            }
            (LogicalPlan::TableScan(scan), _) => {
                out.note.estimate = scan.fetch.map(|rows| guessed(rows as f64));
            }
            _ => {}
        }
    }

    fn aggregate(&self, aggregate: &Aggregate, input: &Profile, out: &mut Profile) {
        let groups = &aggregate.group_expr;
        if matches!(groups.as_slice(), [Expr::GroupingSet(_)]) {
            out.note.estimate = input.note.estimate.map(|rows| times(rows, guessed(1.0)));
            return;
        }
        let exprs = groups.iter().chain(&aggregate.aggr_expr);
        self.compute_columns(exprs, aggregate.input.schema(), input, out);
        let (keys, aggregates) = out.columns.split_at_mut(groups.len());
        aggregates
            .iter_mut()
            .for_each(|column| column.distinct = None);

        let ids = keys.iter().map(|key| key.id);
        out.note.key = combine("aggregate", ids.chain([input.note.key]));
        let combinations: Option<f64> = keys.iter().map(|key| key.distinct).product();
        out.note.estimate = match (keys.len(), input.note.estimate, combinations) {
            (0, ..) => Some(Estimate::point(1.0, Source::Observed)),
            (_, None, _) => None,
            (_, Some(rows), None) => Some(at_most(times(rows, guessed(1.0)), rows.high)),
            (count, Some(rows), Some(combinations)) => {
                // Each column's own values all occur; their combinations occur by chance.
                let by_chance = -combinations * (-rows.rows / combinations.max(1.0)).exp_m1();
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
            distinct: read.iter().map(|column| column.distinct).product(),
            width: 0.0,
        }
    }
}

/// The key of a node of some kind, unless one of its parts has none.
pub(super) fn combine(kind: &str, parts: impl IntoIterator<Item = Option<u64>>) -> Option<u64> {
    let parts: Option<Vec<u64>> = parts.into_iter().collect();
    Some(fingerprint(&(kind, parts?)))
}

/// The columns of `input`, of whose rows only those of `note` are left.
pub(super) fn thinned_columns(input: &Profile, note: &Note) -> Vec<ColumnProfile> {
    let Some((before, after)) = input.note.estimate.zip(note.estimate) else {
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
        out.note = input.note.clone();
    } else {
        let most = fetch.map_or(f64::INFINITY, |rows| rows as f64);
        let rows = input.note.estimate.or(fetch.map(|_| guessed(most)));
        let skipped = Estimate::point(-(skip as f64), Source::Observed);
        out.note.estimate = rows.map(|rows| at_most(plus(rows, skipped), most));
    }
    out.columns = thinned_columns(input, &out.note);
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
