//! The row groups of one file that survive pruning, in the order that the scan wants.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    BloomFilterStatistics, ParquetAccessPlan, RowGroupAccessPlanFilter,
};
use datafusion::datasource::physical_plan::{FileSource, ParquetFileMetrics};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::parquet_column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{DynamicFilterTracking, PhysicalExprRef};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;

use super::layout::in_file;
use super::open::OpenFile;

pub(super) struct Groups {
    left: VecDeque<usize>,
    /// The scan's predicate over the file's columns.
    predicate: Option<PhysicalExprRef>,
    /// Says if a dynamic filter has changed since `pruning` was made.
    tracking: Option<DynamicFilterTracking>,
    pruning: Option<Arc<PruningPredicate>>,
}

impl Groups {
    /// `predicate` is the scan's, with the file's partition values.
    pub fn new(file: &OpenFile, predicate: Option<PhysicalExprRef>) -> Result<Self> {
        let stored = file.footer.row_groups();
        let mut own = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(stored.len()));
        if let Some(range) = &file.listed.range {
            let options = &file.scan.parquet().table_parquet_options().global;
            own.prune_by_range(stored, range, options.row_group_range_assignment);
        }
        let adapted = |predicate| in_file(file.scan.parquet(), &file.layout.schema, predicate);
        let predicate = predicate.map(adapted).transpose()?;
        let mut groups = Self {
            left: own
                .row_group_indexes()
                .filter(|&at| file.rows(at) > 0)
                .collect(),
            tracking: predicate.as_ref().map(DynamicFilterTracking::classify),
            predicate,
            pruning: None,
        };
        groups.prune(file);
        groups.sort(file);
        Ok(groups)
    }

    pub fn next(&mut self, file: &OpenFile) -> Option<usize> {
        let watcher = self
            .tracking
            .as_mut()
            .and_then(DynamicFilterTracking::watcher);
        if watcher.is_some_and(|watcher| watcher.changed()) {
            self.prune(file);
        }
        self.left.pop_front()
    }

    /// Whether the Bloom filters of `group` show that none of its rows passes.
    pub async fn is_ruled_out(&self, file: &OpenFile, group: usize) -> Result<bool> {
        let options = &file.scan.parquet().table_parquet_options().global;
        if !options.bloom_filter_on_read {
            return Ok(false);
        }
        let Some(pruning) = &self.pruning else {
            return Ok(false);
        };
        let stored = file.footer.file_metadata().schema_descr();
        let mut filters = BloomFilterStatistics::new();
        for name in pruning.literal_columns() {
            if let Some((leaf, _)) = parquet_column(stored, &file.layout.schema, &name)
                && (file
                    .footer
                    .row_group(group)
                    .column(leaf)
                    .bloom_filter_offset())
                .is_some()
                && let mut reader = file.stream_builder()?
                && let Some(filter) = reader
                    .get_row_group_column_bloom_filter(group, leaf)
                    .await?
            {
                let column = stored.column(leaf);
                filters.insert(&name, filter, column.physical_type(), column.type_length());
            }
        }
        Ok(!filters.is_empty() && !pruning.prune(&filters)?[0])
    }

    fn prune(&mut self, file: &OpenFile) {
        if self.left.is_empty() {
            return;
        }
        let Some(predicate) = &self.predicate else {
            return;
        };
        let options = &file.scan.parquet().table_parquet_options().global;
        self.pruning = PruningPredicateBuilder::new()
            .with_file_schema(Arc::clone(&file.layout.schema))
            .with_max_in_list_size(options.max_in_list_size)
            .build(Arc::clone(predicate));
        if !options.pruning {
            return;
        }
        let Some(pruning) = &self.pruning else {
            return;
        };
        let mut plan = ParquetAccessPlan::new_none(file.footer.num_row_groups());
        self.left.iter().for_each(|&group| plan.scan(group));
        let mut kept = RowGroupAccessPlanFilter::new(plan);
        // DataFusion's reader counts the row groups that it is given, so only pruned ones count here.
        let uncounted = ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new());
        kept.prune_by_statistics_with_metadata(
            &file.layout.schema,
            &file.footer,
            pruning,
            &uncounted,
        );
        let (kept, before) = (kept.build(), self.left.len());
        self.left.retain(|&group| kept.should_scan(group));
        file.scan.groups.add_pruned(before - self.left.len());
    }

    /// Sorts the row groups, because a top-k prunes the most if its best rows come first.
    /// `ParquetSource` can only reorder files, so each row group is presented to it as a file, with
    /// the minimum values of the filtered columns as its statistics.
    fn sort(&mut self, file: &OpenFile) {
        let (source, order) = (file.scan.parquet(), file.scan.planned.order);
        if order.is_reversed {
            self.left.make_contiguous().reverse();
        }
        if !order.is_sorted {
            return;
        }
        let Some(predicate) = &self.predicate else {
            return;
        };
        let (table, columns) = (
            source.table_schema().table_schema(),
            collect_columns(predicate),
        );
        let stored = file.footer.file_metadata().schema_descr();
        let least = |name: &str, group: usize| {
            let bounds = StatisticsConverter::try_new(name, &file.layout.schema, stored).ok()?;
            let least = bounds.row_group_mins([file.footer.row_group(group)]).ok()?;
            ScalarValue::try_from_array(&least, 0).ok()
        };
        let as_files = self.left.iter().map(|&group| {
            let mut statistics = Statistics::new_unknown(table);
            for name in columns.iter().map(|column| column.name()) {
                if let (Ok(at), Some(least)) = (table.index_of(name), least(name, group)) {
                    statistics.column_statistics[at].min_value = Precision::Inexact(least);
                }
            }
            let mut as_file = PartitionedFile::new("", 0).with_extension(group);
            as_file.statistics = Some(Arc::new(statistics));
            as_file
        });
        let sorted = source.reorder_files(as_files.collect());
        self.left = sorted
            .iter()
            .filter_map(|own| own.extension().copied())
            .collect();
    }
}
