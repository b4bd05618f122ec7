use std::ops::Bound;

use warper_core::{Filter, Value};

use super::Knowledge;
use super::profile::ColumnProfile;
use crate::bind::BaseRelation;
use crate::tables::Storage;

/// The rows in a Parquet row group, at the smallest size that common writers use.
const ROW_GROUP: f64 = 122_880.0;

/// The chance that a dynamic filter skips a probe row without a match, for a reason that no sketch
/// shows. An example is a filter on a date that rises with the key. Arbitrary, and small enough to
/// settle only close calls.
const LUCK: f64 = 0.05;

impl Knowledge<'_> {
    pub(super) fn read_from_files(&self, relation: &BaseRelation) -> Option<(f64, f64)> {
        let table = &relation.table;
        if table.storage == Storage::Memory {
            return None;
        }
        let sketch = self.sketch(&table.id)?;
        let number = |bound: &Bound<Value>, open: f64| match bound {
            Bound::Included(value) | Bound::Excluded(value) => value.as_f64(),
            Bound::Unbounded => Some(open),
        };
        let skipped = relation.filters.iter().filter_map(|filter| {
            let (column, range) = match filter {
                Filter::Range { column, low, high } => {
                    (column, [number(low, f64::MIN)?, number(high, f64::MAX)?])
                }
                Filter::In { column, values } => (
                    column,
                    [values.first()?.as_f64()?, values.last()?.as_f64()?],
                ),
                _ => return None,
            };
            Some(sketch.share_outside(*column, range, ROW_GROUP))
        });
        Some((sketch.rows(), 1.0 - skipped.fold(0.0, f64::max)))
    }

    /// The rows of `probe`'s table that a dynamic filter may skip, if the build side has `rows`
    /// rows and the key `build`.
    pub(super) fn skippable(
        &self,
        build: &ColumnProfile,
        rows: f64,
        probe: &ColumnProfile,
        probes_one_table: bool,
    ) -> f64 {
        let skippable = || {
            let (table, column) = probe.origin.as_ref()?;
            let in_files = self.table(table)?.table.storage != Storage::Memory;
            let sketch = self
                .sketch(table)
                .filter(|s| in_files && s.rows() > 2.0 * ROW_GROUP)?;
            let keys = build.distinct.unwrap_or(rows).min(rows);
            // If the scan is below other joins, their dynamic filters have pruned it first.
            let luck = if probes_one_table { LUCK } else { 0.0 };
            let by_luck = luck * (1.0 - keys / sketch.distinct(*column)?.max(1.0));
            let by_range =
                (build.range).map_or(0.0, |range| sketch.share_outside(*column, range, ROW_GROUP));
            Some(sketch.rows() * by_range.max(by_luck))
        };
        skippable().unwrap_or(0.0)
    }
}
