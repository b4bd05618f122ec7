//! Estimates joins on keys that have no bins in a sketch, such as computed keys, from the
//! frequencies of their values in a sample.

use std::sync::Arc;

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use warper_core::{Estimate, Source};
use warper_scan::{Frequencies, SampledKey};

use super::Knowledge;
use super::profile::{ColumnProfile, SampledRows, Values, derived, guessed};
use crate::bind::{column_numbers, number};

/// Distinct counts are off by up to 5%.
const UNIQUE_SHARE: f64 = 0.95;

/// The table column that `expr` maps one to one, as `x + 1` does. `expr` then has as many distinct
/// values as that column.
fn same_values_as(expr: &Expr) -> Option<usize> {
    use Operator::{Minus, Plus, StringConcat};
    match expr {
        Expr::Column(column) => number(column).ok(),
        Expr::Negative(number) => same_values_as(number),
        Expr::Cast(cast) if cast.field.data_type().is_string() => same_values_as(&cast.expr),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Plus | Minus | StringConcat,
            right,
        }) => match (left.as_literal(), right.as_literal()) {
            (None, Some(_)) => same_values_as(left),
            (Some(_), None) => same_values_as(right),
            _ => None,
        },
        _ => None,
    }
}

impl Knowledge<'_> {
    pub(super) fn frequencies(&self, column: &ColumnProfile) -> Option<Arc<Frequencies>> {
        match &column.values {
            Values::Unknown | Values::Unsketched => None,
            Values::Unique(rows) => Some(Arc::new(Frequencies::uniform(*rows))),
            Values::Sampled {
                rows,
                expr,
                is_unnested,
            } => self.sampled_frequencies(rows, expr, *is_unnested),
            Values::Union(parts) => {
                let parts = parts.iter();
                let parts = parts.map(|(rows, part)| Some((*rows, self.frequencies(part)?)));
                let distinct = if column.is_computed {
                    None
                } else {
                    column.distinct
                };
                let parts: Vec<_> = parts.collect::<Option<_>>()?;
                Some(Arc::new(Frequencies::of_union(&parts, distinct)))
            }
            Values::Grouped {
                column,
                rows,
                combinations,
            } => Some(Arc::new(
                self.frequencies(column)?.grouped(*rows, *combinations),
            )),
        }
    }

    fn sampled_frequencies(
        &self,
        rows: &SampledRows,
        expr: &Expr,
        is_unnested: bool,
    ) -> Option<Arc<Frequencies>> {
        if !self.wants_rows {
            return None;
        }
        let sketch = self.sketch(&rows.table)?;
        let fields = self.table(&rows.table)?.table.schema.fields();
        let stored = crate::bind::plain_column(expr, fields).or_else(|| same_values_as(expr));
        let read = column_numbers(expr).into_iter();
        let most_values = read.map(|at| sketch.distinct(at)).product::<Option<f64>>();
        sketch.frequencies(SampledKey {
            filters: &rows.filters,
            expression: &(self.conditions).opaque(expr, |at| (at, Arc::clone(&fields[at])))?,
            is_unnested,
            most_values: if is_unnested { None } else { most_values },
            has_most_values: stored.is_some() && !is_unnested,
        })
    }

    /// The profile of `column` for use as a key. If it is computed, the sample gives its distinct
    /// count.
    pub(super) fn as_key(&self, mut column: ColumnProfile) -> ColumnProfile {
        if column.is_computed
            && let Some(frequencies) = self.frequencies(&column)
        {
            let bound = column.distinct.unwrap_or(f64::INFINITY);
            (column.distinct, column.is_computed) = (Some(bound.min(frequencies.distinct)), false);
        }
        column
    }

    /// How many rows the column has, if no two of them have the same value.
    fn unique_rows(&self, column: &ColumnProfile) -> Option<f64> {
        match &column.values {
            Values::Unique(rows) => Some(*rows),
            Values::Sampled {
                rows,
                expr,
                is_unnested: false,
            } => {
                let sketch = self.sketch(&rows.table)?;
                let distinct = sketch.distinct(same_values_as(expr)?)?;
                (distinct >= UNIQUE_SHARE * sketch.rows()).then_some(distinct)
            }
            _ => None,
        }
    }

    /// The selectivity of joining each of `keys`, after the first, to the join of the keys before
    /// it. The keys are all equated. They come with their distinct counts, smallest first.
    pub(super) fn equal_shares(&self, keys: &[(f64, &ColumnProfile)]) -> Vec<Estimate> {
        let is_unique = |(_, key): &&(f64, &ColumnProfile)| self.unique_rows(key).is_some();
        let is_unsketched =
            |(_, key): &(_, &ColumnProfile)| matches!(key.values, Values::Unsketched);
        let is_guess = |key: &ColumnProfile| key.distinct.is_none() || key.is_computed;
        // Frequencies matter only if at least two keys have duplicates, and they need sketches.
        // Otherwise use the distinct counts.
        if keys.len() - keys.iter().filter(is_unique).count() < 2 || keys.iter().any(is_unsketched)
        {
            let each = keys.iter().skip(1).map(|(values, key)| {
                let share = values.max(1.0).recip();
                let unique_rows = keys.iter().filter_map(|(_, key)| self.unique_rows(key));
                match unique_rows.reduce(f64::min) {
                    _ if !is_guess(key) => derived(share),
                    Some(rows) => guessed(share).reaching(rows.max(1.0).recip()),
                    None => guessed(share),
                }
            });
            return each.collect();
        }

        let mut joined = self.frequencies(keys[0].1);
        let each = keys.iter().skip(1).map(|(values, key)| {
            match (joined.take(), self.frequencies(key)) {
                (Some(before), Some(own)) => {
                    let (share, pairs) = before.joined(&own);
                    joined = Some(Arc::new(pairs));
                    // A sample may miss the few values that two keys share.
                    let share = share.max(MIN_MATCHES / values.max(1.0));
                    derived(share).reaching(before.unseen_pairs(&own))
                }
                // At worst, all rows of a key with unknown frequencies have the other key's most
                // common value.
                (before, own) => {
                    joined = before.or(own);
                    let worst = joined.as_ref().map_or(1.0, |known| known.largest_share());
                    guessed(values.max(1.0).recip()).reaching(worst)
                }
            }
        });
        each.collect()
    }

    /// The fraction of pairs of rows whose keys are equal, where NULLs are equal too if
    /// `nulls_match`. Each key comes with its side's rows.
    pub(super) fn equal_share(
        &self,
        sides: [(f64, &ColumnProfile); 2],
        nulls_match: bool,
    ) -> Estimate {
        let mut keys = sides.map(|(rows, key)| (key.distinct.unwrap_or(rows).min(rows), key));
        keys.sort_by(|a, b| a.0.total_cmp(&b.0));
        let equal = self.equal_shares(&keys)[0];
        if !nulls_match {
            return equal;
        }
        let [left, right] = keys.map(|(_, key)| self.nulls(key));
        Estimate {
            rows: (equal.rows + left.rows * right.rows).min(1.0),
            low: equal.low + left.low * right.low,
            high: (equal.high + left.high * right.high).min(1.0),
            source: equal.source,
        }
    }

    /// The fraction of a column's rows that are NULL.
    pub(super) fn nulls(&self, column: &ColumnProfile) -> Estimate {
        let known = self.frequencies(column).map(|own| own.nulls);
        let mut nulls = derived(known.unwrap_or(0.0));
        if known.is_none() || column.is_padded {
            (nulls.high, nulls.source) = (1.0, Source::Guess);
        }
        nulls
    }
}

/// Two keys are assumed to match at least this fraction of the pairs that their distinct counts
/// suggest. Arbitrary.
const MIN_MATCHES: f64 = 0.01;

/// Raises `equal`, the product of the selectivities of several `keys`, to at least `1 / rows`. The
/// product assumes that the keys are independent. They seldom are, and a side has no more
/// combinations of keys than it has rows.
pub(super) fn at_least_one_in(equal: Estimate, rows: f64, keys: usize) -> Estimate {
    let least = rows.max(1.0).recip();
    if keys < 2 || equal.rows >= least {
        return equal;
    }
    let floor = match equal.source {
        Source::Guess => guessed(least),
        _ => derived(least),
    };
    floor.reaching(equal.high)
}
