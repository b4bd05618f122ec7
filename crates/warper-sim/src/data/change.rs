use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::kernels::cmp::lt_eq;
use datafusion::arrow::compute::{
    SortOptions, interleave_record_batch, is_null, or_kleene, sort_to_indices, take,
};
use datafusion::common::ScalarValue;
use rand::RngExt;
use rand::seq::IndexedRandom;
use warper_core::{Random, TableId};
use warper_scan::value_at;

use super::{Table, Tables};
use crate::Result;
use crate::scenario::{Change, ChangeKind, ScenarioFile, text_of};

/// DataFusion's default batch size.
const BATCH_ROWS: usize = 8192;

/// When a data set's rows arrive.
#[derive(Clone, Debug, Default)]
pub struct Calendar {
    /// Tables whose rows arrive in the order of a column. Rows where it is NULL are always there.
    pub dated: Vec<(TableId, usize)>,
    /// Foreign keys whose rows arrive with the row that they point to: the child, then the parent.
    pub following: Vec<[(TableId, usize); 2]>,
}

impl Calendar {
    /// The rows of `all` that have arrived by `until`, which the scenario gives at `key`.
    pub(crate) fn arrived(
        &self,
        all: &Tables,
        until: &serde_yaml::Value,
        source: &ScenarioFile,
        key: &str,
    ) -> Result<Tables> {
        let mut tables = all.clone();
        for (table, column) in &self.dated {
            let dates = all[table].column(*column)?;
            let last = ScalarValue::try_from_string(text_of(until), dates.data_type());
            let last = last.map_err(|cause| {
                source.mistake(key, format!("for {table}: {}", cause.strip_backtrace()))
            })?;
            let keep = or_kleene(&is_null(&dates)?, &lt_eq(&dates, &last.to_scalar()?)?)?;
            tables.insert(all[table].filtered(&keep)?);
        }
        for [(child, foreign), (parent, primary)] in &self.following {
            let present: HashSet<_> = tables[parent].values(*primary).collect();
            let keys = tables[child].column(*foreign)?;
            let has_parent = |row| value_at(&keys, row).is_none_or(|key| present.contains(&key));
            let keep: Vec<_> = (0..keys.len()).map(has_parent).collect();
            tables.insert(tables[child].filtered(&keep.into())?);
        }
        Ok(tables)
    }
}

/// Applies a change other than `arrive` to one of `tables`, and returns the changed table. `key` is
/// the change's place in the scenario.
pub fn apply(
    change: &Change,
    tables: &Tables,
    source: &ScenarioFile,
    key: &str,
    random: &mut Random,
) -> Result<Table> {
    let table = match (
        &change.table,
        tables.iter().max_by_key(|table| table.rows()),
    ) {
        (None, Some(largest)) => largest,
        (name, _) => tables.named(
            name.as_deref().unwrap_or(""),
            source,
            &format!("{key}.table"),
        )?,
    };
    let named = change.column.as_ref();
    let named = named.map(|name| table.column_named(name, source, &format!("{key}.column")));
    let column = named.transpose()?.unwrap_or(0);
    let options = SortOptions::default().with_nulls_first(true);
    let order = sort_to_indices(&table.column(column)?, Some(options), None)?;
    let order = order.values();
    let share = |share: f64| (share * order.len() as f64).round() as usize;
    let top = &order[order.len().saturating_sub(share(change.top).max(1))..];
    match change.kind {
        ChangeKind::SortAndTruncate | ChangeKind::Arrive => {
            let mut keep = vec![false; order.len()];
            let kept = &order[..order.len() - share(change.fraction)];
            kept.iter().for_each(|row| keep[*row as usize] = true);
            table.filtered(&keep.into())
        }
        ChangeKind::Delete => {
            let keep: Vec<_> = order
                .iter()
                .map(|_| !random.random_bool(change.fraction))
                .collect();
            table.filtered(&BooleanArray::from(keep))
        }
        ChangeKind::Append => {
            let copied = (0..share(change.fraction)).filter_map(|_| top.choose(random));
            let copied: Vec<_> = copied.map(|row| table.locate(*row as usize)).collect();
            let old: Vec<_> = table.batches().iter().collect();
            let new = copied
                .chunks(BATCH_ROWS)
                .map(|rows| interleave_record_batch(&old, rows));
            let batches = table.batches().iter().cloned().map(Ok).chain(new);
            Ok(table.with_batches(batches.collect::<Result<_, _>>()?))
        }
        ChangeKind::Update => {
            let values = table.column(column)?;
            let mut rows = 0u32..;
            let update = |batch: &RecordBatch| {
                let own = rows.by_ref().take(batch.num_rows());
                let donors = own.map(|row| {
                    if random.random_bool(change.fraction) {
                        top.choose(random).copied()
                    } else {
                        Some(row)
                    }
                });
                let mut columns = batch.columns().to_vec();
                columns[column] = take(&values, &donors.collect::<UInt32Array>(), None)?;
                RecordBatch::try_new(Arc::clone(table.schema()), columns)
            };
            Ok(table.with_batches(
                table
                    .batches()
                    .iter()
                    .map(update)
                    .collect::<Result<_, _>>()?,
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int32Array;
    use rand::SeedableRng;

    use super::*;

    fn table(name: &str, values: impl Iterator<Item = i32>) -> Table {
        let values = Arc::new(Int32Array::from_iter_values(values));
        let batch = RecordBatch::try_from_iter([("x", values as _)]).unwrap();
        let halves = vec![batch.slice(0, 30), batch.slice(30, batch.num_rows() - 30)];
        Table::new(name.into(), batch.schema(), halves)
    }

    /// How many rows there are after the change, and how many of them are at least 800.
    fn after(kind: &str) -> (usize, usize) {
        let tables = Tables::from_iter([table("t", (0..1000).rev())]);
        let change = serde_yaml::from_str(&format!("kind: {kind}")).unwrap();
        let table = apply(
            &change,
            &tables,
            &ScenarioFile::default(),
            "",
            &mut Random::seed_from_u64(0),
        )
        .unwrap();
        (
            table.rows(),
            table
                .values(0)
                .filter(|v| v.as_f64() >= Some(800.0))
                .count(),
        )
    }

    #[test]
    fn each_kind_moves_the_rows_that_it_says() {
        assert_eq!(after("sort-and-truncate"), (500, 0));
        assert_eq!(after("append"), (1500, 700));
        assert!(matches!(after("update"), (1000, 550..650)));
        assert!(matches!(after("delete"), (450..550, 70..130)));
    }

    #[test]
    fn children_arrive_with_their_parents() {
        let all = Tables::from_iter([
            table("parent", 0..100),
            table("child", (0..300).map(|i| i / 3)),
        ]);
        let calendar = Calendar {
            dated: vec![("parent".into(), 0)],
            following: vec![[("child".into(), 0), ("parent".into(), 0)]],
        };
        let arrived = calendar
            .arrived(&all, &39.into(), &ScenarioFile::default(), "")
            .unwrap();
        assert_eq!(
            arrived.iter().map(|t| t.rows()).collect::<Vec<_>>(),
            [120, 40]
        );
    }
}
