use datafusion::common::Column;
use datafusion::logical_expr::Expr;
use warper_core::Filter;

use super::Knowledge;
use super::profile::typical_width;
use crate::bind::{BaseRelation, ExprFilter, number};
use crate::cost::{nanos_per_row, nanos_per_search};
use crate::plan::Filtering;

impl Knowledge<'_> {
    /// The cost of a table's own filters. Ranges and `IN` lists count as free.
    pub(super) fn filtering(&self, relation: &BaseRelation) -> Filtering {
        let table = &relation.table;
        let width = |at: usize| {
            let known = self.sketch(&table.id).and_then(|sketch| sketch.width(at));
            known.unwrap_or_else(|| typical_width(table.schema.field(at).data_type()))
        };
        let nanos = |expr: &Expr, stored: &dyn Fn(usize) -> usize| {
            let width = |column: &Column| number(column).map_or(0.0, |at| width(stored(at)));
            nanos_per_row(expr, &width)
        };
        let public = relation.filters.iter().filter_map(|filter| match filter {
            Filter::Range { .. } | Filter::In { .. } => None,
            Filter::Distance(search) => Some(nanos_per_search(search.metric, width(search.column))),
            Filter::Opaque(opaque) => Some(nanos(&ExprFilter::of(opaque)?.expr, &|at| {
                opaque.columns[at]
            })),
        });
        let private = (relation.private_filters.iter()).map(|expr| nanos(expr, &|at| at));
        Filtering {
            rows: self.table_size(relation).unwrap_or(0.0),
            nanos: public.chain(private).sum(),
        }
    }
}
