//! One execution of a statement, which may take several plans to answer.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{PlanProperties, collect_partitioned};
use futures::future::{Either, FutureExt, select};
use futures::stream::{self, StreamExt};
use futures_timer::Delay;
use warper_exec::Stop;

use super::allowance::Allowance;
use super::cause::{is_fault_of_store, kind_of};
use super::start::{conformed, fresh_copy, held_back, memory_released, streams};
use super::{Fallback, Purpose, Replacement, Verdict, joins_end_first};
use crate::operator::{Batches, Plan, SpillCounts, watched};
use crate::plan::Expected;

/// The longest that a running plan is held back while a better one is planned. Planning could
/// otherwise hang, if a provider needs something that the held plan has, such as a connection.
const MAX_HOLD: Duration = Duration::from_secs(2);

/// What planning tells the execution about Warper's physical plan.
#[derive(Debug)]
pub(crate) struct Planned {
    pub fallback: Arc<Fallback>,
    /// Whether the plan differs from DataFusion's, so that a retry might succeed where this plan
    /// fails.
    pub differs: bool,
    /// A hash of the plan's join choices. It is set only if a trial of DataFusion's plan is allowed
    /// and could show a difference.
    pub choices: Option<u64>,
    /// Whether anything relies on the order of the plan's output.
    pub ordered: bool,
    /// The expected rows of each join's inputs and output, bottom-up.
    pub expected: Vec<[Expected; 3]>,
}

impl Planned {
    /// Notes a run that gave a result of so many `bytes`, with its joins' `work` if that was counted.
    fn ran(&self, elapsed: Duration, bytes: usize, work: Option<f64>) {
        let fallback = &self.fallback;
        if let Some(choices) = self.choices {
            fallback.history.ran(fallback.key, choices, elapsed, bytes);
        }
        if let Some(work) = work {
            fallback.worked(work);
        }
    }
}

/// The outcome of the node's first execution.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    /// The original plan, which has not run.
    pub unrun: OnceLock<Plan>,
    /// The plan that gave the result, which has the metrics.
    pub answered: OnceLock<Plan>,
    /// Why another plan replaced the original one, if that happened.
    pub note: OnceLock<String>,
}

pub(super) struct Execution {
    pub planned: Arc<Planned>,
    pub ours: Plan,
    pub promised: Arc<PlanProperties>,
    pub outcome: Arc<Outcome>,
    /// The pool's use before any plan started.
    pub reserved: usize,
    pub context: Arc<TaskContext>,
}

/// What happened while a plan ran up to its first rows.
enum Start {
    Answers(Vec<Batches>),
    Fails(DataFusionError),
    GivesWayTo(Replacement),
}

impl Execution {
    pub async fn start(self) -> Result<Vec<Batches>> {
        self.outcome.unrun.get_or_init(|| Arc::clone(&self.ours));
        if let Some(streams) = self.trial().await {
            return Ok(streams);
        }
        let (started, fallback) = (Instant::now(), &self.planned.fallback);
        let (ours, allowance) = match fallback.allowance {
            Some(terms) => {
                let (ours, allowance) = Allowance::new(&self.ours, terms, &self.planned.expected)?;
                (ours, Some(allowance))
            }
            None => (fresh_copy(&self.ours)?, None),
        };
        match self.first_rows(&ours, allowance.as_ref()).await {
            Start::Answers(streams) => {
                if let Some(allowance) = &allowance {
                    allowance.lift();
                }
                let spills = SpillCounts::of(&ours, &self.context);
                self.outcome.answered.get_or_init(|| ours);
                let planned = self.planned;
                Ok(at_end(streams, move |bytes| {
                    let work = allowance.as_ref().map(Allowance::work);
                    planned.ran(started.elapsed(), bytes, work);
                    planned.fallback.shape.spilled(spills.total());
                }))
            }
            Start::Fails(error) if !self.may_retry(&error) => Err(error),
            Start::Fails(error) => {
                drop((ours, allowance));
                self.retry(error).await
            }
            Start::GivesWayTo(replacement) => {
                let work = allowance.as_ref().map_or(0.0, Allowance::work);
                drop((ours, allowance));
                self.switch(replacement, work).await
            }
        }
    }

    fn may_retry(&self, error: &DataFusionError) -> bool {
        // Even an unchanged plan is retried if it lacks memory. It needs more memory under
        // `FallbackExec`, because its nodes outlive their streams.
        let lacks_memory = matches!(error.find_root(), DataFusionError::ResourcesExhausted(_));
        (self.planned.differs || lacks_memory) && !self.planned.fallback.is_final(error)
    }

    /// Runs `ours` up to its first rows, and looks for a better plan whenever it is held back.
    async fn first_rows(&self, ours: &Plan, allowance: Option<&Allowance>) -> Start {
        let first = pin!(held_back(ours, &self.context, joins_end_first(ours)));
        let better = pin!(async {
            let Some(allowance) = allowance else {
                return std::future::pending().await;
            };
            loop {
                allowance.used_up().await;
                match self.better_plan(allowance).await {
                    Some(better) => return better,
                    None => allowance.extend(),
                }
            }
        });
        match select(first, better).await {
            Either::Left((Ok(streams), _)) => Start::Answers(streams),
            Either::Left((Err(error), _)) => Start::Fails(error),
            Either::Right((better, _)) => Start::GivesWayTo(better),
        }
    }

