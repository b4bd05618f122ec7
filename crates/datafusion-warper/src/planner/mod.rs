//! The `QueryPlanner` that wraps the session's own planner, and calls Warper's stages in order.
//!
//! A statement goes through `admit`, `decide` and `instruct`, so read those first. The last three
//! files are physical rules that run on every statement.
//!
//! | File | Job |
//! | --- | --- |
//! | `census` | counts the joins and other operators that Warper could run in another way |
//! | `admit` | gathers the settings, tables and limits of a statement into a `Request` |
//! | `decide` | decides whether planning pays, and if so estimates and rewrites the plan |
//! | `wait` | decides how long to wait for missing sketches, and finds table sizes to use instead |
//! | `instruct` | turns the decisions into a `Statement` for the physical rules |
//! | `again` | plans a running query again, to get DataFusion's plan or a better one |
//! | `explain` | unwraps and rewraps an `EXPLAIN`, and writes its notes about the whole plan |
//! | `scans` | the rule that adds guards before DataFusion's physical rules |
//! | `guards` | the rule that guards the filters and limits that DataFusion has pushed down |
//! | `searches` | the rule that runs vector searches of one table on the distance kernels |

mod admit;
mod again;
mod census;
mod decide;
mod explain;
mod guards;
mod instruct;
mod scans;
mod searches;
mod wait;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use tracing::Instrument;

use self::admit::Request;
use self::again::{marked_root, stock_statement};
use self::decide::Decisions;
pub(crate) use self::guards::GuardRule;
pub(crate) use self::scans::ScanRule;
pub(crate) use self::searches::SearchRule;
use crate::observe::{Gather, Observer};
use crate::operator::{Plan, Wrapper};
use crate::plan::{Retry, RowEstimate};
use crate::warper::Warper;

#[derive(Clone, Debug)]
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
        let started = Instant::now();
        let Some(mut request) = Request::admit(self, plan, session, None) else {
            return self.inner.create_physical_plan(plan, session).await;
        };
        let span = tracing::debug_span!("warper.plan", joins = request.joins);
        let planning = async {
            let decisions = request.decide().await;
            if let Some(planned) = request.physical_plan(decisions).await? {
                return Ok(planned);
            }
            let stock = request.stock_plan().await?;
            tracing::warn!("Warper could not plan a query, which DataFusion has planned alone");
            Ok(stock)
        };
        let planned = planning.instrument(span).await;
        if !matches!(plan, LogicalPlan::Explain(_)) {
            request.shape.planned(started.elapsed());
        }
        planned
    }
}

impl Request<'_> {
    /// `None` if the decisions cannot be carried out, and DataFusion's plan should be tried.
    async fn physical_plan(&mut self, mut decided: Option<Decisions>) -> Result<Option<Plan>> {
        while let Some(decisions) = decided {
            let statement = Arc::new(self.instructions(&decisions));
            let (plan, root) =
                (decisions.analysis).map_or_else(Default::default, |own| (own.plan, own.root));
            let marked =
                if plan.is_some() || self.has_large_top_k || self.is_planned || self.explain {
                    let plan = plan.unwrap_or_else(|| self.statement.clone());
                    let marked = marked_root(plan, &statement);
                    match marked.and_then(|marked| explain::in_place_of(self.plan, marked)) {
                        Ok(marked) => Some(marked),
                        Err(_) => break,
                    }
                } else {
                    None
                };
            let (inner, logical) = (&self.planner.inner, marked.as_ref().unwrap_or(self.plan));
            let planned = match inner.create_physical_plan(logical, self.session).await {
                Err(_) if marked.is_some() && self.may_scan_again() => break,
                other => other?,
            };
            if statement.sends_rows_early.load(SeqCst) && self.relies_on_retry(marked.as_ref()) {
                self.retry = Retry::BeforeFirstRow;
                decided = self.decide().await;
                continue;
            }
            let root = match (self.plan, marked) {
                (LogicalPlan::Explain(_), Some(marked)) => {
                    return explain::without_markers(planned, marked).map(Some);
                }
                (LogicalPlan::Explain(_), None) => return Ok(Some(planned)),
                (LogicalPlan::Analyze(_), _) => RowEstimate::default(),
                _ => root,
            };
            let planned = match &statement.split {
                Some(split) => split.take_back(planned)?,
                None => planned,
            };
            let run = statement.run.clone();
            let counted = Observer::new(false, run.clone()).root(planned, root, Vec::new())?;
            return Ok(Some(match run.zip(self.cluster.clone()) {
                Some((run, cluster)) => Gather::new(run, cluster).around(counted)?,
                None => counted,
            }));
        }
        Ok(None)
    }

    /// DataFusion's plan, with our guards if it can be planned with them.
    async fn stock_plan(&self) -> Result<Plan> {
        let inner = &self.planner.inner;
        let guarded = || {
            let rules = Arc::new(stock_statement(self.statement, self.session));
            explain::in_place_of(self.plan, marked_root(self.statement.clone(), &rules)?)
        };
        if let (1.., Ok(guarded)) = (self.joins, guarded()) {
            let planned = inner.create_physical_plan(&guarded, self.session).await;
            if planned.is_ok() || !self.may_scan_again() {
                return explain::without_markers(planned?, guarded);
            }
        }
        inner.create_physical_plan(self.plan, self.session).await
    }
}
