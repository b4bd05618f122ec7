//! The annotator counts what DataFusion's comparisons select, for every type that it supports.

use std::ops::Bound;
use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::prelude::{Expr, SessionContext, col, lit};
use proptest::prelude::*;
use proptest::sample::Index;
use warper_core::Filter;
use warper_scan::{MemorySource, PreparedTable, count_filters, mask, supports, value_at};

use crate::operators::seeded;

/// For each type, values that include its extremes. The first is NULL.
fn domains() -> Vec<ArrayRef> {
    use DataType::*;
    fn with_null<T>(values: impl IntoIterator<Item = T>) -> Vec<Option<T>> {
        std::iter::once(None)
            .chain(values.into_iter().map(Some))
            .collect()
    }
    let small = || {
        (-40..40)
            .step_by(2)
            .chain([-1, 1, 255, 256, 65_535, 65_536])
    };
    let edges = (0..63)
        .step_by(8)
        .flat_map(|bit| [-128_i64 << bit, (128_i64 << bit).wrapping_sub(1)]);
    let ints = Int64Array::from(with_null(small().chain(edges)));
    let ticks = Int32Array::from(with_null(small().map(|v| v as i32)));
    let long_ticks = cast(&ticks, &Int64).unwrap();
    let odd = [
        f64::NAN,
        -f64::NAN,
        f64::INFINITY,
        f64::NEG_INFINITY,
        0.0,
        -0.0,
        5e-324,
        f64::MAX,
    ];
    let floats = Float64Array::from(with_null(
        odd.into_iter().chain(small().map(|v| v as f64 / 3.0)),
    ));
    let words = [
        "",
        "a",
        "a\0",
        "B",
        "é",
        "a string longer than a view",
        "a string longer than that",
    ];
    let words = words
        .map(String::from)
        .into_iter()
        .chain(small().map(|v| v.to_string()));
    let words = StringArray::from(with_null(words));
    let widest = 10_i128.pow(38) - 1;
    let decimals =
        Decimal128Array::from(with_null(small().map(i128::from).chain([-widest, widest])));
    let dictionary = |values| Dictionary(Box::new(Int16), Box::new(values));
    let zone = Some("+02:00".into());

    let casts: [(&dyn Array, Vec<DataType>); 5] = [
        (
            &ints,
            vec![
                Int8,
                Int16,
                Int32,
                Int64,
                UInt8,
                UInt16,
                UInt32,
                UInt64,
                Boolean,
                dictionary(Int64),
            ],
        ),
        (
            &ticks,
            vec![
                Date32,
                Time32(TimeUnit::Second),
                Decimal32(9, 2),
                Decimal64(18, 2),
                Decimal128(15, 2),
            ],
        ),
        (
            &long_ticks,
            vec![
                Date64,
                Time64(TimeUnit::Nanosecond),
                Duration(TimeUnit::Second),
                Timestamp(TimeUnit::Microsecond, None),
                Timestamp(TimeUnit::Second, zone),
            ],
        ),
        (&floats, vec![Float16, Float32, Float64]),
        (&words, vec![Utf8, LargeUtf8, Utf8View, dictionary(Utf8)]),
    ];
    let cast_all = |(values, types): (&dyn Array, Vec<_>)| -> Vec<_> {
        types.iter().map(|to| cast(values, to).unwrap()).collect()
    };
    let mut domains: Vec<_> = casts.into_iter().flat_map(cast_all).collect();
    domains.push(Arc::new(decimals));
    domains.push(Arc::new(UInt64Array::from(with_null([
        0,
        1,
        1 << 63,
        u64::MAX,
    ]))));
    domains
}

#[derive(Clone, Debug)]
enum Clause {
    Range(Bound<Index>, Bound<Index>),
    In(Vec<Index>),
}

impl Clause {
    fn arbitrary() -> impl Strategy<Value = Self> {
        prop_oneof![
            3 => any::<(Bound<Index>, Bound<Index>)>().prop_map(|(low, high)| Self::Range(low, high)),
            1 => any::<Index>().prop_map(|v| Self::Range(Bound::Included(v), Bound::Included(v))),
            2 => prop::collection::vec(any::<Index>(), 1..80).prop_map(Self::In),
        ]
    }

