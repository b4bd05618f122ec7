use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err, resources_err};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;
use itertools::Itertools;
use warper_core::{Annotator, ColumnRef, Query};
use warper_exec::Stop;
use warper_scan::{ScanAnnotator, Sources};
use warper_vector::VectorAnnotator;

use crate::bind::{ExprFilter, renumber};
use crate::tables::Reader;

/// The time and the memory that DataFusion may spend on counting one batch of queries. Arbitrary.
const ENGINE_TIME: Duration = Duration::from_millis(500);
const ENGINE_BYTES: usize = 64 << 20;

/// Counts the rows of sub-plans. It uses Warper's own scans where it can, and has DataFusion run
/// cyclic joins and joins with other conditions.
pub(super) struct EngineAnnotator {
    sources: Sources,
    reader: Reader,
    /// The most bytes of table rows that are loaded for DataFusion. Its joins may use as much
    /// again.
    bytes: usize,
}

impl EngineAnnotator {
    pub fn new(sources: Sources, reader: Reader, working_bytes: usize) -> Self {
        Self {
            sources,
            reader,
            bytes: ENGINE_BYTES.min(working_bytes / 4),
        }
    }

    fn run(&self, query: &Query, stop: &Stop) -> Result<f64> {
        let plan = self.plan(query, stop)?;
        let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(self.bytes, 1.0);
        let session = SessionStateBuilder::new()
            .with_config(SessionConfig::new().with_target_partitions(1))
            .with_runtime_env(runtime.with_disk_manager_builder(no_disk).build_arc()?)
            .build();
        let count = async {
            let plan = stop.watch(session.create_physical_plan(&plan).await?)?;
            execute_stream(plan, session.task_ctx())?
                .try_fold(0.0, async |rows, batch| Ok(rows + batch.num_rows() as f64))
                .await
        };
        self.reader.runtime.block_on(count)
    }

    fn plan(&self, query: &Query, stop: &Stop) -> Result<LogicalPlan> {
        let mut conditions = Vec::new();
        let mut columns: BTreeSet<ColumnRef> = query.classes.iter().flatten().copied().collect();
        for class in &query.classes {
            conditions.extend(
                class
                    .iter()
                    .tuple_windows()
                    .map(|(a, b)| ident(name(a)).eq(ident(name(b)))),
            );
        }
        for residual in &query.residuals {
            let filter = residual
                .opaque()
                .and_then(|opaque| Some((opaque, ExprFilter::of(opaque)?)));
            let (opaque, filter) =
                filter.ok_or_else(|| internal_datafusion_err!("no evaluator"))?;
            columns.extend(&opaque.columns);
            conditions.push(renumber(&filter.expr, |at| {
                Ok(ident(name(&opaque.columns[at])))
            })?);
        }

        let mut plan = LogicalPlanBuilder::empty(true);
        let mut room = self.bytes;
        for relation in query.all() {
            let own: Vec<_> = columns
                .iter()
                .filter(|c| c.relation == relation)
                .copied()
                .collect();
            let table = Arc::new(self.passing_rows(query, relation, &own, &mut room, stop)?);
            let scan =
                LogicalPlanBuilder::scan(format!("r{relation}"), provider_as_source(table), None)?;
            plan = if relation == 0 {
                scan
            } else {
                plan.cross_join(scan.build()?)?
            };
        }
        let condition = conjunction(conditions).unwrap_or(lit(true));
        plan.filter(condition)?.project(Vec::<Expr>::new())?.build()
    }

    /// Some columns of the rows that pass a relation's filters.
    fn passing_rows(
        &self,
        query: &Query,
        relation: usize,
        columns: &[ColumnRef],
        room: &mut usize,
        stop: &Stop,
    ) -> Result<MemTable> {
        let external = |error| DataFusionError::External(Box::new(error));
        let relation = &query.relations[relation];
        let source = self.sources.get(&relation.table).map_err(external)?;
        let filtered = relation.filters.iter().flat_map(|filter| filter.columns());
        let read = columns
            .iter()
            .map(|c| c.column)
            .chain(filtered.copied())
            .unique()
            .collect_vec();
        let fields = columns.iter().map(|c| {
            Field::new(
                name(c),
                source.schema().field(c.column).data_type().clone(),
                true,
            )
        });
        let schema = Arc::new(Schema::new(fields.collect_vec()));

        let mut batches = Vec::new();
        for batch in source.scan(&read).map_err(external)? {
            stop.check()?;
            let batch = batch.map_err(external)?;
            let column =
                |at| Arc::clone(batch.column(read.iter().take_while(|&&c| c != at).count()));
            let mask = warper_scan::mask(&relation.filters, &column, batch.num_rows())
                .map_err(external)?;
            let kept =
                RecordBatch::try_new(Arc::clone(&schema), batch.columns()[..columns.len()].into())?;
            let kept = filter_record_batch(&kept, &mask.into())?;
            let Some(left) = room.checked_sub(kept.get_array_memory_size()) else {
                return resources_err!("out of memory");
            };
            *room = left;
            batches.push(kept);
        }
        MemTable::try_new(schema, vec![batches])
    }
}

impl Annotator for EngineAnnotator {
    fn count(&self, queries: &[Query]) -> Vec<Option<f64>> {
        let mut counts = count_by_scans(&self.sources, queries);
        let stop = self.reader.pace.stop.within(ENGINE_TIME);
        for (count, query) in counts.iter_mut().zip(queries) {
            if count.is_none() && query.relations.len() > 1 && !stop.is_due() {
                *count = self.run(query, &stop).ok();
            }
        }
        counts
    }
}

/// Counts `queries` by scanning their tables. Distance conditions use the vector kernels, and all
/// others the general scan.
pub(super) fn count_by_scans(sources: &Sources, queries: &[Query]) -> Vec<Option<f64>> {
    VectorAnnotator::new(sources.clone()).count_or(&ScanAnnotator::new(sources.clone()), queries)
}

fn name(column: &ColumnRef) -> String {
    format!("r{}c{}", column.relation, column.column)
}
