use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Aggregate, Expr, FetchType, LogicalPlan, SkipType, Unnest, Window};
use itertools::Itertools;
use warper_core::{Estimate, Source, fingerprint};

use super::Knowledge;
use super::columns::unite;
use super::profile::{
    ColumnProfile, Profile, Values, at_most, derived, expected_groups, guessed, plus,
    thinned_columns, times, width,
};
use crate::bind::as_imaginary_query;
use crate::plan::{RowKey, Scans, Share, Whole};

impl Knowledge<'_> {
    /// The profile of a node that is neither a region nor a base relation.
    pub(super) fn operator(&self, plan: &LogicalPlan, inputs: &[&Profile]) -> Profile {
        let mut profile = Profile::unknown(plan);
        self.estimate_node(plan, inputs, &mut profile);
        let rows = &mut profile.rows;
        rows.width = width(&profile.columns);
        rows.estimate = self.corrected(rows.key, self.observed(rows.key).or(rows.estimate));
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
            (LogicalPlan::Window(window), [input]) => {
                out.key_matches[0].distinct = self.partitions(window, input);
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
                    unite(column, inputs, at);
                }
            }
            (LogicalPlan::Unnest(unnest), [input]) => self.unnest(unnest, input, out),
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

    /// The number of `PARTITION BY` groups of `window`. All its functions have the same ones.
    fn partitions(&self, window: &Window, input: &Profile) -> Option<f64> {
        let Expr::WindowFunction(call) = window.window_expr.first()?.clone().unalias() else {
            return None;
        };
        let keys = call.params.partition_by.iter().collect_vec();
        self.groups(&keys, window.input.schema(), input).0
    }

    /// How many groups `keys` make of `input`, if that is known, and the bytes of a group's keys.
    pub(super) fn groups(
        &self,
        keys: &[&Expr],
        schema: &DFSchema,
        input: &Profile,
    ) -> (Option<f64>, f64) {
        let keys = keys
            .iter()
            .map(|key| self.as_key(self.column_of(key, schema, input)))
            .collect_vec();
        let combinations: Option<f64> = keys.iter().map(|key| key.distinct).product();
        let groups = combinations
            .zip(input.rows.estimate)
            .map(|(combinations, all)| expected_groups(keys.len(), combinations, all.rows));
        (groups, width(&keys))
    }

    /// Describes a filter above a grouping or a join, so that its selectivity can be learned. The
    /// names of its input columns tell it apart from similar filters.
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
        for column in aggregates {
            column.distinct = None;
            if !matches!(column.values, Values::Unsketched) {
                column.values = Values::Unknown;
            }
        }
        keys.iter_mut()
            .for_each(|key| *key = self.as_key(key.clone()));

        let ids = keys.iter().map(|key| key.id);
        out.rows.key = RowKey::combine("aggregate", ids.chain([input.rows.key_part()]));
        let combinations: Option<f64> = keys.iter().map(|key| key.distinct).product();
        out.rows.estimate = match (keys.len(), input.rows.estimate, combinations) {
            (0, ..) => Some(Estimate::point(1.0, Source::Observed)),
            (_, None, _) => None,
            (_, Some(rows), None) => Some(at_most(times(rows, guessed(1.0)), rows.high)),
            (count, Some(rows), Some(combinations)) => {
                let mut groups = derived(expected_groups(count, combinations, rows.rows));
                groups.source = groups.source.max(rows.source);
                if keys.iter().any(|key| key.is_computed) {
                    (groups.low, groups.source) = (groups.low.min(1.0), Source::Guess);
                }
                Some(at_most(groups, rows.high))
            }
        };
        if let Some((rows, groups)) = input.rows.estimate.zip(out.rows.estimate) {
            let distinct = keys
                .iter()
                .map(|key| key.distinct.unwrap_or(rows.rows).max(1.0));
            let distinct = distinct.collect_vec();
            for (key, own) in keys.iter_mut().zip(&distinct) {
                key.values = match key.values {
                    Values::Unsketched => Values::Unsketched,
                    _ if distinct.len() == 1 => Values::Unique(groups.rows),
                    _ => Values::Grouped {
                        column: Rc::new(key.clone()),
                        rows: rows.rows,
                        combinations: distinct.iter().product::<f64>().min(f64::MAX) / own,
                    },
                };
            }
        }
    }

    /// One list's items become rows, and the other columns are repeated beside them.
    fn unnest(&self, unnest: &Unnest, input: &Profile, out: &mut Profile) {
        let ([(list, how)], []) = (
            &unnest.list_type_columns[..],
            &unnest.struct_type_columns[..],
        ) else {
            return;
        };
        let Values::Sampled {
            rows,
            expr,
            is_unnested: false,
        } = &input.columns[*list].values
        else {
            return;
        };
        let items = ColumnProfile {
            id: (input.columns[*list].id).map(|id| fingerprint(&("unnest", id))),
            values: Values::Sampled {
                rows: Rc::clone(rows),
                expr: Rc::clone(expr),
                is_unnested: true,
            },
            is_computed: true,
            ..ColumnProfile::of_type(&DataType::Null)
        };
        if how.depth != 1 {
            return;
        }
        let Some(frequencies) = self.frequencies(&items) else {
            return;
        };
        out.rows.estimate =
            (input.rows.estimate).map(|rows| times(rows, derived(frequencies.per_row)));
        let parts = [
            input.rows.key_part(),
            items.id,
            Some(fingerprint(&unnest.options)),
        ];
        out.rows.key = RowKey::combine("unnest", parts);
        for (column, from) in out.columns.iter_mut().zip(&unnest.dependency_indices) {
            *column = if from == list {
                ColumnProfile {
                    width: column.width,
                    ..items.clone()
                }
            } else {
                input.columns[*from].clone()
            };
        }
    }
}

/// Estimates a limit. Which rows a limit keeps is not fixed, so its output has no row key.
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