    /// The clause as a filter, and as DataFusion's expression.
    fn on(&self, column: usize, domain: &ArrayRef) -> (Filter, Expr) {
        let valid: Vec<_> = (0..domain.len()).filter(|&i| domain.is_valid(i)).collect();
        let value = |i: &Index| value_at(domain, *i.get(&valid)).unwrap();
        let literal = |i: &Index| lit(ScalarValue::try_from_array(domain, *i.get(&valid)).unwrap());
        let name = || col(format!("c{column}"));
        match self {
            Self::Range(low, high) => {
                let compare = |bound: &Bound<Index>, closed: fn(_, _) -> _, open: fn(_, _) -> _| {
                    match bound {
                        Bound::Included(i) => closed(name(), literal(i)),
                        Bound::Excluded(i) => open(name(), literal(i)),
                        Bound::Unbounded => name().is_not_null(),
                    }
                };
                let expr =
                    compare(low, Expr::gt_eq, Expr::gt).and(compare(high, Expr::lt_eq, Expr::lt));
                let (low, high) = (low.as_ref().map(value), high.as_ref().map(value));
                (Filter::Range { column, low, high }, expr)
            }
            Self::In(members) => {
                let values = members.iter().map(value).collect();
                let expr = name().in_list(members.iter().map(literal).collect(), false);
                (Filter::In { column, values }, expr)
            }
        }
    }
}

/// Runs of rows from a few neighbouring values, so that blocks have all sorts of ranges.
fn column(domain: &ArrayRef, runs: &[(Index, usize, usize)], stride: usize) -> ArrayRef {
    let rows = runs.iter().flat_map(|&(start, width, rows)| {
        (0..rows).map(move |row| (start.index(domain.len()) + row * stride % width) % domain.len())
    });
    take(
        domain,
        &UInt32Array::from_iter_values(rows.map(|i| i as u32)),
        None,
    )
    .unwrap()
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn counts_equal_datafusions(
        runs in prop::collection::vec((any::<Index>(), 1..60_usize, 1..6000_usize), 1..6),
        predicates in prop::collection::vec(prop::collection::vec(Clause::arbitrary(), 1..3), 8),
        cut: Index,
    ) {
        let context = SessionContext::new();
        for domain in domains() {
            prop_assert!(supports(domain.data_type()));
            let columns = [("c0", column(&domain, &runs, 1), true), ("c1", column(&domain, &runs, 7), true)];
            let table = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
            let (rows, cut) = (table.num_rows(), cut.index(table.num_rows()));
            let slices = vec![table.slice(0, cut), table.slice(cut, rows - cut)];
            let source = Arc::new(MemorySource::new(table.schema(), slices));
            let prepared = PreparedTable::new(source.clone(), &[0, 1]).unwrap();

            let (mut all, mut expected) = (Vec::new(), Vec::new());
            for clauses in &predicates {
                let clauses = clauses.iter().enumerate().map(|(c, clause)| clause.on(c, &domain));
                let (filters, exprs): (Vec<_>, Vec<_>) = clauses.unzip();
                let expr = exprs.into_iter().reduce(Expr::and).unwrap();
                let expr = context.create_physical_expr(expr, &table.schema().try_into().unwrap()).unwrap();
                let passed = expr.evaluate(&table).unwrap().into_array(rows).unwrap();
                let count = passed.as_boolean().true_count();
                let masked = mask(&filters, &|c| table.column(c).clone(), rows).unwrap();
                prop_assert_eq!(masked.count_set_bits(), count, "{} {}", domain.data_type(), expr);
                all.push(filters);
                expected.push(count as u64);
            }
            let all: Vec<_> = all.iter().map(Vec::as_slice).collect();
            prop_assert_eq!(&count_filters(source.as_ref(), &all).unwrap(), &expected, "{}", domain.data_type());
            prop_assert_eq!(&prepared.count(&all).unwrap(), &expected, "{}", domain.data_type());
        }
    }
}
