use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use itertools::iproduct;
use warper_core::{ColumnRef, Filter, Query, Relation, Value};

use super::count_joins;
use crate::{BatchSource, MemorySource, Sources};

type Key = fn(i64) -> Option<i64>;

/// Unique or repeated, dense or not, and with NULLs.
const KEYS: [Key; 6] = [
    Some,
    |row| (row % 5 > 0).then_some(row + 3),
    |row| Some(row % 7),
    |row| Some(row * 1000 - 2000),
    |row| (row % 3 > 0).then_some(row % 2),
    |_| None,
];

/// Its columns are the row's number and two keys.
fn table(rows: i64, keys: [Key; 2]) -> Arc<dyn BatchSource> {
    let column = |key: Key| Arc::new(Int64Array::from_iter((0..rows).map(key))) as ArrayRef;
    let columns = [("row", Some as Key), ("a", keys[0]), ("b", keys[1])];
    let batch = RecordBatch::try_from_iter(columns.map(|(name, key)| (name, column(key))));
    Arc::new(MemorySource::from(batch.unwrap()))
}

#[test]
fn a_chain_is_counted_as_a_nested_loop_would_whichever_table_is_largest() {
    const FIRST_ROW: i64 = 2;
    let names = ["t0", "t1", "t2"];
    let passing = Filter::Range {
        column: 0,
        low: std::ops::Bound::Included(Value::Int(FIRST_ROW.into())),
        high: std::ops::Bound::Unbounded,
    };
    let relations = names.map(|name| Relation {
        table: name.into(),
        filters: vec![passing.clone()],
    });
    let mut query = Query {
        relations: relations.into(),
        ..Query::default()
    };
    let column = |relation, column| ColumnRef { relation, column };
    query.equate(column(0, 2), column(1, 1));
    query.equate(column(1, 2), column(2, 1));

    let sizes = [[1100, 64, 9], [9, 130, 64], [64, 9, 1100]];
    for (rows, a, b, c) in iproduct!(sizes, KEYS, KEYS, KEYS) {
        let tables = [[a, a], [b, c], [a, a]].into_iter().zip(rows).zip(names);
        let tables = tables.map(|((keys, rows), name)| (name.into(), table(rows, keys)));
        let partners = |rows, key: Option<i64>| {
            (FIRST_ROW..rows)
                .filter(|&row| key.is_some() && a(row) == key)
                .count()
        };
        let each = (FIRST_ROW..rows[1]).map(|r| partners(rows[0], b(r)) * partners(rows[2], c(r)));
        let counted = count_joins(&Sources::from_iter(tables), &[&query]);
        assert_eq!(counted, [Some(each.sum::<usize>() as f64)]);
    }
}

#[test]
fn joins_of_long_and_short_tables_are_counted_together() {
    const SIZES: [i64; 3] = [600_000, 300_001, 50];
    let names = ["t0", "t1", "t2"];
    let keys: [Key; 2] = [Some, |row| Some(row / 3)];
    let tables = names.into_iter().zip(SIZES);
    let tables = tables.map(|(name, rows)| (name.into(), table(rows, keys)));
    let cases = iproduct!([(0, 1), (1, 2), (2, 0)], [1, 2], [0, 37, 270_000]);
    let (mut queries, mut expected) = (Vec::new(), Vec::new());
    for ((left, right), key, first) in cases {
        let from_first = Filter::between(0, Value::Int(first.into()), Value::Int(1 << 40));
        let relations = [(left, vec![from_first]), (right, Vec::new())];
        let relations = relations.map(|(at, filters)| Relation {
            table: names[at].into(),
            filters,
        });
        let mut query = Query {
            relations: relations.into(),
            ..Query::default()
        };
        let column = |relation, column| ColumnRef { relation, column };
        query.equate(column(0, 2), column(1, key));
        let width = if key == 1 { 1 } else { 3 };
        let partners = |row: i64| (SIZES[right] - row / 3 * width).clamp(0, width);
        expected.push(Some((first..SIZES[left]).map(partners).sum::<i64>() as f64));
        queries.push(query);
    }
    // A literal of the wrong type loses only its own query's count.
    let text = Value::Text("a".into());
    queries.push(queries[0].clone());
    queries.last_mut().unwrap().relations[0].filters = vec![Filter::between(0, text.clone(), text)];
    expected.push(None);
    let queries = Vec::from_iter(&queries);
    assert_eq!(count_joins(&Sources::from_iter(tables), &queries), expected);
}
