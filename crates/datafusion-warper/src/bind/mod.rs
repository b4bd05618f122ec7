//! Finds the tables and the regions of joins in a logical plan, and states each region as the
//! [`Query`](warper_core::Query) that estimators are asked about.
//!
//! The later stages use these terms:
//!
//! - A *region* is a tree of joins that may be reordered. Its inputs are its *leaves*.
//! - A *base relation* is a leaf that is one table under filters and projections.
//! - A *slot* is the position of a column in the list of all columns of a region's leaves.
//! - A *numbered* expression names each column by a position, such as its slot.
//! - A *class* is a set of join keys that are all equal, as in `a.x = b.x AND b.x = c.x`. Each key
//!   is a *member* of its class.
//! - An *attached* leaf is the side that a semi or anti join tests, or that an outer join *pads*
//!   with NULLs. Its *attachment* describes that join.
//! - A *pinned* join has a condition that may not move, so no other join may move across it.
//!
//! Read `numbered`, `relation`, `region` and `query` first.
//!
//! | File | Job |
//! | --- | --- |
//! | `numbered` | expressions whose columns are positions, not names |
//! | `relation` | a scan and the filters above it |
//! | `region` | a tree of inner, semi, anti, left and right joins, flattened |
//! | `query` | states a region's tables and conditions as one `Query` |
//! | `attachment` | a semi, anti or left join, as a step that can move |
//! | `live_columns` | the columns that each of a region's joins must pass on |
//! | `filter` | recognises a predicate as a range or a set of values |
//! | `opaque` | evaluates any other predicate on samples, with DataFusion's own functions |
//! | `distance` | recognises a predicate as a bound on a distance |
//! | `alternatives` | recognises an `OR` of equalities |
//! | `shape` | states a filter that cannot run on a sample as a query for the feedback model |
//! | `fallible` | says which expressions can fail |
//! | `retry` | says whether a statement can run twice, and which joins must not change if not |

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
