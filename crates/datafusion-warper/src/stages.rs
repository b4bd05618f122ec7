//! Takes a logical plan through the stages before DataFusion's physical planner: bind, estimate,
//! rewrite and annotate.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{LogicalPlan, Subquery};
use foldhash::HashMap;
use warper_core::{Estimator, TableId, fingerprint};

use crate::annotate::{Annotations, annotations, mark_inputs};
use crate::bind::{Catalog, bind};
use crate::cost::{CostModel, PlanSizes};
use crate::estimate::{Estimates, Knowledge, Scratch};
use crate::options::WarperOptions;
use crate::plan::{Change, Counts, Retry, RowEstimate, StatisticsNeeded};
use crate::rewrite::{REWRITES, RewriteContext};
use crate::simulation::Decision;
use crate::tables::Table;

/// What the stages read.
pub(crate) struct Stages<'a> {
    pub catalog: Catalog<'a>,
    pub estimator: Option<&'a dyn Estimator>,
    /// Models that take the place of `estimator` in one decision each.
    pub overrides: &'a [(Decision, Arc<dyn Estimator>)],
    pub costs: CostModel,
    pub task: Task<'a>,
}

/// What the caller wants from the stages.
#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    /// If false, nothing is estimated, and only the tables and the row keys are found.
    pub wants_rows: bool,
    /// The settings to rewrite the plan under, if it is to be rewritten.
    pub rewrite: Option<&'a WarperOptions>,
    pub retry: &'a Retry,
    /// The rows of some tables that have no sketch.
    pub table_rows: Option<&'a HashMap<TableId, f64>>,
    /// The row counts from earlier plans of the statement, if one of them was replaced as it ran.
    pub counts: Option<&'a Counts>,
    /// Says why a table has no sketch. Set only for `EXPLAIN`.
    pub explain: Option<&'a dyn Fn(&Table) -> &'static str>,
}

impl Task<'_> {
    pub const DESCRIBE: Self = Self {
        wants_rows: false,
        rewrite: None,
        retry: &Retry::Always,
        table_rows: None,
        counts: None,
        explain: None,
    };
    pub const ESTIMATE: Self = Self {
        wants_rows: true,
        ..Self::DESCRIBE
    };
}

/// The result of the stages.
#[derive(Default)]
pub(crate) struct Analysis {
    /// The plan, rewritten and marked. `None` if it is unchanged.
    pub plan: Option<LogicalPlan>,
    pub root: RowEstimate,
    /// The inputs and outputs of all joins and groupings.
    pub nodes: Vec<RowEstimate>,
    pub sizes: PlanSizes,
    pub rewritten: bool,
    pub changes: Vec<Change>,
    pub needs: StatisticsNeeded,
}

/// A subquery, and its new plan if it has one.
type PlannedSubquery = (Subquery, Option<Arc<LogicalPlan>>);

