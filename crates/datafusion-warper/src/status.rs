//! The SQL table functions that show what Warper knows. Each shows only the tables that the
//! caller's catalog has, and no literals.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use datafusion::arrow::array::{
    ArrayRef, Float64Array, RecordBatch, StringArray, TimestampMillisecondArray, UInt64Array,
};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableFunction, TableFunctionArgs, TableFunctionImpl};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::{TableProvider, TableType};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use crate::compat::ScanColumns;
use crate::journal::{Event, Journal};
use crate::shapes::Figures;
use crate::snapshot::Snapshot;
use crate::tables::{Table, TableUse, plain_name};
use crate::warper::Warper;

type Columns = Vec<(&'static str, ArrayRef)>;
type View = fn(&Warper, &[Arc<Table>]) -> Columns;

const VIEWS: [(&str, View); 5] = [
    ("warper_tables", tables),
    ("warper_accuracy", accuracy),
    ("warper_statements", statements),
    ("warper_drifts", |warper, visible| {
        events(warper, visible, |journal| &journal.drifts)
    }),
    ("warper_plans", |warper, visible| {
        events(warper, visible, |journal| &journal.plans)
    }),
];

pub(crate) fn table_functions(warper: &Warper) -> [Arc<TableFunction>; 5] {
    VIEWS.map(|(name, view)| {
        let warper = warper.clone();
        Arc::new(TableFunction::new(
            name.into(),
            Arc::new(Status { warper, view }),
        ))
    })
}

#[derive(Clone, Debug)]
struct Status {
    warper: Warper,
    view: View,
}

impl Status {
    fn batch(&self, visible: &[Arc<Table>]) -> RecordBatch {
        let columns = (self.view)(&self.warper, visible).into_iter();
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
            .expect("a view's columns are of one length")
    }

    async fn is_visible(&self, table: &Arc<Table>, session: &dyn Session) -> bool {
        let defaults = &session.config_options().catalog;
        let (tables, runtime) = (self.warper.tables(), session.runtime_env());
        for reference in table.references().into_iter().unique() {
            let name = reference
                .clone()
                .resolve(&defaults.default_catalog, &defaults.default_schema);
            let catalog = session.catalog_list().catalog(&name.catalog);
            if let Some(schema) = catalog.and_then(|catalog| catalog.schema(&name.schema))
                && let Ok(Some(provider)) = schema.table(&name.table).await
                && match table.is_described() {
                    true => tables.track(&provider, &reference, session),
                    false => tables.find_in(&provider, runtime),
                }
                .is_some_and(|own| Arc::ptr_eq(&own, table))
            {
                return true;
            }
        }
        false
    }
}

impl TableFunctionImpl for Status {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        match args.exprs() {
            [] => Ok(Arc::new(self.clone())),
            _ => plan_err!("Warper's table functions take no arguments"),
        }
    }
}

#[async_trait]
impl TableProvider for Status {
    fn schema(&self) -> SchemaRef {
        self.batch(&[]).schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&ScanColumns>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut visible = Vec::new();
        for table in self.warper.tables().all() {
            if self.is_visible(&table, session).await {
                visible.push(table);
            }
        }
        let batch = self.batch(&visible);
        let schema = batch.schema();
        Ok(MemorySourceConfig::try_new_exec(
            &[vec![batch]],
            schema,
            projection.map(|columns| columns.to_vec()),
        )?)
    }
}

fn text(values: impl Iterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

/// The `visible` tables that the snapshot knows.
fn known<'t>(snapshot: &Snapshot, visible: &'t [Arc<Table>]) -> Vec<&'t Arc<Table>> {
    Vec::from_iter(
        visible
            .iter()
            .filter(|table| snapshot.knows(&TableUse::new(table))),
    )
}

fn tables(warper: &Warper, visible: &[Arc<Table>]) -> Columns {
    let snapshot = warper.snapshot();
    // The cache may serve a table before any snapshot knows of it.
    let is_cached = |table: &Table| table.cache_use.lock().misses > 0;
    let is_shown = |table: &&Arc<Table>| is_cached(table) || snapshot.knows(&TableUse::new(table));
    let visible = Vec::from_iter(visible.iter().filter(is_shown));
    let sketches = || {
        visible
            .iter()
            .map(|table| snapshot.sketches.table(&table.id))
    };
    let numbers = |number: fn(&warper_scan::TableSketch) -> usize| -> ArrayRef {
        Arc::new(UInt64Array::from_iter(
            sketches().map(|sketch| Some(number(sketch?) as u64)),
        ))
    };
    let keys = visible.iter().map(|table| {
        let keys = snapshot.sketches.domains().keys_of(&table.id);
        let name = |&at: &usize| table.schema.field(at).name().as_str();
        keys.map(|key| key.columns.iter().map(name).join(" + "))
            .join(", ")
    });
    let counts = |count: &dyn Fn(&Table) -> u64| -> ArrayRef {
        Arc::new(UInt64Array::from_iter_values(
            visible.iter().map(|table| count(table)),
        ))
    };
    let cached = |table: &Table| warper.cache().map_or(0, |cache| cache.bytes_of(table)) as u64;
    vec![
        ("name", text(visible.iter().map(|table| table.name()))),
        ("rows", numbers(|sketch| sketch.rows() as usize)),
        ("sampled_rows", numbers(|sketch| sketch.sampled_rows())),
        ("sketch_bytes", numbers(|sketch| sketch.bytes())),
        ("join_keys", text(keys)),
        ("cache_bytes", counts(&cached)),
        ("cache_hits", counts(&|table| table.cache_use.lock().hits)),
        (
            "cache_misses",
            counts(&|table| table.cache_use.lock().misses),
        ),
    ]
}

