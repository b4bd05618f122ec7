use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileScanConfigBuilder, FileSource, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use foldhash::HashMap;
use itertools::Itertools;
use warper_exec::hashes_as_it_compares;

use super::expr::{Kind, ScanTest};
use super::offer::Arrival;
use super::route::column_of;
use crate::cost::{CostModel, decoding_weight};
use crate::operator::Plan;

/// A scan of Parquet files.
pub(super) struct ParquetScan<'a> {
    node: &'a DataSourceExec,
    files: &'a FileScanConfig,
    source: &'a ParquetSource,
}

impl<'a> ParquetScan<'a> {
    /// `node` as a Parquet scan that Warper may change. Gives `None` if the scan has a limit, or if
    /// the app has turned on `pushdown_filters` itself.
    pub fn of(node: &'a Plan, config: &ConfigOptions) -> Option<Self> {
        let node = node.downcast_ref::<DataSourceExec>()?;
        let (files, source) = node.downcast_to_file_source::<ParquetSource>()?;
        let filters_rows = config.execution.parquet.pushdown_filters
            || source.table_parquet_options().global.pushdown_filters;
        (!filters_rows && node.fetch().is_none()).then_some(Self {
            node,
            files,
            source,
        })
    }

    /// Makes the Parquet reader test rows first, and decode the other columns only for the rows
    /// that pass. Gives `None` if that does not pay on a scan of `rows` rows. The key filters that
    /// the reader tests are removed from `arrivals`.
    ///
    /// `filter` is the predicate just above the scan, with the fraction of rows that passes it.
    /// That filter has to stay in the plan, since the reader skips a predicate that it cannot
    /// evaluate on some file. `top_k` has the limit of each top-k, by the id of its dynamic filter.
    pub fn testing_rows(
        &self,
        arrivals: &mut Vec<Arrival>,
        filter: Option<(&PhysicalExprRef, f64)>,
        top_k: &HashMap<u64, usize>,
        costs: CostModel,
        rows: f64,
    ) -> Result<Option<Plan>> {
        let keys = arrivals.iter().filter_map(|arrival| {
            Some((
                arrival.test(self.stored(arrival.column)?).ok()?,
                arrival.offer.share,
            ))
        });
        let by_top_k = self.conjuncts().into_iter().filter_map(|test| {
            let wanted = *top_k.get(&test.expression_id()?)?;
            Some((test, costs.share_entering_top_k(rows, wanted as f64)))
        });
        let keys = keys.chain(by_top_k).collect_vec();
        let own = filter.and_then(|(filter, share)| Some((self.own_part(filter)?, share)));
        let both = keys.iter().cloned().chain(own).collect_vec();
        let gain = |tests: &[(PhysicalExprRef, f64)], pruning: &[PhysicalExprRef]| {
            let read = tests.iter().map(|(test, _)| test).chain(pruning);
            let share = tests.iter().map(|(_, share)| share).product();
            costs.late_decoding_gain(rows, self.weight_beside(read), share)
        };
        if gain(&both, &[]).max(gain(&keys, &[])) <= 0.0 {
            return Ok(None);
        }
        let mut pruning = self.conjuncts();
        pruning.retain(|conjunct| self.may_prune(conjunct));
        let [by_keys, by_both] = [&keys, &both].map(|tests| gain(tests, &pruning));
        if by_keys.max(by_both) <= 0.0 {
            return Ok(None);
        }
        arrivals.retain(|arrival| self.stored(arrival.column).is_none());

        // The reader decodes every column that any predicate reads, so one combined predicate costs
        // the least. The pruning predicates are split by their columns, because pages are pruned
        // only by conjuncts that read one column.
        let tests = if by_both > by_keys { both } else { keys };
        let tests = Kind::Together.around(conjunction(tests.into_iter().map(|(test, _)| test)));
        let runs = pruning.into_iter().chunk_by(collect_columns);
        let pruning = runs
            .into_iter()
            .map(|(_, run)| Kind::PruneOnly.around(conjunction(run)));
        let source = self
            .source
            .with_predicate(conjunction([tests].into_iter().chain(pruning)));
        let source = source
            .with_pushdown_filters(true)
            .with_reorder_filters(false);
        Ok(Some(self.with_source(source)))
    }