impl Stages<'_> {
    pub fn run(&self, plan: &LogicalPlan) -> Result<Analysis> {
        let (mut analysis, scratch) = (Analysis::default(), Scratch::default());
        (analysis.plan, analysis.root) =
            self.query(plan, self.task.retry, &scratch, &mut analysis)?;
        analysis.needs.keys.merge(&scratch.keys.borrow());
        Ok(analysis)
    }

    /// A query and the subqueries in its expressions, which are queries of their own.
    #[recursive::recursive]
    fn query(
        &self,
        plan: &LogicalPlan,
        retry: &Retry,
        scratch: &Scratch,
        analysis: &mut Analysis,
    ) -> Result<(Option<LogicalPlan>, RowEstimate)> {
        let mut planned = Vec::new();
        let subquery_tables = self.add_subqueries(plan, retry, scratch, analysis, &mut planned)?;
        let (mut new, root) = self.one_query(plan, retry, subquery_tables, scratch, analysis)?;
        if !planned.is_empty()
            && let Some(new) = &new
        {
            // A rewrite may have changed some of the subqueries.
            self.add_subqueries(new, retry, scratch, analysis, &mut planned)?;
        }
        if planned.iter().any(|(_, new)| new.is_some()) {
            new = Some(with_subqueries(
                new.unwrap_or_else(|| plan.clone()),
                &planned,
            )?);
        }
        Ok((new, root))
    }

    /// Plans the subqueries of `plan` that are not in `planned` yet, and gives a hash of their
    /// tables.
    fn add_subqueries(
        &self,
        plan: &LogicalPlan,
        retry: &Retry,
        scratch: &Scratch,
        analysis: &mut Analysis,
        planned: &mut Vec<PlannedSubquery>,
    ) -> Result<u64> {
        let mut subquery_tables = 0;
        // A subquery ends before the plan around it starts.
        let retry = if retry.is_possible() {
            &Retry::Always
        } else {
            retry
        };
        for subquery in subqueries(plan)? {
            if planned.iter().all(|(known, _)| *known != subquery) {
                let (new, _) = self.query(&subquery.subquery, retry, scratch, analysis)?;
                planned.push((subquery, new.map(Arc::new)));
                let tables = analysis.needs.tables.iter().map(|used| &used.table.id);
                subquery_tables = fingerprint(&Vec::from_iter(tables));
            }
        }
        Ok(subquery_tables)
    }

    fn one_query(
        &self,
        original: &LogicalPlan,
        retry: &Retry,
        subquery_tables: u64,
        scratch: &Scratch,
        analysis: &mut Analysis,
    ) -> Result<(Option<LogicalPlan>, RowEstimate)> {
        let (task, no_rows) = (self.task, HashMap::default());
        let (mut rewrites, mut rewritten) = (REWRITES.iter(), None);
        loop {
            let plan = rewritten.as_ref().unwrap_or(original);
            let bound = bind(plan, retry, self.catalog, &mut analysis.needs)?;
            let knowledge = Knowledge {
                snapshot: self.catalog.snapshot,
                conditions: self.catalog.conditions,
                tables: &analysis.needs.tables,
                table_rows: task.table_rows.unwrap_or(&no_rows),
                estimator: self.estimator_for(Decision::JoinOrder),
                counts: task.counts,
                subquery_tables,
                wants_rows: task.wants_rows,
                explain: task.explain,
                scratch,
            };
            let estimates = Estimates::new(&bound, knowledge);
            let better = task.rewrite.and_then(|options| {
                let mut context = RewriteContext {
                    options,
                    costs: self.costs,
                    retry,
                    conditions: self.catalog.conditions,
                    tables: self.catalog.tables,
                    changes: &mut analysis.changes,
                };
                rewrites.find_map(|rewrite| rewrite(&estimates, &mut context).transpose())
            });
            if let Some(better) = better.transpose()? {
                drop(estimates);
                drop(bound);
                (rewritten, analysis.rewritten) = (Some(better), true);
                continue;
            }
            let mut nodes = annotations(&estimates, retry, task.explain.is_some());
            self.add_overrides(&mut nodes, &estimates, knowledge, retry);
            (analysis.nodes).extend(nodes.iter().flat_map(|(_, node)| node.estimates().cloned()));
            nodes.iter().for_each(|(_, node)| analysis.sizes.add(node));
            let root = estimates.rows(&bound.root);
            analysis.sizes.scanned_rows += root.scans.rows;
            return Ok((
                mark_inputs(plan, nodes)?.or_else(|| rewritten.clone()),
                root,
            ));
        }
    }

    fn estimator_for(&self, decision: Decision) -> Option<&dyn Estimator> {
        let own = self.overrides.iter().find(|(to, _)| *to == decision);
        own.map(|(_, estimator)| estimator.as_ref())
            .or(self.estimator)
    }

    /// If the app gave some decisions their own models, estimates the plan again for each.
    fn add_overrides(
        &self,
        nodes: &mut Annotations,
        estimates: &Estimates,
        knowledge: Knowledge,
        retry: &Retry,
    ) {
        if self.overrides.is_empty() {
            return;
        }
        for decision in [Decision::BuildSide, Decision::JoinType, Decision::Spill] {
            let knowledge = Knowledge {
                estimator: self.estimator_for(decision),
                scratch: &Scratch::default(),
                ..knowledge
            };
            let others = annotations(&Estimates::new(estimates.bound, knowledge), retry, false);
            let others = others.iter().flat_map(|(_, node)| node.estimates());
            let own = nodes.iter_mut().flat_map(|(_, node)| node.estimates_mut());
            (own.zip(others))
                .for_each(|(own, other)| own.overrides.push((decision, other.estimate)));
        }
    }
}

fn subqueries(plan: &LogicalPlan) -> Result<Vec<Subquery>> {
    let mut found = Vec::new();
    plan.apply(|node| {
        node.apply_subqueries(|subquery| {
            if let LogicalPlan::Subquery(subquery) = subquery
                && !found.contains(subquery)
            {
                found.push(subquery.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(found)
}

fn with_subqueries(plan: LogicalPlan, planned: &[PlannedSubquery]) -> Result<LogicalPlan> {
    let replace = |subquery| match subquery {
        LogicalPlan::Subquery(mut subquery)
            if let Some((_, Some(new))) = planned.iter().find(|(old, _)| *old == subquery) =>
        {
            subquery.subquery = Arc::clone(new);
            Ok(Transformed::yes(LogicalPlan::Subquery(subquery)))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up(|node| node.map_subqueries(replace))?.data)
}
