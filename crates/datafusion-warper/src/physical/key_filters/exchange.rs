use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Operator};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, lit};
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::{StreamExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::key_set::{KeySet, codes};
use crate::operator::{Batches, Plan, Wrapper, WrapperExec};

/// The channel that carries the values of one join key from a build side to the scans.
#[derive(Debug)]
pub(super) struct Exchange {
    pub key: PhysicalExprRef,
    pub key_type: DataType,
    sent: Sent,
    /// Whether the build side is sure to end once the join has started, so that scans may wait.
    ends_first: bool,
    state: watch::Sender<State>,
    /// The keys of each partition of the build side that has ended.
    parts: Mutex<Vec<Part>>,
}

/// What the scans are told of the keys.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sent {
    /// All the keys. If a partition of the build side has more keys than this, nothing is filtered.
    Keys(usize),
    /// Only the least or the greatest key, for a join on `probed <operator> key`.
    Bound(Operator),
}

#[derive(Debug)]
enum State {
    Pending,
    Bounded(ScalarValue),
    Ready(Arc<KeySet>, #[expect(dead_code)] MemoryReservation),
    /// The exchange has given up, and every row passes.
    Abandoned,
}

#[derive(Debug)]
struct Part {
    codes: Vec<i64>,
    bound: Option<ScalarValue>,
    memory: MemoryReservation,
}

impl Exchange {
    pub fn new(
        key: PhysicalExprRef,
        key_type: DataType,
        sent: Sent,
        ends_first: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            key,
            key_type,
            sent,
            ends_first,
            state: watch::Sender::new(State::Pending),
            parts: Mutex::default(),
        })
    }

    /// The id of this exchange. It differs from the ids of DataFusion's dynamic filters, which
    /// count up from 0.
    pub fn id(&self) -> u64 {
        !(std::ptr::from_ref(self).addr() as u64)
    }

    pub fn keys(&self) -> Option<Arc<KeySet>> {
        match &*self.state.borrow() {
            State::Ready(keys, _) => Some(Arc::clone(keys)),
            _ => None,
        }
    }

    pub fn is_bound(&self) -> bool {
        matches!(self.sent, Sent::Bound(_))
    }

    /// A predicate that `probed` satisfies in every row that has a match. `None` until the bound is
    /// known.
    pub fn bound_on(&self, probed: &PhysicalExprRef) -> Option<PhysicalExprRef> {
        match (self.sent, &*self.state.borrow()) {
            (Sent::Bound(operator), State::Bounded(bound)) => Some(Arc::new(BinaryExpr::new(
                Arc::clone(probed),
                operator,
                lit(bound.clone()),
            ))),
            _ => None,
        }
    }

    fn is_upper_bound(&self) -> bool {
        matches!(self.sent, Sent::Bound(Operator::Lt | Operator::LtEq))
    }

    /// Whichever of two bounds lets more values pass.
    fn looser(&self, first: ScalarValue, second: ScalarValue) -> ScalarValue {
        if (first > second) == self.is_upper_bound() {
            first
        } else {
            second
        }
    }

    fn abandon(&self) {
        self.state.send_replace(State::Abandoned);
        self.parts.lock().clear();
    }

    fn end_partition(&self, part: Part, partitions: usize) {
        let mut parts = self.parts.lock();
        if !matches!(*self.state.borrow(), State::Pending) {
            return;
        }
        parts.push(part);
        if parts.len() < partitions {
            return;
        }
        let ready = if self.is_bound() {
            let bounds = parts.drain(..).filter_map(|part| part.bound);
            bounds
                .reduce(|a, b| self.looser(a, b))
                .map_or(State::Abandoned, State::Bounded)
        } else {
            let keys = KeySet::new(&Vec::from_iter(parts.iter().map(|part| &part.codes[..])));
            let memory = parts[0].memory.new_empty();
            parts.clear();
            match memory.try_grow(keys.bytes()) {
                Ok(()) => State::Ready(Arc::new(keys), memory),
                Err(_) => State::Abandoned,
            }
        };
        self.state.send_modify(|state| {
            if matches!(state, State::Pending) {
                *state = ready;
            }
        });
    }
}

/// The exchanges that one node takes part in.
#[derive(Clone, Debug)]
pub(super) struct Exchanges {
    all: Vec<Arc<Exchange>>,
    started: Arc<[AtomicBool]>,
}

impl Exchanges {
    pub fn new(all: Vec<Arc<Exchange>>, input: &Plan) -> Self {
        let partitions = 0..input.output_partitioning().partition_count();
        let started = partitions.map(|_| AtomicBool::new(false)).collect();
        Self { all, started }
    }

