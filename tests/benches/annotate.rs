//! Labels 1,000 three-clause predicates on scale-1 `lineitem` in memory, against DataFusion
//! running a `COUNT(*)` for each.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::MemTable;
use datafusion::common::ScalarValue;
use datafusion::prelude::{Expr, SessionContext, col, lit};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use warper_core::Filter;
use warper_scan::{MemorySource, PreparedTable, count_filters, value_at};
use warper_tpch::{Table, Tpch};

const PREDICATES: usize = 1000;
const COLUMNS: [&str; 5] = [
    "l_shipdate",
    "l_extendedprice",
    "l_quantity",
    "l_commitdate",
    "l_receiptdate",
];

/// A range between the values of two random rows.
fn clause(batches: &[RecordBatch], column: usize, rng: &mut StdRng) -> Result<(Filter, Expr)> {
    let mut ends = Vec::new();
    for batch in batches.sample(rng, 2).collect::<Vec<_>>() {
        let (array, row) = (batch.column(column), rng.random_range(0..batch.num_rows()));
        ends.extend(value_at(array, row).zip(ScalarValue::try_from_array(array, row).ok()));
    }
    ends.sort_by(|a, b| a.0.cmp(&b.0));
    let [(low, from), (high, to)] = ends.try_into().expect("lineitem has no NULL");
    let name = col(batches[0].schema().field(column).name());
    Ok((
        Filter::between(column, low, high),
        name.between(lit(from), lit(to)),
    ))
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64())
}

fn main() -> Result<()> {
    let (schema, batches) = (
        Table::LineItem.schema(),
        Tpch::new(1.0)?.batches(Table::LineItem)?,
    );
    let columns = COLUMNS.map(|name| schema.index_of(name).expect("a column of lineitem"));
    let mut rng = StdRng::seed_from_u64(1);
    let (mut filters, mut exprs) = (Vec::<Vec<_>>::new(), Vec::new());
    for _ in 0..PREDICATES {
        let chosen: Vec<_> = columns.sample(&mut rng, 3).collect();
        let clauses = chosen.into_iter().map(|&c| clause(&batches, c, &mut rng));
        let (clauses, conjuncts): (_, Vec<_>) = clauses.collect::<Result<_>>()?;
        filters.push(clauses);
        exprs.extend(conjuncts.into_iter().reduce(Expr::and));
    }
    let predicates: Vec<_> = filters.iter().map(Vec::as_slice).collect();

    let source = Arc::new(MemorySource::new(schema.clone(), batches.clone()));
    let (streamed, streaming_s) = timed(|| count_filters(source.as_ref(), &predicates));
    let (table, preparing_s) = timed(|| PreparedTable::new(source, &columns));
    let table = table?;
    let (prepared, prepared_s) = timed(|| table.count(&predicates));

    let context = SessionContext::new();
    let per_core = batches
        .len()
        .div_ceil(context.copied_config().target_partitions());
    let partitions = batches.chunks(per_core).map(<[_]>::to_vec).collect();
    let lineitem = context.read_table(Arc::new(MemTable::try_new(schema, partitions)?))?;
    let runtime = tokio::runtime::Runtime::new()?;
    let count = |expr| Ok(runtime.block_on(lineitem.clone().filter(expr)?.count())? as u64);
    let (stock, stock_s) = timed(|| exprs.into_iter().map(count).collect::<Result<Vec<_>>>());
    let stock = stock?;
    ensure!(
        streamed? == stock && prepared? == stock,
        "the counts differ"
    );

    println!("DataFusion COUNT(*)        {stock_s:8.3} s");
    for (name, seconds) in [
        ("count_filters", streaming_s),
        ("PreparedTable, all told", preparing_s + prepared_s),
        ("PreparedTable, prepared", prepared_s),
    ] {
        println!(
            "{name:26} {seconds:8.3} s {:6.0} times faster",
            stock_s / seconds
        );
    }
    Ok(())
}
