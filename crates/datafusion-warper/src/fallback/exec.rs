use std::error::Error;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::filter_pushdown::FilterPushdownPhase;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, PlanProperties, collect_partitioned,
};
use futures::future::{BoxFuture, Either, FutureExt, select};
use futures::stream::{self, StreamExt};
use futures_timer::Delay;
use parking_lot::Mutex;
use warper_core::fingerprint;
use warper_exec::Stop;

use super::start::{conformed, fresh_copy, held_back, memory_released, streams};
use super::{History, Verdict, joins_end_first};
use crate::cluster::Cluster;
use crate::observe::Run;
use crate::operator::{Batches, Plan, Rounds, Wrapper, WrapperExec, watched};
use crate::plan::{CountOverflow, PlanEvent, TimingKey};

/// What DataFusion's plan is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To answer where ours failed, so with none of our operators.
    Retry,
    /// To be timed. It keeps our operators, so that only the choices that estimates make compete.
    Trial,
}

/// A statement's way to DataFusion's plan.
pub(crate) struct Fallback {
    pub plan: Box<dyn Fn(Purpose) -> BoxFuture<'static, Result<Plan>> + Send + Sync>,
    pub history: Arc<History>,
    pub key: TimingKey,
    pub may_try: bool,
    pub run: Option<Arc<Run>>,
    pub cluster: Option<Arc<dyn Cluster>>,
}

impl fmt::Debug for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Fallback")
    }
}

impl Fallback {
    /// Whether another plan would meet the same end: the query was cancelled, a worker is gone, or
    /// the rows are too many to count.
    fn is_final(&self, error: &DataFusionError) -> bool {
        matches!(error.find_root(), DataFusionError::ExecutionJoin(_))
            || CountOverflow::caused(error)
            || Stop::has_caused(error)
            || (self.cluster.as_ref()).is_some_and(|cluster| cluster.has_lost_worker(error))
    }

    fn decide(&self, verdict: Verdict, kind: &'static str, detail: String) {
        self.history.decide(self.key, verdict);
        if let Some(run) = &self.run {
            let identity = fingerprint(&(self.key, kind));
            run.tell(PlanEvent {
                kind,
                detail,
                identity,
            });
        }
    }
}

/// Runs a copy of its input, which it can drop for DataFusion's plan until a row has been sent.
#[derive(Debug)]
pub(crate) struct Retrying {
    fallback: Arc<Fallback>,
    /// Identifies our choices, if a trial could tell them from DataFusion's.
    choices: Option<u64>,
    /// Whether anything relies on the input's order.
    ordered: bool,
    /// The plan that answered, which has the metrics.
    answered: Arc<OnceLock<Plan>>,
    rounds: Rounds,
}

impl Retrying {
    pub fn new(fallback: Arc<Fallback>, choices: Option<u64>, ordered: bool) -> Self {
        Self {
            fallback,
            choices,
            ordered,
            answered: Arc::default(),
            rounds: Rounds::default(),
        }
    }
}

/// A copy has not run.
impl Clone for Retrying {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.fallback), self.choices, self.ordered)
    }
}

impl Wrapper for Retrying {
    const NAME: &'static str = "FallbackExec";

    /// Only what DataFusion's plan can be made to keep.
    fn properties(&self, input: &Plan) -> Result<Arc<PlanProperties>> {
        let order = input.output_ordering().filter(|_| self.ordered).cloned();
        let partitions = input.output_partitioning().partition_count();
        let properties = PlanProperties::clone(input.properties())
            .with_eq_properties(EquivalenceProperties::new_with_orderings(
                input.schema(),
                order,
            ))
            .with_partitioning(Partitioning::UnknownPartitioning(partitions));
        Ok(Arc::new(properties))
    }

    fn shown<'a>(&'a self, input: &'a Plan) -> &'a Plan {
        self.answered.get().unwrap_or(input)
    }

    /// DataFusion's plan would lack a filter that was pushed in, and only dynamic ones may be lost.
    fn passes_filters(&self, phase: FilterPushdownPhase) -> bool {
        phase == FilterPushdownPhase::Post
    }

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let own = &node.wrapper;
        own.rounds.take(partition, || {
            let execution = Execution {
                fallback: Arc::clone(&own.fallback),
                choices: own.choices.filter(|_| own.fallback.may_try),
                ours: Arc::clone(&node.input),
                promised: Arc::clone(node.properties()),
                answered: Arc::clone(&own.answered),
                reserved: context.memory_pool().reserved(),
                context,
            };
            let partitions = execution.promised.partitioning.partition_count();
            let started = execution.start().map(move |started| {
                let failed = |error| failing(error, partitions);
                let streams = started.unwrap_or_else(failed).into_iter();
                Arc::new(Mutex::new(Vec::from_iter(streams.map(Some))))
            });
            let started = started.boxed().shared();
            let each = (0..partitions).map(|at| {
                let own = started
                    .clone()
                    .map(move |all| all.lock().get_mut(at)?.take());
                own.map(stream::iter).flatten_stream().flatten().boxed()
            });
            Ok(each.collect())
        })
    }
}