fn statements(warper: &Warper, visible: &[Arc<Table>]) -> Columns {
    let visible = visible
        .iter()
        .map(|table| TableUse::new(table).incarnation)
        .collect_vec();
    let shapes = warper.shapes().all().into_iter().filter(|shape| {
        !shape.tables.is_empty() && shape.tables.iter().all(|table| visible.contains(table))
    });
    let shapes = shapes.map(|shape| (shape.figures(), shape));
    let shapes = shapes.filter(|(figures, _)| figures.runs > 0);
    let shapes = shapes
        .sorted_by_key(|(figures, _)| Reverse(figures.total))
        .collect_vec();
    let counts = |count: fn(&Figures) -> u64| -> ArrayRef {
        Arc::new(UInt64Array::from_iter_values(
            shapes.iter().map(|(own, _)| count(own)),
        ))
    };
    let numbers = |number: fn(&Figures) -> Option<f64>| -> ArrayRef {
        Arc::new(Float64Array::from_iter(
            shapes.iter().map(|(own, _)| number(own)),
        ))
    };
    vec![
        (
            "statement",
            text(shapes.iter().map(|(_, shape)| &shape.text)),
        ),
        ("runs", counts(|own| own.runs)),
        ("total_s", numbers(|own| Some(own.total.as_secs_f64()))),
        (
            "planning_s",
            numbers(|own| Some(own.planning.as_secs_f64())),
        ),
        ("worst_q_error", numbers(|own| own.worst_q_error)),
        ("switches", counts(|own| own.switches)),
        ("fallbacks", counts(|own| own.fallbacks)),
        ("spills", counts(|own| own.spills)),
        ("stock_s", numbers(|own| Some(own.stock?.as_secs_f64()))),
    ]
}

fn accuracy(warper: &Warper, visible: &[Arc<Table>]) -> Columns {
    let snapshot = warper.snapshot();
    let visible = known(&snapshot, visible);
    let scored = visible
        .iter()
        .filter_map(|t| Some((t.name(), snapshot.journal.scores.get(&t.id)?)));
    let quantile = |share: f64| -> ArrayRef {
        Arc::new(Float64Array::from_iter(scored.clone().map(
            |(_, scores)| {
                let mut errors = scores
                    .iter()
                    .map(|score| score.q_error)
                    .sorted_by(f64::total_cmp);
                errors.nth((share * scores.len() as f64) as usize)
            },
        )))
    };
    let coverage = scored.clone().map(|(_, scores)| {
        scores.iter().filter(|score| score.in_range).count() as f64 / scores.len() as f64
    });
    let counts = scored.clone().map(|(_, scores)| scores.len() as u64);
    vec![
        (
            "name",
            text(
                scored
                    .clone()
                    .map(|(name, _)| name)
                    .collect_vec()
                    .into_iter(),
            ),
        ),
        ("estimates", Arc::new(UInt64Array::from_iter_values(counts))),
        ("q_error_p50", quantile(0.5)),
        ("q_error_p95", quantile(0.95)),
        (
            "range_coverage",
            Arc::new(Float64Array::from_iter_values(coverage)),
        ),
    ]
}

fn events(
    warper: &Warper,
    visible: &[Arc<Table>],
    events: fn(&Journal) -> &VecDeque<Arc<Event>>,
) -> Columns {
    let snapshot = warper.snapshot();
    let (events, visible) = (events(&snapshot.journal), known(&snapshot, visible));
    let is_visible = |id: &warper_core::TableId| visible.iter().any(|table| table.id == *id);
    let events = events
        .iter()
        .filter(|event| event.tables.iter().all(is_visible))
        .collect_vec();
    let since_epoch = events
        .iter()
        .map(|event| event.time.duration_since(UNIX_EPOCH).ok());
    let times = since_epoch.map(|time| Some(time?.as_millis() as i64));
    vec![
        (
            "time",
            Arc::new(TimestampMillisecondArray::from_iter(times).with_timezone_utc()),
        ),
        (
            "tables",
            text(
                events
                    .iter()
                    .map(|e| e.tables.iter().map(plain_name).join(", ")),
            ),
        ),
        ("kind", text(events.iter().map(|event| &event.kind))),
        ("detail", text(events.iter().map(|event| &event.detail))),
    ]
}
