use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ExprSchema, Result};
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, Volatility};
use foldhash::{HashMap, HashSet};
use warper_exec::has_narrow_dictionary;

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

/// The name of the function, if `expr` calls a volatile function of the app's.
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
        Expr::HigherOrderFunction(call) => return expr.is_volatile_node().then(|| call.name()),
        _ => return None,
    };
    (signature.volatility == Volatility::Volatile).then_some(name)
}

/// Whether rows can reach the client while joins still run. That is so unless a sort or a grouping
/// lies between the root and the first node with several inputs.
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
        LogicalPlan::Join(_)
            if kept
                .culprit_below(node, conditions, &Above::default())
                .is_some() =>
        {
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
        .culprit_below(plan, conditions, &Above::default())
        .is_some();
    let searched = plan.apply(|node| {
        node.apply_subqueries(|subquery| {
            found = found || can_fail(subquery, conditions);
            Ok(TreeNodeRecursion::Continue)
        })
    });
    found || searched.is_err()
}

/// The joins that must stay as DataFusion plans them. A changed join could meet a row that fails,
/// and no retry would follow.
#[derive(Default)]
pub(crate) struct KeptJoins {
    /// For each join above an expression that can fail, the text of that expression.
    culprits: HashMap<NodeId, Arc<str>>,
    /// The nodes below those joins, if the statement cannot be retried at all. They keep their join
    /// order, because DataFusion chooses a kept join's build side from the statistics of its
    /// inputs.
    inputs: HashSet<NodeId>,
}

/// What the search needs to know about the nodes above the current one.
#[derive(Default)]
struct Above {
    depth: usize,
    /// Whether even a failure before the first row cannot be retried.
    is_final: bool,
    /// An expression in those nodes that can fail.
    culprit: Option<Arc<str>>,
    /// Whether a limit takes only the first of the node's rows.
    is_limited: bool,
}

impl KeptJoins {
    pub(super) fn new(plan: &LogicalPlan, retry: &Retry, conditions: &Conditions) -> Self {
        let mut kept = Self::default();
        if *retry != Retry::Always {
            let above = Above {
                is_final: !retry.is_possible(),
                ..Above::default()
            };
            kept.culprit_below(plan, conditions, &above);
        }
        if !retry.is_possible() && !kept.culprits.is_empty() {
            kept.keep_inputs(plan, false, 0);
        }
        kept
    }

    /// The expression that can fail, if `join` must keep its place, sides and algorithm because of
    /// one.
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
        if depth >= 2 * MAX_DEPTH {
            return;
        }
        for input in plan.inputs() {
            self.keep_inputs(input, is_input, depth + 1);
        }
    }

    /// Finds an expression at or below `plan` that can fail, and records the joins that must be
    /// kept.
    fn culprit_below(
        &mut self,
        plan: &LogicalPlan,
        conditions: &Conditions,
        above: &Above,
    ) -> Option<Arc<str>> {
        if above.depth > 2 * MAX_DEPTH {
            return Some("a part too deep to check".into());
        }
        let inputs = plan.inputs();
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
        let own = match plan {
            LogicalPlan::Join(join) => join.filter.as_ref().and_then(check),
            LogicalPlan::Extension(own) => Some(own.node.name().into()),
            _ => plan.expressions().iter().find_map(check),
        };
        let here = Above {
            depth: above.depth + 1,
            is_final: above.is_final,
            culprit: own.clone().or_else(|| above.culprit.clone()),
            is_limited: match plan {
                LogicalPlan::Limit(_) => true,
                LogicalPlan::Sort(_) | LogicalPlan::Aggregate(_) => false,
                _ => above.is_limited,
            },
        };
        let mut found = None;
        for input in &inputs {
            found = self.culprit_below(input, conditions, &here).or(found);
        }
        if let LogicalPlan::Join(join) = plan {
            let mut keys = join.on.iter().flat_map(|(left, right)| [left, right]);
            found = found.or_else(|| keys.find_map(check));
            let is_narrow = |input: &&LogicalPlan| has_narrow_dictionary(input.schema().as_arrow());
            if above.is_final && inputs.iter().any(is_narrow) {
                found.get_or_insert_with(|| "a dictionary with 8- or 16-bit keys".into());
            }
            // Without a limit, the join's filter and the nodes above it see the same rows in every
            // plan. So their failures matter only under a limit.
            let culprit = match here.is_limited {
                true => found.clone().or(here.culprit),
                false => found.clone(),
            };
            (self.culprits).extend(culprit.map(|culprit| (NodeId::of(plan), culprit)));
        }
        found.or(own)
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