    /// Makes the scan skip files, row groups and pages by `bounds`, and by the values of its scalar
    /// subqueries. The bounds that the scan cannot use are removed from `bounds`.
    pub fn pruning_by(&self, bounds: &mut Vec<Arrival>) -> Option<Plan> {
        let (mut tests, schema) = (Vec::new(), self.source.table_schema().table_schema());
        bounds.retain(|arrival| {
            let output =
                (self.source.projection()).and_then(|all| all.as_ref().get(arrival.column));
            let test = output.and_then(|own| arrival.test(Arc::clone(&own.expr)).ok());
            let test = test.filter(|test| keeps_stored_order(test.children()[0], schema));
            test.map(|test| tests.push(test)).is_some()
        });
        let own = self.conjuncts();
        let by_subqueries = own.iter().filter(|test| {
            let operands = test.children();
            test.is::<BinaryExpr>()
                && operands.iter().any(|own| keeps_stored_order(own, schema))
                && operands
                    .iter()
                    .any(|own| has_subquery(own) && collect_columns(own).is_empty())
        });
        tests.extend(by_subqueries.map(|test| Kind::PruneOnly.around(Arc::clone(test))));
        (!tests.is_empty()).then(|| {
            self.with_source(
                self.source
                    .with_predicate(conjunction([own, tests].concat())),
            )
        })
    }

    fn with_source(&self, source: ParquetSource) -> Plan {
        let files = FileScanConfigBuilder::from(self.files.clone()).with_source(Arc::new(source));
        Arc::new(self.node.clone().with_data_source(Arc::new(files.build())))
    }

    /// The file column that an output column reads. `None` for a computed or a partition column.
    fn stored(&self, column: usize) -> Option<PhysicalExprRef> {
        let stored = &self.source.projection()?.as_ref().get(column)?.expr;
        (column_of(stored)? < self.files.file_schema().fields().len()).then(|| Arc::clone(stored))
    }

    /// `filter` over the table's schema, if all its conjuncts have been pushed into the scan.
    fn own_part(&self, filter: &PhysicalExprRef) -> Option<PhysicalExprRef> {
        let schema = self.source.table_schema().table_schema();
        let filter = reassign_expr_columns(Arc::clone(filter), schema).ok()?;
        let own = self.conjuncts();
        let is_told = split_conjunction(&filter)
            .into_iter()
            .all(|test| own.contains(test));
        is_told.then_some(filter)
    }

    fn conjuncts(&self) -> Vec<PhysicalExprRef> {
        let predicate = self.source.filter();
        let conjuncts = predicate.iter().flat_map(split_conjunction);
        conjuncts.cloned().collect()
    }

    fn may_prune(&self, conjunct: &PhysicalExprRef) -> bool {
        let schema = Arc::clone(self.source.table_schema().table_schema());
        let pruning = PruningPredicateBuilder::new().with_file_schema(schema);
        conjunct
            .exists(|part| Ok(part.expression_id().is_some() || part.is::<ScanTest>()))
            .unwrap_or(true)
            || !pruning
                .try_build(Arc::clone(conjunct))
                .is_ok_and(|pruning| pruning.always_true())
    }

    /// The total decoding weight of the output columns that none of `tests` reads.
    fn weight_beside<'t>(&self, tests: impl Iterator<Item = &'t PhysicalExprRef>) -> f64 {
        let (read, schema) = (
            tests.flat_map(collect_columns).collect_vec(),
            self.node.schema(),
        );
        let is_read = |at| {
            let stored = self.stored(at).as_ref().and_then(column_of);
            stored.is_none_or(|stored| read.iter().any(|column| column.index() == stored))
        };
        let others = schema
            .fields()
            .iter()
            .enumerate()
            .filter(|(at, _)| !is_read(*at));
        others
            .map(|(_, field)| decoding_weight(field.data_type()))
            .sum()
    }
}

fn has_subquery(test: &PhysicalExprRef) -> bool {
    matches!(
        test.exists(|part| Ok(part.is::<ScalarSubqueryExpr>())),
        Ok(true)
    )
}

/// Whether the least and the greatest value of `expr` follow from a column's statistics.
///
/// DataFusion assumes that of any cast or negation, though a cast to a Boolean has no such order
/// and a negation can wrap. The statistics of floats leave NaN out.
fn keeps_stored_order(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    let is_exact_number = |of: &DataType| of.is_integer() || of.is_decimal();
    let is_moment = |of: &DataType| matches!(of, DataType::Date32 | DataType::Timestamp(_, None));
    let Some(cast) = expr.downcast_ref::<CastExpr>() else {
        return column_of(expr)
            .is_some_and(|at| hashes_as_it_compares(schema.field(at).data_type()));
    };
    let to = cast.cast_type();
    keeps_stored_order(cast.expr(), schema)
        && cast.expr().data_type(schema).is_ok_and(|from| {
            is_exact_number(&from) && is_exact_number(to) || is_moment(&from) && is_moment(to)
        })
}
