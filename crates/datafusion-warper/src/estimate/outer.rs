use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join};
use warper_core::{Estimate, fingerprint};
use warper_scan::{JoinKey, KeyOverlap};

use super::Knowledge;
use super::profile::{
    ColumnProfile, Profile, Values, at_most, derived, guess_selectivity, guessed, plus,
    thinned_columns, times,
};
use super::values::at_least_one_in;
use crate::bind::equalities_under_or;
use crate::plan::RowKey;

/// An anti join is assumed to keep at least this fraction of its rows. A fraction near 0 is the
/// difference of two estimates, and cannot be trusted. Arbitrary.
const MIN_UNMATCHED: f64 = 0.02;

/// One side of a join: its key columns and its row count.
pub(super) struct Side {
    pub keys: Vec<ColumnProfile>,
    pub rows: f64,
    pub nulls_match: bool,
}

impl Side {
    pub fn distinct(&self) -> Option<f64> {
        let combinations: Option<f64> = self.keys.iter().map(|key| key.distinct).product();
        Some(combinations?.min(self.rows).max(1.0))
    }

    /// The stored key, if all the columns come from one table.
    fn stored_key(&self, order: &[usize]) -> Option<JoinKey> {
        let table = &self.keys.first()?.origin.as_ref()?.0;
        let columns = order.iter().map(|&at| {
            let origin = self.keys[at].origin.as_ref();
            Some(origin.filter(|(own, _)| own == table)?.1)
        });
        Some(JoinKey {
            table: table.clone(),
            columns: columns.collect::<Option<_>>()?,
        })
    }
}

/// The two keys, with their columns in the order in which sketches hold them.
fn stored_keys(left: &Side, right: &Side) -> Option<(JoinKey, JoinKey)> {
    let origins = |at: usize| [&left.keys[at].origin, &right.keys[at].origin];
    let mut order: Vec<_> = (0..left.keys.len()).collect();
    order.sort_by_key(|&at| origins(at).into_iter().min());
    left.stored_key(&order).zip(right.stored_key(&order))
}

impl<'a> Knowledge<'a> {
    /// Estimates a join that is in no region, such as a full, mark or null-aware join, or a join in
    /// which NULLs match.
    pub(super) fn fixed_join(&self, join: &Join, inputs: [&Profile; 2], out: &mut Profile) {
        let [left, right] = inputs;
        let keys = join.on.iter().map(|(l, r)| {
            let l = self.as_key(self.column_of(l, join.left.schema(), left));
            (
                l,
                self.as_key(self.column_of(r, join.right.schema(), right)),
            )
        });
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = keys.unzip();
        let filter = join.filter.as_ref().map(|filter| {
            let sides = [(&join.left, left), (&join.right, right)];
            let ids = sides.map(|(plan, side)| self.column_of(filter, plan.schema(), side).id);
            RowKey::combine("condition", ids).map(|key| key.0)
        });
        let null_safe = join.null_equality == NullEquality::NullEqualsNull;
        let kind = fingerprint(&(join.join_type, null_safe, join.null_aware));
        let ids = left_keys.iter().chain(&right_keys).map(|key| key.id);
        let parts = [Some(kind), left.rows.key_part(), right.rows.key_part()];
        out.rows.key = RowKey::combine("join", ids.chain(parts).chain(filter));

        let side = |keys, input: &Profile| Side {
            keys,
            nulls_match: null_safe,
            rows: input.rows.estimate.map_or(0.0, |estimate| estimate.rows),
        };
        let sides = [side(left_keys, left), side(right_keys, right)];
        self.want_bins(&sides[0], &sides[1]);
        if let (Some(left), Some(right)) = (left.rows.estimate, right.rows.estimate) {
            out.rows.estimate =
                Some(self.join_rows(join.join_type, join.filter.as_ref(), &sides, [left, right]));
        }

        out.skippable = [0, 1].map(|probed| {
            let (build, probe) = (&sides[1 - probed], &sides[probed]);
            let alone = inputs[probed]
                .rows
                .subplan
                .as_ref()
                .is_some_and(|s| s.relations.len() == 1);
            let keys = build.keys.iter().zip(&probe.keys);
            let each = keys.map(|(key, probe)| self.skippable(key, build.rows, probe, alone));
            each.fold(0.0, f64::max)
        });

        if inputs.iter().all(|input| input.rows.estimate.is_some()) {
            out.key_matches = [0, 1].map(|at| sides[at].key_match(&sides[1 - at], None));
        }

        use JoinType::*;
        let kept = match join.join_type {
            LeftSemi | LeftAnti | LeftMark => &inputs[..1],
            RightSemi | RightAnti | RightMark => &inputs[1..],
            Inner | Left | Right | Full => &inputs[..],
        };
        let columns = kept
            .iter()
            .flat_map(|input| thinned_columns(input, &out.rows));
        (out.columns.iter_mut().zip(columns)).for_each(|(column, known)| *column = known);
        let (on_left, on_right) = out.columns.split_at_mut(kept[0].columns.len());
        for (columns, padding) in [(on_left, Right), (on_right, Left)] {
            let is_padded = join.join_type == padding || join.join_type == Full;
            columns
                .iter_mut()
                .for_each(|column| column.is_padded |= is_padded);
        }
        // Two aliases of one table have the same column ids, but after the join their values
        // differ. So the right side gets new ids.
        if let [left, _] = kept {
            let ids: Vec<_> = left.columns.iter().filter_map(|column| column.id).collect();
            for column in &mut out.columns[left.columns.len()..] {
                column.id = column.id.map(|id| {
                    if ids.contains(&id) {
                        fingerprint(&id)
                    } else {
                        id
                    }
                });
            }
        }
    }

