//! No row is lost to a second plan, or to an error that only one partition sees.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::MemTable;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use datafusion_warper::Query;
use futures::TryStreamExt;
use object_store::memory::InMemory;

use crate::faults::store::{Call, Interrupted};
use crate::shop::{Metered, believing, choices, shop, text};
use crate::workload::{run, with_warper};

/// Hands all its rows to the first scan that is planned, as a table in memory.
#[derive(Debug)]
struct Queue(SchemaRef, Mutex<Vec<RecordBatch>>);

#[async_trait]
impl TableProvider for Queue {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let drained = std::mem::take(&mut *self.1.lock().unwrap());
        let rows = MemTable::try_new(self.schema(), vec![drained])?;
        rows.scan(session, columns, &[], None).await
    }
}

/// Makes Warper build on `sales`.
fn few_sales(query: &Query) -> Option<f64> {
    Some(if query.relations[0].table.as_str() == "sales" {
        1.0
    } else {
        1e4
    })
}

/// Stock never divides by zero here, since its build side has no row.
const LUCKY: &str = "SELECT (SELECT count(*) FROM own) AS own, count(*) FROM items i \
    JOIN (SELECT * FROM sales WHERE shop / qty > 1) s ON s.item = i.id WHERE kind > 99";

#[tokio::test]
async fn a_provider_of_the_apps_is_not_scanned_twice() {
    let stock = shop().await;
    let rows = run(&stock, "SELECT * FROM shops").await;
    let queue = Queue(rows[0].schema(), Mutex::new(rows));
    stock.register_table("own", Arc::new(queue)).unwrap();
    let ctx = with_warper(&stock, &believing(few_sales));
    assert_eq!(text(&ctx, LUCKY).await, "50|0");
}

#[tokio::test]
async fn it_is_once_the_app_allows_retries() {
    let (stock, warper) = (shop().await, believing(few_sales));
    let own = Arc::new(Metered(
        stock.table_provider("shops").await.unwrap(),
        Arc::default(),
    ));
    stock.register_table("own", Arc::clone(&own) as _).unwrap();
    warper.allow_retries(&stock.table_provider("own").await.unwrap());
    assert_eq!(text(&with_warper(&stock, &warper), LUCKY).await, "50|0");
    assert_eq!(own.1.load(SeqCst), 2);
}

#[tokio::test]
async fn a_fault_of_the_store_is_not_held_against_the_plan() {
    let stock = shop().await;
    let is_down = Arc::new(AtomicBool::new(false));
    let down = Arc::clone(&is_down);
    let before = move |call| match call {
        Call::Read if down.load(SeqCst) => Err(object_store::Error::Generic {
            store: "flaky",
            source: "the store is down".into(),
        }),
        _ => Ok(()),
    };
    let flaky = Interrupted {
        name: "flaky",
        files: InMemory::new(),
        before,
    };
    stock.register_object_store(&"flaky://lake".parse().unwrap(), Arc::new(flaky));
    run(&stock, "COPY items TO 'flaky://lake/items.parquet'").await;
    run(
        &stock,
        "CREATE EXTERNAL TABLE stored STORED AS PARQUET LOCATION 'flaky://lake/items.parquet'",
    )
    .await;
    let ctx = with_warper(&stock, &believing(few_sales));
    let sql = "SELECT shop, count(*) FROM stored i JOIN sales s ON s.item = i.id WHERE kind < 9 AND qty < 9 GROUP BY shop";
    let ours = choices(&ctx, sql).await;
    assert_ne!(ours, choices(&stock, sql).await);

    // Once the file's footer is cached, only the scan meets the fault.
    let expected = text(&ctx, sql).await;
    let plan = warper_sql::sql(&ctx, sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    is_down.store(true, SeqCst);
    let partitions = execute_stream_partitioned(plan, ctx.task_ctx()).unwrap();
    assert_eq!(partitions.len(), 2);
    for partition in partitions {
        let error = partition.try_collect::<Vec<_>>().await.unwrap_err();
        assert!(error.to_string().contains("the store is down"), "{error}");
    }

    is_down.store(false, SeqCst);
    assert_eq!(choices(&ctx, sql).await, ours);
    assert_eq!(text(&ctx, sql).await, expected);
}

#[tokio::test]
async fn every_partition_gets_the_error_if_datafusion_cannot_plan_either() {
    let stock = shop().await;
    let once = Arc::new(FirstScanOnly(
        stock.table_provider("items").await.unwrap(),
        AtomicBool::new(false),
    ));
    stock.register_table("own", once).unwrap();
    let warper = believing(few_sales);
    warper.allow_retries(&stock.table_provider("own").await.unwrap());
    let ctx = with_warper(&stock, &warper);
    let sql = "SELECT shop, count(*) FROM own i JOIN sales s ON s.item = i.id WHERE shop / qty > 1 GROUP BY shop";
    let plan = warper_sql::sql(&ctx, sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    let partitions = execute_stream_partitioned(plan, ctx.task_ctx()).unwrap();
    assert_eq!(partitions.len(), 2);
    for partition in partitions {
        let error = partition.try_collect::<Vec<_>>().await.unwrap_err();
        assert!(error.to_string().contains("Divide by zero"), "{error}");
    }
}

/// Refuses to plan a second scan.
#[derive(Debug)]
struct FirstScanOnly(Arc<dyn TableProvider>, AtomicBool);

#[async_trait]
impl TableProvider for FirstScanOnly {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.1.swap(true, SeqCst) {
            return datafusion::common::plan_err!("the table has gone");
        }
        self.0.scan(session, columns, &[], None).await
    }
}
