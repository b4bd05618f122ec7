use datafusion::logical_expr::Expr;
use itertools::Itertools;
use warper_core::RelationSet;

use super::RegionEstimates;
use super::profile::{ColumnProfile, occurring};

/// What grouping a join by some keys gives.
pub(crate) struct Groups {
    pub count: f64,
    pub key_width: f64,
    /// The number of distinct values of each key.
    pub distinct: Vec<f64>,
}

impl RegionEstimates<'_> {
    /// The profile of a `column` of `leaf`, after filters and joins have left only `rows` rows.
    pub(super) fn thinned(&self, leaf: usize, column: ColumnProfile, rows: f64) -> ColumnProfile {
        match self
            .unfiltered_rows(leaf)
            .zip(self.rows(RelationSet::of(leaf)))
        {
            Some((stored, passing)) => column.thinned(stored, passing.rows.min(rows)),
            None => column,
        }
    }

    /// The groups of the join of `leaves`. Each key is a list of expressions that are equal there.
    pub fn groups(&self, leaves: RelationSet, keys: &[Vec<&Expr>]) -> Option<Groups> {
        let (region, rows) = (&self.bound.region, self.rows(leaves)?.rows.max(1.0));
        let lone = keys.iter().filter(|key| key.len() == 1);
        let keyed = lone.fold(RelationSet::EMPTY, |all, key| {
            all | region.leaves_read(key[0])
        });
        let (mut distinct, mut key_width, mut by_leaves) = (Vec::new(), 0.0, Vec::new());
        for equal in keys {
            let each = equal.iter().map(|expr| {
                let (read, column) = (region.leaves_read(expr), self.key_expr(expr));
                let column = match read.exactly_one().ok() {
                    Some(leaf) => self.thinned(leaf, column, rows),
                    None => column,
                };
                (
                    read,
                    column.distinct.unwrap_or(rows).clamp(1.0, rows),
                    column.width.max(4.0),
                )
            });
            let each = each.collect_vec();
            let values = each.iter().map(|key| key.1).fold(rows, f64::min);
            // Prefer a member from a table that already has a grouping key. Keys of one table are
            // often dependent, as an id determines a name, so their groups are capped at that
            // table's rows.
            let (read, _, width) = each
                .iter()
                .find(|key| keyed.overlaps(key.0))
                .or(each.first())?;
            distinct.push(values);
            key_width += width;
            by_leaves.push((*read, values));
        }
        let by_leaves = by_leaves.into_iter().into_grouping_map().product();
        let each = by_leaves.into_iter().map(|(read, combinations)| {
            let own = (read.len() == 1).then(|| self.rows(read)).flatten();
            combinations.min(own.map_or(rows, |own| own.rows.max(1.0)))
        });
        let each = each.sorted_by(f64::total_cmp).collect_vec();
        // A join need not repeat any row of a table. So there may be as many groups as the table
        // with the most groups has.
        let most = each.last().map_or(1.0, |most| most.min(rows));
        Some(Groups {
            count: occurring(each.iter().product(), rows).max(most),
            key_width,
            distinct,
        })
    }
}
