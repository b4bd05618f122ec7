use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ExprSchema, Result};
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, Volatility};
use foldhash::{HashMap, HashSet};

use super::fallible::culprit;
use super::opaque::is_built_in;
use super::{Conditions, MAX_DEPTH};
use crate::compat::declared_cte;
use crate::plan::{NodeId, Retry};

/// Whether DataFusion's plan could take over from another plan of `statement`.
pub(crate) fn retry_of(
    statement: &LogicalPlan,
    is_one_shot: &dyn Fn(&TableScan) -> bool,
) -> Result<Retry> {
    let (mut obstacle, mut has_subquery) = (None, false);
    statement.apply_with_subqueries(|node| {
        obstacle = match node {
            LogicalPlan::TableScan(scan) if is_one_shot(scan) => Some(format!(
                "{} can be read only once, unless allow_retries says otherwise",
                scan.table_name
            )),
            LogicalPlan::Extension(own) => Some(format!("{} may have effects", own.node.name())),
            _ => None,
        };
        has_subquery |= matches!(node, LogicalPlan::Subquery(_));
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Some(name) = volatile_function(part) {
                    obstacle = Some(format!("{name} is volatile"));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        Ok(match obstacle {
            Some(_) => TreeNodeRecursion::Stop,
            None => TreeNodeRecursion::Continue,
        })
    })?;
    let writes = matches!(statement, LogicalPlan::Dml(_) | LogicalPlan::Copy(_));
    Ok(match obstacle {
        Some(obstacle) => Retry::Never(obstacle),
        // DataFusion runs the subqueries above the sink, and a retry must stay below it.
        None if writes && has_subquery => Retry::Never("it writes, and has a subquery".into()),
        None if sends_rows_early(statement) => Retry::BeforeFirstRow,
        None => Retry::Always,
    })
}

/// The name of the function, if `expr` calls a volatile one of the app's.
fn volatile_function(expr: &Expr) -> Option<&str> {
    let (name, signature) = match expr {
        Expr::ScalarFunction(call) if !is_built_in(&call.func) => {
            (call.name(), call.func.signature())
        }
        Expr::AggregateFunction(call) => (call.func.name(), call.func.signature()),
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => {
                (function.name(), function.signature())
            }
            WindowFunctionDefinition::WindowUDF(function) => {
                (function.name(), function.signature())
            }
        },
        _ => return None,
    };
    (signature.volatility == Volatility::Volatile).then_some(name)
}

/// Whether no sort or grouping lies between the root and the first node with several inputs.
fn sends_rows_early(mut plan: &LogicalPlan) -> bool {
    loop {
        plan = match (plan, &plan.inputs()[..]) {
            (LogicalPlan::Sort(_) | LogicalPlan::Aggregate(_), _) => return false,
            (_, [_, rest]) if declared_cte(plan).is_some() => rest,
            (_, [input]) => input,
            _ => return true,
        };
    }
}

/// Whether anything at or below a join can fail.
pub(crate) fn relies_on_retry(plan: &LogicalPlan, conditions: &Conditions) -> bool {
    let mut kept = KeptJoins::default();
    let found = plan.apply(|node| match node {
        LogicalPlan::Join(_) if kept.culprit_below(node, conditions, 0).is_some() => {
            Ok(TreeNodeRecursion::Stop)
        }
        LogicalPlan::Join(_) => Ok(TreeNodeRecursion::Jump),
        _ => Ok(TreeNodeRecursion::Continue),
    });
    !matches!(
        found,
        Ok(TreeNodeRecursion::Continue | TreeNodeRecursion::Jump)
    )
}

/// Whether anything in `plan` can fail. Its subqueries count too.
pub(crate) fn can_fail(plan: &LogicalPlan, conditions: &Conditions) -> bool {
    let mut found = KeptJoins::default()
        .culprit_below(plan, conditions, 0)
        .is_some();
    let searched = plan.apply(|node| {
        node.apply_subqueries(|subquery| {
            found = found || can_fail(subquery, conditions);
            Ok(TreeNodeRecursion::Continue)
        })
    });
    found || searched.is_err()
}

/// The joins that stay as they are written, because no retry would make up for a failure.
#[derive(Default)]
pub(crate) struct KeptJoins {
    /// The joins above something that can fail, and what that is.
    culprits: HashMap<NodeId, Arc<str>>,
    /// DataFusion chooses the sides of those joins by its statistics of their inputs. If a change
    /// of sides cannot be retried either, the joins in those inputs keep their order.
    inputs: HashSet<NodeId>,
}

impl KeptJoins {
    pub(super) fn new(plan: &LogicalPlan, retry: &Retry, conditions: &Conditions) -> Self {
        let mut kept = Self::default();
        if *retry != Retry::Always {
            kept.culprit_below(plan, conditions, 0);
        }
        if !retry.is_possible() && !kept.culprits.is_empty() {
            kept.keep_inputs(plan, false, 0);
        }
        kept
    }

    /// What can fail below `join`, if it must keep its place, sides and algorithm for that.
    pub fn culprit(&self, join: &LogicalPlan) -> Option<&str> {
        self.culprits.get(&NodeId::of(join)).map(Arc::as_ref)
    }

    pub fn keeps_order(&self, plan: &LogicalPlan) -> bool {
        self.inputs.contains(&NodeId::of(plan))
    }

    fn keep_inputs(&mut self, plan: &LogicalPlan, is_input: bool, depth: usize) {
        if is_input {
            self.inputs.insert(NodeId::of(plan));
        }
        let is_input = is_input || self.culprit(plan).is_some();
        for input in plan.inputs().into_iter().filter(|_| depth < 2 * MAX_DEPTH) {
            self.keep_inputs(input, is_input, depth + 1);
        }
    }

    /// Something at or below `plan` that can fail.
    fn culprit_below(
        &mut self,
        plan: &LogicalPlan,
        conditions: &Conditions,
        depth: usize,
    ) -> Option<Arc<str>> {
        if depth > 2 * MAX_DEPTH {
            return Some("a part too deep to check".into());
        }
        let inputs = plan.inputs();
        let mut found = None;
        for input in &inputs {
            found = self.culprit_below(input, conditions, depth + 1).or(found);
        }
        let table = match plan {
            LogicalPlan::TableScan(scan) if !scan.filters.is_empty() => {
                DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())
                    .ok()
            }
            _ => None,
        };
        let schemas = inputs.iter().map(|input| input.schema().as_ref());
        let schemas = AnyOf(schemas.chain(&table).collect());
        let check = |expr: &Expr| Some(culprit(expr, &schemas, conditions)?.to_string().into());
        match plan {
            // A join's filter meets the same pairs whichever side it builds on.
            LogicalPlan::Join(join) => {
                let mut keys = join.on.iter().flat_map(|(left, right)| [left, right]);
                found = found.or_else(|| keys.find_map(check));
                (self.culprits).extend(found.clone().map(|culprit| (NodeId::of(plan), culprit)));
                found.or_else(|| check(join.filter.as_ref()?))
            }
            LogicalPlan::Extension(own) => Some(own.node.name().into()),
            _ => found.or_else(|| plan.expressions().iter().find_map(check)),
        }
    }
}

/// Finds a column in any of some schemas.
#[derive(Debug)]
struct AnyOf<'a>(Vec<&'a DFSchema>);

impl ExprSchema for AnyOf<'_> {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef> {
        let schema = self.0.iter().find(|schema| schema.has_column(column));
        let schema =
            schema.ok_or_else(|| datafusion::common::plan_datafusion_err!("no column {column}"))?;
        schema.field_from_column(column)
    }
}
