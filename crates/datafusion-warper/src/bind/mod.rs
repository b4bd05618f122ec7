//! Finds the tables and the regions of joins in a logical plan, and states each region as the
//! [`Query`](warper_core::Query) that estimators are asked about.
//!
//! | File | Job |
//! | --- | --- |
//! | `numbered` | expressions whose columns are positions, not names |
//! | `filter` | a predicate as a range, a set or an opaque condition |
//! | `opaque` | evaluates any predicate on samples, with DataFusion's own functions |
//! | `distance` | tells distances from other opaque conditions |
//! | `alternatives` | an `OR` of equalities |
//! | `fallible` | which expressions can fail |
//! | `retry` | whether a statement can run twice, and which joins must stay if not |
//! | `relation` | a scan and the filters above it |
//! | `region` | a tree of inner, semi, anti, left and right joins, flattened |
//! | `shape` | a filter that no sketch can try, as a query for the feedback model |
//! | `attachment` | a semi, anti or left join, as a step that can move |
//! | `live_columns` | the columns that each of a region's joins must pass on |
//! | `query` | a region's tables as one query |

mod alternatives;
mod attachment;
mod distance;
mod fallible;
mod filter;
mod live_columns;
mod numbered;
mod opaque;
mod query;
mod region;
mod relation;
mod retry;
mod shape;

pub(crate) use alternatives::equalities_under_or;
pub(crate) use attachment::Attachment;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, WriteOp};
pub(crate) use distance::distance_in;
pub(crate) use fallible::may_fail;
pub(crate) use filter::plain_column;
use live_columns::LiveColumns;
pub(crate) use live_columns::leaves_of;
pub(crate) use numbered::{
    NumberedFields, column_numbers, number, numbered, renumber, replace_columns, resolve,
};
pub(crate) use opaque::{Conditions, ExprFilter, is_built_in};
pub(crate) use query::{BoundRegion, named_plainly};
pub(crate) use region::{Member, OriginalOrder, Region};
pub(crate) use relation::{BaseRelation, ScanChain};
pub(crate) use retry::{KeptJoins, can_fail, relies_on_retry, retry_of};
pub(crate) use shape::as_imaginary_query;

use self::region::Movability;
use crate::plan::{Retry, StatisticsNeeded};
use crate::snapshot::Snapshot;
use crate::tables::Tables;

/// Nodes deeper than this are left as they are, so that no stage can overflow the stack.
pub(crate) const MAX_DEPTH: usize = 128;

/// What binding reads.
#[derive(Clone, Copy)]
pub(crate) struct Catalog<'a> {
    pub tables: &'a Tables,
    pub snapshot: &'a Snapshot,
    pub conditions: &'a Conditions<'a>,
}

/// A query without its subqueries, each of which is bound by itself.
pub(crate) struct BoundPlan<'a> {
    pub root: Node<'a>,
    pub kept: KeptJoins,
}

pub(crate) struct Node<'a> {
    pub plan: &'a LogicalPlan,
    pub kind: Kind<'a>,
}

pub(crate) enum Kind<'a> {
    /// Joins that can change places, or one table.
    Region(Box<BoundRegion<'a>>),
    /// Any other node, with its inputs.
    Operator(Vec<Node<'a>>),
    /// A node that no stage looks into.
    Closed,
}

pub(crate) fn bind<'a>(
    plan: &'a LogicalPlan,
    retry: &Retry,
    catalog: Catalog,
    needs: &mut StatisticsNeeded,
) -> Result<BoundPlan<'a>> {
    let conditions = catalog.conditions;
    let kept = KeptJoins::new(plan, retry, conditions);
    let may_move = |expr: &Expr, fields: &[_]| {
        conditions.runs_alone(expr)
            && (*retry == Retry::Always || !may_fail(expr, &NumberedFields(fields), conditions))
    };
    let mut binder = Binder {
        catalog,
        movability: Movability {
            kept: &kept,
            may_move: &may_move,
        },
        needs,
        depth: 0,
    };
    let root = binder.node(plan)?;
    Ok(BoundPlan { root, kept })
}

struct Binder<'b> {
    catalog: Catalog<'b>,
    movability: Movability<'b>,
    needs: &'b mut StatisticsNeeded,
    depth: usize,
}

impl Binder<'_> {
    fn node<'a>(&mut self, plan: &'a LogicalPlan) -> Result<Node<'a>> {
        self.depth += 1;
        let kind = if self.depth > MAX_DEPTH || !runs_its_inputs_once(plan) {
            Kind::Closed
        } else if let Some(region) = self.region(plan)? {
            Kind::Region(Box::new(region))
        } else {
            let inputs = plan.inputs().into_iter().map(|input| self.node(input));
            Kind::Operator(inputs.collect::<Result<_>>()?)
        };
        self.depth -= 1;
        Ok(Node { plan, kind })
    }
}

fn runs_its_inputs_once(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Dml(dml) => matches!(dml.op, WriteOp::Insert(_)),
        LogicalPlan::RecursiveQuery(_) => false,
        _ => true,
    }
}
