use std::sync::Arc;

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use warper_core::{Filter, Relation, fingerprint};

use super::Conditions;
use super::filter::{conjoin, plain_column, typed_filter};
use super::numbered::{numbered, replace_columns, resolve};
use crate::compat::skipped_rows;
use crate::tables::{Table, Tables};

/// One table under any filters, projections and aliases. Its expressions are numbered by the
/// table's schema.
pub(crate) struct BaseRelation {
    pub table: Arc<Table>,
    /// The table's rows, if the app or its provider tells.
    pub declared_rows: Option<f64>,
    pub filters: Vec<Filter>,
    /// The filters that may run only inside their query, and so not on a sample.
    pub private_filters: Vec<Expr>,
    /// The expression of each output column.
    pub columns: Vec<Expr>,
}

/// A scan under any filters, projections and aliases. Its expressions are numbered by the table's
/// schema.
pub(crate) struct ScanChain<'a> {
    pub scan: &'a TableScan,
    /// The expression of each output column.
    pub columns: Vec<Expr>,
    /// The filters that were pushed into the scan. They may read columns that it does not output.
    pub told: Vec<Expr>,
    /// The filters above the scan, which may repeat those in `told`.
    pub tested: Vec<Expr>,
}

impl<'a> ScanChain<'a> {
    pub fn of(plan: &'a LogicalPlan) -> Option<Self> {
        let mut above = Vec::new();
        let mut node = plan;
        let scan = loop {
            let input = match node {
                LogicalPlan::TableScan(scan) => break scan,
                LogicalPlan::Filter(filter) => &filter.input,
                LogicalPlan::Projection(projection) => &projection.input,
                LogicalPlan::SubqueryAlias(alias) => &alias.input,
                _ => return None,
            };
            above.push(node);
            node = input;
        };
        if scan.fetch.is_some() || skipped_rows(scan).is_some() {
            return None;
        }
        let schema = scan.source.schema();
        let told = scan.filters.iter().map(|filter| {
            replace_columns(filter, |c| Ok(numbered(schema.index_of(&c.name)?))).ok()
        });
        let mut chain = Self {
            scan,
            columns: match &scan.projection {
                Some(projection) => projection.iter().copied().map(numbered).collect(),
                None => (0..schema.fields().len()).map(numbered).collect(),
            },
            told: told.collect::<Option<_>>()?,
            tested: Vec::new(),
        };
        for node in above.into_iter().rev() {
            match node {
                LogicalPlan::Filter(filter) => {
                    for predicate in split_conjunction(&filter.predicate) {
                        chain
                            .tested
                            .push(resolve(predicate, filter.input.schema(), &chain.columns).ok()?);
                    }
                }
                LogicalPlan::Projection(projection) => {
                    let (exprs, schema) = (projection.expr.iter(), projection.input.schema());
                    let columns = exprs.map(|expr| resolve(expr, schema, &chain.columns).ok());
                    chain.columns = columns.collect::<Option<_>>()?;
                }
                _ => {}
            }
        }
        Some(chain)
    }
}

impl BaseRelation {
    pub fn new(plan: &LogicalPlan, tables: &Tables, conditions: &Conditions) -> Option<Self> {
        let ScanChain {
            scan,
            columns,
            told: mut predicates,
            tested,
        } = ScanChain::of(plan)?;
        let provider = source_as_provider(&scan.source).ok()?;
        let table = tables.track(&provider, &scan.table_name, conditions.session)?;
        let by_statistics = || Some(*provider.statistics()?.num_rows.get_value()? as f64);
        let mut relation = Self {
            declared_rows: table.described_rows().or_else(by_statistics),
            table,
            filters: Vec::new(),
            private_filters: Vec::new(),
            columns,
        };
        for predicate in tested {
            if !predicates.contains(&predicate) {
                predicates.push(predicate);
            }
        }
        (predicates.into_iter()).for_each(|predicate| relation.add_filter(predicate, conditions));
        (relation.filters).sort_by_cached_key(|f| (f.columns().first().copied(), fingerprint(f)));
        Some(relation)
    }

    fn add_filter(&mut self, predicate: Expr, conditions: &Conditions) {
        let fields = self.table.schema.fields();
        let opaque = || conditions.opaque(&predicate, |at| (at, Arc::clone(&fields[at])));
        match typed_filter(&predicate, fields).or_else(|| opaque().map(super::distance::filter)) {
            Some(filter) => conjoin(&mut self.filters, filter),
            None => self.private_filters.push(predicate),
        }
    }

    /// The table column behind an output column. `None` if the output column is computed.
    pub fn stored_column(&self, output: usize) -> Option<usize> {
        plain_column(&self.columns[output], self.table.schema.fields())
    }

    pub fn relation(&self) -> Relation {
        Relation {
            table: self.table.id.clone(),
            filters: self.filters.clone(),
        }
    }
}