    pub(super) fn join_rows(
        &self,
        join_type: JoinType,
        filter: Option<&Expr>,
        sides: &[Side; 2],
        rows: [Estimate; 2],
    ) -> Estimate {
        let kept = |side: usize, matched: bool| {
            let share = self.kept_share(&sides[side], &sides[1 - side], filter, matched);
            at_most(times(rows[side], share), rows[side].high)
        };
        let pairs = || {
            let pairs = times(times(rows[0], rows[1]), self.equal_keys(sides));
            filter.map_or(pairs, |filter| {
                // Each equality of an `OR` is taken to give a row of the larger side one partner.
                let alternatives = if sides[0].keys.is_empty() {
                    equalities_under_or(filter)
                } else {
                    None
                };
                let smaller = sides[0].rows.min(sides[1].rows).max(1.0);
                let share = alternatives.map(|all| (all.len() as f64 / smaller).min(1.0));
                times(
                    pairs,
                    guessed(share.unwrap_or_else(|| residual_share(filter))),
                )
            })
        };
        match join_type {
            JoinType::Inner => pairs(),
            JoinType::Left => plus(pairs(), kept(0, false)),
            JoinType::Right => plus(pairs(), kept(1, false)),
            JoinType::Full => plus(pairs(), plus(kept(0, false), kept(1, false))),
            JoinType::LeftSemi => kept(0, true),
            JoinType::RightSemi => kept(1, true),
            JoinType::LeftAnti => kept(0, false),
            JoinType::RightAnti => kept(1, false),
            JoinType::LeftMark => rows[0],
            JoinType::RightMark => rows[1],
        }
    }

    /// The fraction of all pairs of the sides' rows whose keys are equal.
    fn equal_keys(&self, [left, right]: &[Side; 2]) -> Estimate {
        let mut all_keys = left.keys.iter().chain(&right.keys);
        // Bins describe the rows as the table stores them, and leave NULLs out.
        let are_stored = all_keys.all(|key| matches!(key.values, Values::Sampled { .. }));
        if let Some(overlap) = self.overlap(left, right)
            && are_stored
            && !left.nulls_match
        {
            return derived(overlap.selectivity());
        }
        // A side of unknown size has at least as many keys as the other.
        let rows = [left, right].map(|side| match side.rows {
            f64::INFINITY if side.distinct().is_none_or(f64::is_infinite) => right.rows,
            rows => rows,
        });
        let each = left.keys.iter().zip(&right.keys);
        let each =
            each.map(|(l, r)| self.equal_share([(rows[0], l), (rows[1], r)], left.nulls_match));
        each.reduce(times).map_or(derived(1.0), |equal| {
            at_least_one_in(equal, rows[0].max(rows[1]), left.keys.len())
        })
    }

    /// The fraction of `side`'s rows that have a match in `other`. If `matched` is false, the
    /// fraction that have none.
    pub(super) fn kept_share(
        &self,
        side: &Side,
        other: &Side,
        filter: Option<&Expr>,
        matched: bool,
    ) -> Estimate {
        let by_bins = self
            .overlap(side, other)
            .and_then(|overlap| Some(overlap.matched(self.share_of_table(other)?)));
        let by_distinct = || Some((other.distinct()? / side.distinct()?).min(1.0));
        let mut share = by_bins.or_else(by_distinct).map_or(guessed(0.5), derived);
        if let ([own], [others], true) = (&side.keys[..], &other.keys[..], side.nulls_match)
            && self.nulls(others).rows > 0.0
        {
            share = at_most(plus(share, derived(self.nulls(own).rows)), 1.0);
        }
        if let Some(filter) = filter {
            // A row is kept if any one of its matches passes the filter, so a larger fraction of
            // rows passes than of pairs.
            share = times(share, guessed(residual_share(filter).sqrt()));
        }
        if !matched {
            let unmatched = (1.0 - share.rows).max(MIN_UNMATCHED);
            share = Estimate::log_normal(unmatched, share.sigma(), share.source);
        }
        share
    }

    /// The fraction of its table's rows that a side would need in order to have as many distinct
    /// keys as it has.
    fn share_of_table(&self, side: &Side) -> Option<f64> {
        let (table, column) = side.keys.first()?.origin.as_ref()?;
        let sketch = self.sketch(table)?;
        if side.keys.len() > 1 {
            return Some(side.rows / sketch.rows().max(1.0));
        }
        let all_keys = sketch.distinct(*column)?.max(1.0);
        let missing = 1.0 - (side.distinct()? / all_keys).min(1.0);
        Some(1.0 - missing.powf(all_keys / sketch.rows().max(1.0)))
    }

    fn overlap(&self, left: &Side, right: &Side) -> Option<KeyOverlap<'a>> {
        let (left, right) = stored_keys(left, right)?;
        self.sketch(&left.table).and(self.sketch(&right.table))?;
        self.snapshot.sketches.overlap(&left, &right)
    }

    pub(super) fn want_bins(&self, left: &Side, right: &Side) {
        if let Some((left, right)) = stored_keys(left, right) {
            self.scratch.keys.borrow_mut().link(left, right);
        }
    }
}

fn residual_share(filter: &Expr) -> f64 {
    let conjuncts = split_conjunction(filter).into_iter();
    conjuncts.map(guess_selectivity).product()
}
