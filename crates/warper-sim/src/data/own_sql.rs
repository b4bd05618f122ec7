//! Reads a user's SQL files, and sets aside the statements that an arm could not use.

use std::iter::successors;
use std::path::Path;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SQLOptions;
use datafusion_warper::Warper;
use itertools::Itertools;
use warper_core::{Annotator, Query, TableId};
use warper_sql::script;

use crate::scenario::Arm;
use crate::workload::{Case, OwnStatement};
use crate::{Result, SimError};

pub struct SqlReader<'a> {
    /// A session that has the tables.
    pub state: SessionState,
    /// An arm whose model is trained on true counts, if one runs, and the annotator for those
    /// counts.
    pub trained: Option<(&'a Arm, &'a dyn Annotator)>,
    /// Each statement that was set aside, with the reason.
    pub left_out: Vec<String>,
}

impl SqlReader<'_> {
    /// The usable statements of a file or a folder. There is at least one.
    pub async fn read(&mut self, path: &Path) -> Result<Vec<OwnStatement>> {
        let (mut planned, earlier) = (Vec::new(), self.left_out.len());
        for file in script::files(path).map_err(SimError::at(path))? {
            let parsed = script::parse(&script::read(&file).map_err(SimError::at(&file))?);
            let parsed =
                parsed.map_err(|cause| SimError::Data(format!("{}: {cause}", file.display())))?;
            for (number, statement) in (1..).zip(parsed) {
                let name = file.file_name().unwrap_or_default().display();
                let place = format!("{name}, statement {number}");
                match plan(&self.state, &statement.to_string()).await {
                    Ok(statement) => planned.push((place, statement)),
                    Err(cause) => self.left_out.push(format!(
                        "{place}: DataFusion cannot plan it as a query: {}",
                        cause.strip_backtrace()
                    )),
                }
            }
        }
        self.keep_countable(&mut planned);
        if planned.is_empty() {
            let mut causes = self.left_out[earlier..]
                .iter()
                .map(|why| format!("\n{why}"));
            return Err(SimError::Data(format!(
                "{} has no statement that every arm can use{}",
                path.display(),
                causes.join("")
            )));
        }
        Ok(planned.into_iter().map(|(_, own)| own).collect())
    }

    fn keep_countable(&mut self, planned: &mut Vec<(String, OwnStatement)>) {
        let Some((arm, annotator)) = self.trained else {
            return;
        };
        let queries = planned.iter().filter_map(|(_, own)| own.case.query.clone());
        let mut counts = annotator.count(&queries.collect_vec()).into_iter();
        planned.retain(|(place, own)| {
            let is_counted = own.case.query.is_some() && counts.next().flatten().is_some();
            if !is_counted {
                self.left_out.push(format!(
                    "{place}: the arm `{}` learns only filters and acyclic inner equi-joins of tables, under any aggregates",
                    arm.name
                ));
            }
            is_counted
        });
    }
}

async fn plan(state: &SessionState, sql: &str) -> datafusion::error::Result<OwnStatement> {
    let plan = warper_sql::plan(state, sql).await?;
    let only_queries = SQLOptions::new()
        .with_allow_ddl(false)
        .with_allow_dml(false)
        .with_allow_statements(false);
    only_queries.verify_plan(&plan)?;
    let (planner, optimized) = (state.query_planner(), state.optimize(&plan)?);
    planner.create_physical_plan(&optimized, state).await?;

    let mut tables = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            tables.push(TableId::from(scan.table_name.table()));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    // A subquery reads tables that the join below it does not.
    let query = describe(state, &plan).filter(|query| query.relations.len() == tables.len());
    let sql = Some(sql.into());
    Ok(OwnStatement {
        case: Case { query, sql },
        tables,
    })
}

/// The highest join or filter of `plan` that a model can be asked about.
fn describe(state: &SessionState, plan: &LogicalPlan) -> Option<Query> {
    let warper = Warper::builder().learning(false).sketches(false).build();
    let mut downwards = successors(Some(plan), |node| {
        node.inputs().into_iter().exactly_one().ok()
    });
    // Each is optimised alone: under MIN or MAX, DataFusion would turn its joins into semi-joins.
    downwards.find_map(|node| warper.describe(state, &state.optimize(node).ok()?))
}
