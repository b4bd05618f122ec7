//! The last physical rule adds the cache to Parquet scans. It runs on every statement, and on
//! fallback plans too.
//!
//! A table provider may give a plan that has been through the rules already. So the first physical
//! rule removes the cache again, and the other rules see only DataFusion's own scans.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use warper_cache::{ColumnCache, Request, RowTests, Statement, without_cache};

use super::handle::{Cache, listener};
use crate::operator::{Plan, Wrapper, passes_rows};
use crate::options::WarperOptions;
use crate::physical::key_filters::exchange::AwaitKeys;
use crate::physical::key_filters::expr::ScanTest;
use crate::tables::{BackgroundScans, Table};

const FIRST: &str = "warper_plain_scans";
const LAST: &str = "warper_cache";

/// Installs `cache` in the session, in place of any earlier cache. `tables` gives the tracked
/// tables.
pub(crate) fn install(
    session: &mut SessionStateBuilder,
    cache: Option<&Cache>,
    tables: impl Fn() -> Vec<Arc<Table>> + Send + Sync + 'static,
) {
    let cache = cache.map(|cache| cache.0.clone());
    let rules = (session.physical_optimizers().as_mut()).map(|all| &mut all.rules);
    if let Some(rules) = rules {
        rules.retain(|rule| ![FIRST, LAST].contains(&rule.name()));
        if let Some(cache) = cache.clone() {
            let tables = Box::new(tables);
            rules.insert(0, Arc::new(PlainScans));
            rules.push(Arc::new(CachedScans { cache, tables }));
        }
    }
    let background = BackgroundScans(Box::new(move |plan| {
        let scan = cache.as_ref().zip(plan.downcast_ref());
        let served = scan.and_then(|(cache, scan)| cache.serve(scan, Request::default()));
        served.map_or(plan, |scan| Arc::new(scan))
    }));
    (session.config().get_or_insert_default()).set_extension(Arc::new(background));
}

#[derive(Debug)]
struct PlainScans;

impl PhysicalOptimizerRule for PlainScans {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let plain = plan.transform_up(|node| {
            Ok(match node.downcast_ref().and_then(without_cache) {
                Some(scan) => Transformed::yes(Arc::new(scan) as Plan),
                None => Transformed::no(node),
            })
        });
        Ok(plain?.data)
    }

    fn name(&self) -> &str {
        FIRST
    }

    fn schema_check(&self) -> bool {
        true
    }
}

struct CachedScans {
    cache: ColumnCache,
    tables: Box<dyn Fn() -> Vec<Arc<Table>> + Send + Sync>,
}

impl fmt::Debug for CachedScans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachedScans").finish_non_exhaustive()
    }
}

impl PhysicalOptimizerRule for CachedScans {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !WarperOptions::uses_cache(config) {
            return Ok(plan);
        }
        let server = Server {
            cache: &self.cache,
            statement: self.cache.statement(),
            tables: (self.tables)(),
        };
        server.node(&plan, None)
    }

    fn name(&self) -> &str {
        LAST
    }

    fn schema_check(&self) -> bool {
        true
    }
}

struct Server<'a> {
    cache: &'a ColumnCache,
    statement: Statement,
    tables: Vec<Arc<Table>>,
}

impl Server<'_> {
    /// Adds the cache to the scans at or below `node`. `filter` is the filter above, if the rows of
    /// `node` reach it unchanged.
    #[recursive::recursive]
    fn node(&self, node: &Plan, filter: Option<&FilterExec>) -> Result<Plan> {
        if let Some(scan) = node.downcast_ref().and_then(|scan| self.scan(scan, filter)) {
            return Ok(Arc::new(scan));
        }
        let inputs = node.children();
        let keeps_rows = passes_rows(node.as_ref()) || AwaitKeys::of(node.as_ref()).is_some();
        let inherited = if keeps_rows && inputs.len() == 1 {
            filter
        } else {
            None
        };
        let filter = node.downcast_ref().or(inherited);
        let inputs = inputs.into_iter().map(|input| self.node(input, filter));
        replace_children_if_necessary(Arc::clone(node), inputs.collect::<Result<_>>()?)
    }

    fn scan(&self, scan: &DataSourceExec, filter: Option<&FilterExec>) -> Option<DataSourceExec> {
        let (files, source) = scan.downcast_to_file_source::<ParquetSource>()?;
        let first = files.file_groups.iter().find_map(|own| own.iter().next())?;
        let request = Request {
            statement: Some(self.statement),
            tests: row_tests(source, filter)?,
            listener: Some(listener(self.cache, &self.tables, first.path())),
        };
        self.cache.serve(scan, request)
    }
}

fn row_tests(source: &ParquetSource, filter: Option<&FilterExec>) -> Option<RowTests> {
    let mut tests = RowTests {
        is_harmless: Some(|test| test.is::<ScanTest>()),
        ..RowTests::default()
    };
    // The predicates that key filters give a Parquet reader only save work, so the cache may choose
    // which of them to evaluate.
    let exact = source.exact_filter();
    let exact = exact.iter().flat_map(split_conjunction);
    let ours: Option<Vec<&ScanTest>> = exact.map(|test| test.downcast_ref()).collect();
    if let Some(ours) = ours {
        tests.covers_reader = true;
        (tests.above).extend(ours.into_iter().filter_map(ScanTest::conjuncts).cloned());
    }
    if let Some(filter) = filter {
        (tests.above).push(
            source
                .projection()?
                .unproject_expr(filter.predicate())
                .ok()?,
        );
        tests.partitions = filter.input().output_partitioning().partition_count();
    }
    Some(tests)
}
