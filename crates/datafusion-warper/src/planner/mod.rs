//! Wraps the session's query planner, and calls the stages in order.
//!
//! | File | Job |
//! | --- | --- |
//! | `request` | one statement: what may be done with it, and what the rules are told |
//! | `cold` | tables that have no sketch: how long to wait, and what stands in |
//! | `stock` | DataFusion's own plan, made when it is needed |
//! | `explain` | finds the query in an `EXPLAIN`, and puts it back |
//! | `scans` | the first rule, which guards Parquet scans and grouping sets |
//! | `guards` | the rule that guards what DataFusion's rules have pushed down |
//! | `searches` | the rule for searches of one table, which need none of the stages |

mod cold;
mod explain;
mod guards;
mod request;
mod scans;
mod searches;
mod stock;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;

pub(crate) use self::guards::GuardRule;
use self::request::{Prepared, Request};
pub(crate) use self::scans::ScanRule;
pub(crate) use self::searches::SearchRule;
use crate::observe::{Gather, Observer};
use crate::operator::{Plan, Wrapper};
use crate::plan::{Retry, RowEstimate};
use crate::warper::Warper;

#[derive(Debug)]
pub(crate) struct WarperPlanner {
    pub warper: Warper,
    pub inner: Arc<dyn QueryPlanner + Send + Sync>,
}

#[async_trait]
impl QueryPlanner for WarperPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let Some(mut request) = Request::new(self, plan, session) else {
            return self.inner.create_physical_plan(plan, session).await;
        };
        while let Some(prepared) = request.prepare().await {
            let Prepared {
                plan: marked,
                statement,
                root,
            } = prepared;
            let planned = self
                .inner
                .create_physical_plan(marked.as_ref().unwrap_or(plan), session)
                .await;
            let planned = match planned {
                Err(_) if marked.is_some() && request.may_scan_again() => break,
                other => other?,
            };
            if statement.sends_rows_early.load(SeqCst) && request.relies_on_retry(marked.as_ref()) {
                request.retry = Retry::BeforeFirstRow;
                continue;
            }
            let root = match (plan, marked) {
                (LogicalPlan::Explain(_), Some(marked)) => {
                    return explain::without_markers(planned, marked);
                }
                (LogicalPlan::Explain(_), None) => return Ok(planned),
                (LogicalPlan::Analyze(_), _) => RowEstimate::default(),
                _ => root,
            };
            let planned = match &statement.split {
                Some(split) => split.take_back(planned)?,
                None => planned,
            };
            let run = statement.run.clone();
            let counted = Observer::new(false, run.clone()).root(planned, root, Vec::new())?;
            return match run.zip(request.cluster) {
                Some((run, cluster)) => Gather::new(run, cluster).around(counted),
                None => Ok(counted),
            };
        }
        let stock = request.stock_plan().await?;
        tracing::warn!("Warper could not plan a query, which DataFusion has planned alone");
        Ok(stock)
    }
}