    /// Notes that `partition` starts, and abandons the exchanges if it has started before. A plan
    /// that runs again may build on other keys, so only its first run is filtered.
    fn start(&self, partition: usize) {
        if (self.started.get(partition)).is_none_or(|started| started.swap(true, SeqCst)) {
            self.all.iter().for_each(|exchange| exchange.abandon());
        }
    }

    fn names(&self) -> Vec<String> {
        self.all.iter().map(|each| each.key.to_string()).collect()
    }
}

/// Collects the keys of a build side as its rows pass.
#[derive(Clone, Debug)]
pub(crate) struct SendKeys(pub(super) Exchanges);

impl Wrapper for SendKeys {
    const NAME: &'static str = "SendKeysExec";

    fn details(&self) -> Vec<String> {
        self.0.names()
    }

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let exchanges = &node.wrapper.0;
        exchanges.start(partition);
        let collectors = exchanges.all.iter().map(|exchange| Collector {
            exchange: Arc::clone(exchange),
            partitions: exchanges.started.len(),
            part: Some(Part {
                codes: Vec::new(),
                bound: None,
                memory: MemoryConsumer::new(Self::NAME).register(context.memory_pool()),
            }),
        });
        let mut collectors: Vec<_> = collectors.collect();
        let mut input = node.input.execute(partition, context)?;
        let watched = futures::stream::poll_fn(move |cx| {
            let next = std::task::ready!(input.poll_next_unpin(cx));
            match &next {
                Some(Ok(batch)) => collectors.retain_mut(|each| each.add(batch).is_some()),
                Some(Err(_)) => collectors.clear(),
                None => collectors.drain(..).for_each(Collector::end),
            }
            next.into()
        });
        Ok(watched.boxed())
    }
}

/// Collects the keys of one partition. If it is dropped before the partition ends, the exchange is
/// abandoned.
struct Collector {
    exchange: Arc<Exchange>,
    partitions: usize,
    part: Option<Part>,
}

impl Collector {
    /// Adds the keys of `batch`. Gives `None` if they cannot be computed or do not fit. An error is
    /// not reported here, since the join meets and reports it too.
    fn add(&mut self, batch: &RecordBatch) -> Option<()> {
        let (exchange, part) = (&self.exchange, self.part.as_mut()?);
        let keys = exchange.key.evaluate(batch).ok()?;
        let keys = keys.into_array(batch.num_rows()).ok()?;
        let Sent::Keys(most_keys) = exchange.sent else {
            let mut extreme: Box<dyn Accumulator> = match exchange.is_upper_bound() {
                true => Box::new(MaxAccumulator::try_new(keys.data_type()).ok()?),
                false => Box::new(MinAccumulator::try_new(keys.data_type()).ok()?),
            };
            extreme.update_batch(&[keys]).ok()?;
            let bounds = part
                .bound
                .take()
                .into_iter()
                .chain([extreme.evaluate().ok()?]);
            part.bound = bounds
                .filter(|own| !own.is_null())
                .reduce(|a, b| exchange.looser(a, b));
            return Some(());
        };
        let new = codes(&keys).ok()?;
        match keys.logical_nulls() {
            Some(valid) => part.codes.extend(valid.valid_indices().map(|at| new[at])),
            None => part.codes.extend_from_slice(&new),
        }
        let bytes = part.codes.capacity() * size_of::<i64>();
        part.memory.try_resize(bytes).ok()?;
        (part.codes.len() <= most_keys).then_some(())
    }

    fn end(mut self) {
        if let Some(part) = self.part.take() {
            self.exchange.end_partition(part, self.partitions);
        }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        if self.part.is_some() {
            self.exchange.abandon();
        }
    }
}

/// Starts its input only once the keys are collected. DataFusion starts all build sides at once. So
/// without this node, a scan inside a build side would run before the joins above it had sent their
/// keys.
#[derive(Clone, Debug)]
pub(crate) struct AwaitKeys(pub(super) Exchanges);

impl Wrapper for AwaitKeys {
    const NAME: &'static str = "AwaitKeysExec";

    fn details(&self) -> Vec<String> {
        self.0.names()
    }

    fn execute(
        node: &WrapperExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (exchanges, input) = (node.wrapper.0.clone(), Arc::clone(&node.input));
        exchanges.start(partition);
        let start = async move {
            for exchange in exchanges.all.iter().filter(|each| each.ends_first) {
                let mut state = exchange.state.subscribe();
                // The sender is in `exchange`, so the channel cannot close.
                let _ = (state.wait_for(|state| !matches!(state, State::Pending))).await;
            }
            input.execute(partition, context)
        };
        Ok(start.try_flatten_stream().boxed())
    }
}
