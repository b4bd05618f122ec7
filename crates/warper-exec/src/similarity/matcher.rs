use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::compute::{filter, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::{conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::metrics::Time;
use futures::stream::{self, StreamExt, TryStreamExt};
use warper_vector::{Index, Pair, Search};

use super::{DistancePredicate, Operand, failed};
use crate::batches::Batches;
use crate::memory::Allowance;

/// Pairs that the original filter is given at a time. It copies their vectors as 64-bit floats.
const RECHECK_PAIRS: usize = 512;

/// What an inner join on a distance matches and outputs.
#[derive(Debug)]
pub struct Condition {
    pub predicate: DistancePredicate,
    /// The measured column of the left input, and of the right.
    columns: [usize; 2],
    filter: JoinFilter,
    /// The filter without the distance.
    rest: Option<PhysicalExprRef>,
    schema: SchemaRef,
    outputs: Vec<ColumnIndex>,
}

impl Condition {
    pub fn of(join: &NestedLoopJoinExec) -> Option<Self> {
        let filter = join
            .filter()
            .filter(|filter| !is_volatile(filter.expression()))?;
        if *join.join_type() != JoinType::Inner || join.properties().boundedness.is_unbounded() {
            return None;
        }
        let mut conjuncts = split_conjunction(filter.expression());
        let (at, predicate, columns) =
            conjuncts.iter().enumerate().find_map(|(at, conjunct)| {
                let predicate = DistancePredicate::of_physical(conjunct.as_ref(), filter.schema())?;
                let column_of = |side| {
                    predicate.operands.iter().find_map(|operand| match operand {
                        Operand::Column(at, _) => {
                            filter.column_indices().get(*at).filter(|c| c.side == side)
                        }
                        Operand::Literal(_) => None,
                    })
                };
                let columns = [
                    column_of(JoinSide::Left)?.index,
                    column_of(JoinSide::Right)?.index,
                ];
                Some((at, predicate, columns))
            })?;
        conjuncts.remove(at);
        let (_, all) = build_join_schema(
            &join.left().schema(),
            &join.right().schema(),
            &JoinType::Inner,
        );
        Some(Self {
            predicate,
            columns,
            filter: filter.clone(),
            rest: conjunction_opt(conjuncts.into_iter().cloned()),
            schema: join.schema(),
            outputs: match join.projection() {
                Some(projection) => projection.iter().map(|&at| all[at].clone()).collect(),
                None => all,
            },
        })
    }

    /// The measured column of one input.
    pub fn column(&self, side: JoinSide) -> usize {
        self.columns[usize::from(side == JoinSide::Right)]
    }
}

/// Some rows of one input, and the index of their measured column.
pub struct Indexed {
    pub side: JoinSide,
    pub batch: RecordBatch,
    pub index: Index,
    pub _allowance: Allowance,
}

/// Joins a stream of batches with an indexed side.
pub struct Matcher {
    condition: Arc<Condition>,
    indexed: Arc<Indexed>,
    batch_size: usize,
    time: Time,
}

/// One batch's search, and the pairs that it has found but not yet output.
struct Progress {
    batch: RecordBatch,
    search: Option<Search>,
    certain: Vec<Pair>,
    unsure: Vec<Pair>,
}

impl Matcher {
    pub fn new(
        condition: Arc<Condition>,
        indexed: Arc<Indexed>,
        batch_size: usize,
        time: Time,
    ) -> Self {
        Self {
            condition,
            indexed,
            batch_size,
            time,
        }
    }

    pub fn join(self, input: Batches) -> Batches {
        let matcher = Arc::new(self);
        let join_batch = move |batch: Result<RecordBatch>| -> Result<_> {
            let progress = matcher.start(batch?)?;
            let next = |(matcher, mut progress): (Arc<Self>, Progress)| async move {
                let batch = matcher.next(&mut progress).await;
                batch.map(|batch| Some((batch?, (matcher, progress))))
            };
            Ok(stream::try_unfold((Arc::clone(&matcher), progress), next))
        };
        input.map(join_batch).try_flatten().boxed()
    }

    fn start(&self, batch: RecordBatch) -> Result<Progress> {
        let _timer = self.time.timer();
        let queries = batch.column(self.condition.column(self.indexed.side.negate()));
        let search = self
            .indexed
            .index
            .search(queries, self.condition.predicate.threshold);
        Ok(Progress {
            search: Some(search.map_err(failed)?),
            batch,
            certain: Vec::new(),
            unsure: Vec::new(),
        })
    }

    async fn next(&self, progress: &mut Progress) -> Result<Option<RecordBatch>> {
        let Progress {
            batch,
            search,
            certain,
            unsure,
        } = progress;
        loop {
            // A search with no matches must still let the runtime cancel it.
            tokio::task::coop::consume_budget().await;
            let _timer = self.time.timer();
            let is_due =
                |pairs: &[Pair], full| pairs.len() >= if search.is_some() { full } else { 1 };
            let (pairs, test) = if is_due(certain, self.batch_size) {
                (last(certain, self.batch_size), self.condition.rest.as_ref())
            } else if is_due(unsure, RECHECK_PAIRS) {
                (
                    last(unsure, RECHECK_PAIRS),
                    Some(self.condition.filter.expression()),
                )
            } else if let Some(active) = search {
                let keep = |pair: Pair| {
                    if pair.certain {
                        certain.push(pair)
                    } else {
                        unsure.push(pair)
                    }
                };
                if !active.advance(&self.indexed.index, keep) {
                    *search = None;
                }
                continue;
            } else {
                return Ok(None);
            };
            let output = self.output(batch, &pairs, test)?;
            if output.num_rows() > 0 {
                return Ok(Some(output));
            }
        }
    }

    /// The joined rows of the pairs that pass `test`.
    fn output(
        &self,
        batch: &RecordBatch,
        pairs: &[Pair],
        test: Option<&PhysicalExprRef>,
    ) -> Result<RecordBatch> {
        let gather =
            |rows: &[UInt32Array; 2], schema: &SchemaRef, columns: &[ColumnIndex]| -> Result<_> {
                let column = |column: &ColumnIndex| match column.side == self.indexed.side {
                    true => take(self.indexed.batch.column(column.index), &rows[0], None),
                    false => take(batch.column(column.index), &rows[1], None),
                };
                let columns = columns.iter().map(column).collect::<Result<_, _>>()?;
                let options = RecordBatchOptions::new().with_row_count(Some(rows[0].len()));
                Ok(RecordBatch::try_new_with_options(
                    Arc::clone(schema),
                    columns,
                    &options,
                )?)
            };
        let Condition {
            filter: join_filter,
            schema,
            outputs,
            ..
        } = self.condition.as_ref();
        let mut rows = [
            UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.indexed)),
            UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.query)),
        ];
        if let Some(test) = test {
            let tested = gather(&rows, join_filter.schema(), join_filter.column_indices())?;
            let passed = test.evaluate(&tested)?.into_array(pairs.len())?;
            for rows in &mut rows {
                *rows = filter(rows, passed.as_boolean())?.as_primitive().clone();
            }
        }
        gather(&rows, schema, outputs)
    }
}

fn last(pairs: &mut Vec<Pair>, count: usize) -> Vec<Pair> {
    pairs.split_off(pairs.len().saturating_sub(count))
}