    /// Looks for a better plan. After an error, a panic or a timeout it gives `None`, and the
    /// running plan goes on.
    async fn better_plan(&self, allowance: &Allowance) -> Option<Replacement> {
        let fallback = &self.planned.fallback;
        let mut progress = allowance.progress();
        (progress.counts.whole).extend(fallback.run.iter().flat_map(|run| run.whole_counts()));
        let better = AssertUnwindSafe(fallback.plans.better(&self.ours, progress));
        let Either::Left((better, _)) = select(better.catch_unwind(), Delay::new(MAX_HOLD)).await
        else {
            return None;
        };
        let mut better = better.ok()??;
        better.plan = conformed(better.plan, &self.promised).ok()?;
        Some(better)
    }

    async fn switch(&self, replacement: Replacement, work: f64) -> Result<Vec<Batches>> {
        self.release_ours().await;
        self.planned.fallback.switched(&replacement, work);
        self.outcome
            .note
            .get_or_init(|| format!("switched=[{}]", replacement.why));
        self.answer_with(replacement.plan)
    }

    fn answer_with(&self, plan: Plan) -> Result<Vec<Batches>> {
        let streams = streams(&plan, &self.context)?;
        self.outcome.answered.get_or_init(|| plan);
        Ok(streams)
    }

    async fn release_ours(&self) {
        // The dynamic filters of Warper's plan still hold its hash tables. Making a fresh copy
        // resets the joins, which empties those filters.
        drop(fresh_copy(&self.ours));
        memory_released(&self.context, self.reserved).await;
    }

    async fn stock(&self, purpose: Purpose) -> Result<Plan> {
        conformed(
            self.planned.fallback.plans.stock(purpose).await?,
            &self.promised,
        )
    }

    /// The result of DataFusion's plan, if a trial is due and that plan wins it.
    async fn trial(&self) -> Option<Vec<Batches>> {
        let fallback = &self.planned.fallback;
        let ticket = (fallback.history).claim_trial(fallback.key, self.planned.choices?)?;
        let stock = self.stock(Purpose::Trial).await.ok()?;
        let started = Instant::now();
        // A cluster's joins run in other processes, where `Stop` cannot reach them. They stop when
        // their streams are dropped.
        let stoppable = match fallback.cluster {
            Some(_) => Arc::clone(&stock),
            None => (Stop::default()
                .within(ticket.limit())
                .watch(Arc::clone(&stock)))
            .ok()?,
        };
        let result = collect_partitioned(stoppable, Arc::clone(&self.context)).boxed();
        let result = AssertUnwindSafe(result).catch_unwind();
        let result = match select(result, Delay::new(ticket.limit())).await {
            Either::Left((Ok(Ok(partitions)), _)) => Some(partitions),
            _ => None,
        };
        let (Some(partitions), elapsed) = (result, started.elapsed()) else {
            drop(stock);
            memory_released(&self.context, self.reserved).await;
            return None;
        };
        fallback.shape.tried_stock(elapsed);
        // A plan that never yields can finish after the time limit, and has then not won.
        if elapsed <= ticket.limit() {
            let detail = format!(
                "DataFusion's plan took {elapsed:.1?}, and Warper's {:.1?}",
                ticket.ours
            );
            fallback.decide(Verdict::Reverted, "reverted", detail);
        }
        self.outcome.answered.get_or_init(|| stock);
        Some(Vec::from_iter(
            partitions
                .into_iter()
                .map(|batches| stream::iter(batches).map(Ok).boxed()),
        ))
    }

    async fn retry(&self, ours: DataFusionError) -> Result<Vec<Batches>> {
        self.release_ours().await;
        let Ok(stock) = self.stock(Purpose::Retry).await else {
            return Err(ours);
        };
        let streams = self.answer_with(stock)?;
        let planned = Arc::clone(&self.planned);
        let detail = format!(
            "Warper's plan ({}) failed with {}, so DataFusion's ran",
            planned.fallback.changes,
            kind_of(&ours)
        );
        planned.fallback.shape.fell_back();
        self.outcome
            .note
            .get_or_init(|| format!("fell_back=[{detail}]"));
        let remember =
            move |_| (planned.fallback).decide(Verdict::Failed, "fell back", detail.clone());
        Ok(match ours.find_root() {
            _ if is_fault_of_store(&ours) => streams,
            // Remember the failure only if the retry succeeds. Other queries may have taken the
            // memory, and DataFusion's plan may need even more.
            DataFusionError::ResourcesExhausted(_) => at_end(streams, remember),
            _ => {
                remember(0);
                streams
            }
        })
    }
}

/// Calls `ended` with the bytes of all `streams`, if each reaches its end without an error.
fn at_end(streams: Vec<Batches>, ended: impl Fn(usize) + Send + Sync + 'static) -> Vec<Batches> {
    let bytes = Arc::new(AtomicUsize::new(0));
    let shared = Arc::new((AtomicUsize::new(streams.len()), Arc::clone(&bytes), ended));
    let watch = |batches| {
        let (bytes, shared) = (Arc::clone(&bytes), Arc::clone(&shared));
        let end = move || {
            let (running, bytes, ended) = &*shared;
            if running.fetch_sub(1, SeqCst) == 1 {
                ended(bytes.load(SeqCst));
            }
        };
        let seen = move |batch: &RecordBatch| {
            bytes.fetch_add(batch.get_array_memory_size(), SeqCst);
        };
        watched(batches, seen, end)
    };
    streams.into_iter().map(watch).collect()
}
