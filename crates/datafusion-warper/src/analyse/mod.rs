//! Walks a logical plan once: estimates every node, and reorders every region of joins.
//!
//! | File | Job |
//! | --- | --- |
//! | `profile` | what is known of a node's rows and columns |
//! | `sources` | asks observed counts, models and sketches in turn |
//! | `nodes` | aggregates, limits, unions and other nodes |
//! | `outer` | outer, semi and anti joins |
//! | `inputs` | a region's leaves, and the query that its base tables form |
//! | `subsets` | the rows of any set of a region's leaves |
//! | `regions` | orders a region, and notes its joins |

mod inputs;
mod nodes;
mod outer;
mod profile;
mod regions;
mod sources;
mod subsets;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};
use warper_core::{Estimator, TableId, fingerprint};
use warper_scan::{KeyDomains, TableSketch};
use warper_vector::VectorColumn;

pub(crate) use self::profile::{Note, Profile, Subject};
pub(crate) use self::regions::Reordering;
pub(crate) use self::sources::named_plainly;
use crate::cost::CostModel;
use crate::describe::{BaseRelation, Conditions, Region};
use crate::snapshot::Snapshot;
use crate::tables::{TableUse, Tables};

/// Nodes deeper than this are left as they are, so that the walk cannot overflow the stack.
const MAX_DEPTH: usize = 128;

/// What an analysis reads, and what it may do.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub tables: &'a Tables,
    pub snapshot: &'a Snapshot,
    pub conditions: &'a Conditions<'a>,
    /// The app's own model, which answers before ours.
    pub estimator: Option<&'a dyn Estimator>,
    pub costs: CostModel,
    /// False to find only the tables and the keys of counts.
    pub estimate: bool,
    pub reorder: bool,
}

/// The outcome for a whole plan.
pub(crate) struct Analysis {
    pub root: Profile,
    pub found: Found,
}

/// What the walk came across.
#[derive(Default)]
pub(crate) struct Found {
    pub tables: Vec<TableUse>,
    pub keys: KeyDomains,
    pub vectors: BTreeSet<VectorColumn>,
    pub reorderings: Vec<Reordering>,
}

pub(crate) fn analyse(plan: &LogicalPlan, scope: Scope) -> Result<Analysis> {
    let mut analyser = Analyser {
        scope,
        found: Found::default(),
        subquery_tables: 0,
        depth: 0,
    };
    Ok(Analysis {
        root: analyser.query(plan)?,
        found: analyser.found,
    })
}

struct Analyser<'a> {
    scope: Scope<'a>,
    found: Found,
    /// Expressions name a subquery's tables only by name, so this goes into their keys too.
    subquery_tables: u64,
    depth: usize,
}

impl<'a> Analyser<'a> {
    /// A plan and the scalar subqueries in it, whose joins DataFusion plans after its own.
    fn query(&mut self, plan: &LogicalPlan) -> Result<Profile> {
        let mut subqueries: Vec<Subquery> = Vec::new();
        plan.apply(|node| {
            node.apply_subqueries(|subquery| {
                if let LogicalPlan::Subquery(subquery) = subquery
                    && !subqueries.contains(subquery)
                {
                    subqueries.push(subquery.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        let mut landmarks = Vec::new();
        let mut rewritten = HashMap::new();
        for (at, subquery) in subqueries.iter().enumerate() {
            let profile = self.query(&subquery.subquery)?;
            landmarks.extend(profile.landmarks);
            rewritten.extend(profile.rewritten.map(|plan| (at, Arc::new(plan))));
            let tables = self.found.tables.iter().map(|used| &used.table.id);
            self.subquery_tables = fingerprint(&tables.collect::<Vec<_>>());
        }

        let mut root = self.node(plan)?;
        root.landmarks.extend(landmarks);
        if !rewritten.is_empty() {
            let replace = |subquery| match subquery {
                LogicalPlan::Subquery(mut subquery) => {
                    let at = subqueries.iter().position(|known| *known == subquery);
                    let plan = at.and_then(|at| rewritten.get(&at));
                    subquery.subquery = Arc::clone(plan.unwrap_or(&subquery.subquery));
                    Ok(Transformed::yes(LogicalPlan::Subquery(subquery)))
                }
                other => Ok(Transformed::no(other)),
            };
            let plan = root.rewritten.take().unwrap_or_else(|| plan.clone());
            root.rewritten = Some(plan.transform_up(|node| node.map_subqueries(replace))?.data);
        }
        Ok(root)
    }

    fn node(&mut self, plan: &LogicalPlan) -> Result<Profile> {
        if self.depth >= MAX_DEPTH {
            return Ok(Profile::unknown(plan));
        }
        self.depth += 1;
        let profile = if Region::starts_at(plan) {
            self.region(plan)
        } else if let Some(relation) = self.base_relation(plan) {
            self.lone_relation(plan, relation)
        } else {
            self.other_node(plan)
        };
        self.depth -= 1;
        profile
    }

    fn base_relation(&mut self, plan: &LogicalPlan) -> Option<BaseRelation> {
        let relation = BaseRelation::new(plan, self.scope.tables, self.scope.conditions)?;
        let mut known = self.found.tables.iter();
        if !known.any(|used| Arc::ptr_eq(&used.table, &relation.table)) {
            self.found.tables.push(TableUse::new(&relation.table));
        }
        Some(relation)
    }

    /// A table's sketch, unless it may be that of an earlier table of the same name.
    fn sketch(&self, table: &TableId) -> Option<&'a TableSketch> {
        let snapshot = self.scope.snapshot;
        let used = self.found.tables.iter().find(|u| u.table.id == *table)?;
        snapshot
            .knows(used)
            .then(|| snapshot.sketches.table(table))?
    }

    /// The count of an earlier run, if none of the query's tables may have changed since.
    fn observed(&self, key: Option<u64>) -> Option<warper_core::Estimate> {
        let snapshot = self.scope.snapshot;
        let count = snapshot.observed.get(key?)?;
        let current = self
            .found
            .tables
            .iter()
            .all(|used| snapshot.is_current(used));
        current.then_some(count)
    }

    /// Identifies an expression, given the identities of its columns; `None` if it is volatile.
    fn expr_key(&self, expr: &Expr, columns: impl Iterator<Item = u64>) -> Option<u64> {
        let columns: Vec<_> = columns.collect();
        (!expr.is_volatile()).then(|| fingerprint(&(expr, columns, self.subquery_tables)))
    }
}