struct Execution {
    fallback: Arc<Fallback>,
    choices: Option<u64>,
    ours: Plan,
    promised: Arc<PlanProperties>,
    answered: Arc<OnceLock<Plan>>,
    /// The pool's use before any plan started.
    reserved: usize,
    context: Arc<TaskContext>,
}

impl Execution {
    async fn start(self) -> Result<Vec<Batches>> {
        if let Some(streams) = self.trial().await {
            return Ok(streams);
        }
        let (started, ours) = (Instant::now(), fresh_copy(&self.ours)?);
        match held_back(&ours, &self.context, joins_end_first(&ours)).await {
            Ok(streams) => {
                self.answered.get_or_init(|| ours);
                let Some(choices) = self.choices else {
                    return Ok(streams);
                };
                let Fallback { history, key, .. } = self.fallback.as_ref();
                let (history, key) = (Arc::clone(history), *key);
                Ok(at_end(streams, move |bytes| {
                    history.ran(key, choices, started.elapsed(), bytes)
                }))
            }
            Err(error) if self.fallback.is_final(&error) => Err(error),
            Err(error) => {
                drop(ours);
                self.retry(error).await
            }
        }
    }

    async fn stock(&self, purpose: Purpose) -> Result<Plan> {
        conformed((self.fallback.plan)(purpose).await?, &self.promised)
    }

    /// The result of DataFusion's plan, if a trial is due and that plan wins it.
    async fn trial(&self) -> Option<Vec<Batches>> {
        let Fallback { history, key, .. } = self.fallback.as_ref();
        let ticket = history.claim_trial(*key, self.choices?)?;
        let stock = self.stock(Purpose::Trial).await.ok()?;
        let started = Instant::now();
        // A cluster's joins run in other processes, which learn of the end through their streams.
        let stoppable = match self.fallback.cluster {
            Some(_) => Arc::clone(&stock),
            None => (Stop::default()
                .within(ticket.limit())
                .watch(Arc::clone(&stock)))
            .ok()?,
        };
        let result = collect_partitioned(stoppable, Arc::clone(&self.context)).boxed();
        let result = std::panic::AssertUnwindSafe(result).catch_unwind();
        let result = match select(result, Delay::new(ticket.limit())).await {
            Either::Left((Ok(Ok(partitions)), _)) => Some(partitions),
            _ => None,
        };
        let (Some(partitions), elapsed) = (result, started.elapsed()) else {
            drop(stock);
            memory_released(&self.context, self.reserved).await;
            return None;
        };
        // A plan that never pauses can end after its time is up.
        if elapsed <= ticket.limit() {
            let detail = format!(
                "DataFusion's plan took {elapsed:.1?}, and Warper's {:.1?}",
                ticket.ours
            );
            self.fallback.decide(Verdict::Reverted, "reverted", detail);
        }
        self.answered.get_or_init(|| stock);
        Some(Vec::from_iter(
            partitions
                .into_iter()
                .map(|batches| stream::iter(batches).map(Ok).boxed()),
        ))
    }

    async fn retry(&self, ours: DataFusionError) -> Result<Vec<Batches>> {
        // Our plan's dynamic filters still hold its hash tables, and this empties them.
        drop(fresh_copy(&self.ours));
        memory_released(&self.context, self.reserved).await;
        let Ok(stock) = self.stock(Purpose::Retry).await else {
            return Err(ours);
        };
        let streams = streams(&stock, &self.context)?;
        self.answered.get_or_init(|| stock);
        let fallback = Arc::clone(&self.fallback);
        let remember = move |_| {
            let detail = "Warper's plan failed, so DataFusion's ran".into();
            fallback.decide(Verdict::Failed, "fell back", detail);
        };
        Ok(match ours.find_root() {
            _ if is_fault_of_store(&ours) => streams,
            // Other queries may have taken the memory, and DataFusion's plan may always need more.
            DataFusionError::ResourcesExhausted(_) => at_end(streams, remember),
            _ => {
                remember(0);
                streams
            }
        })
    }
}

/// Streams that each give `error`. One that ended without it would pass for a partition with no rows.
fn failing(error: DataFusionError, partitions: usize) -> Vec<Batches> {
    let fails = |error| stream::iter([Err(error)]).boxed();
    if partitions == 1 {
        return vec![fails(error)];
    }
    let error = Arc::new(error);
    Vec::from_iter((0..partitions).map(|_| fails(DataFusionError::from(&error))))
}

/// Such a fault passes, and says nothing of either plan. A reader may wrap it in its own errors.
fn is_fault_of_store(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.any(|cause| cause.is::<std::io::Error>() || cause.is::<object_store::Error>())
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
