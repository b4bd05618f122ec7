use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExprRef, conjunction};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use super::exchange::{AwaitKeys, Exchange, Exchanges, SendKeys};
use super::expr::Kind;
use crate::cost::Step;
use crate::operator::{Plan, Wrapper};

/// The keys that a join could send. They are sent only if a node below takes the offer.
pub(super) struct Offer {
    pub exchange: Arc<Exchange>,
    pub build_rows: f64,
    /// The fraction of rows that is expected to pass.
    pub share: f64,
    pub taken: Cell<bool>,
}

/// An offer as it arrives at one node, on its way down the probe side.
#[derive(Clone)]
pub(super) struct Arrival {
    pub offer: Rc<Offer>,
    /// The output column of that node that the keys apply to.
    pub column: usize,
    /// The expressions that compute the join key from that column, the last step first.
    pub formulas: Vec<PhysicalExprRef>,
    /// The work that is done for a row between this node and the join.
    pub steps: Vec<Step>,
}

impl Arrival {
    /// The predicate that tests a row against the keys. `column` is the expression that reads
    /// `self.column` where the predicate will run.
    pub fn test(&self, column: PhysicalExprRef) -> Result<PhysicalExprRef> {
        let key = self.formulas.iter().try_rfold(column, |operand, formula| {
            let filled = Arc::clone(formula).transform_up(|part| {
                Ok(match part.is::<Column>() {
                    true => Transformed::yes(Arc::clone(&operand)),
                    false => Transformed::no(part),
                })
            });
            filled.map(|filled| filled.data)
        })?;
        Ok(Kind::Keys(Arc::clone(&self.offer.exchange)).around(key))
    }
}

fn exchanges<'a>(arrivals: impl IntoIterator<Item = &'a Arrival>) -> Vec<Arc<Exchange>> {
    let arrivals = arrivals.into_iter();
    arrivals.map(|a| Arc::clone(&a.offer.exchange)).collect()
}

pub(super) fn tests(input: &Plan, arrivals: &[Arrival]) -> Result<Vec<PhysicalExprRef>> {
    let tests = arrivals.iter().map(|arrival| {
        let column = Column::new(input.schema().field(arrival.column).name(), arrival.column);
        arrival.test(Arc::new(column))
    });
    tests.collect()
}

pub(super) fn filtered(input: Plan, arrivals: &[Arrival]) -> Result<Plan> {
    if arrivals.is_empty() {
        return Ok(input);
    }
    let predicate = conjunction(tests(&input, arrivals)?);
    Ok(Arc::new(FilterExec::try_new(predicate, input)?))
}

pub(super) fn awaiting(input: Plan, arrivals: &[Arrival]) -> Result<Plan> {
    if arrivals.is_empty() {
        return Ok(input);
    }
    AwaitKeys(Exchanges::new(exchanges(arrivals), &input)).around(input)
}

/// Whether `node` reads all its input's partitions as soon as any of its own is read.
pub(super) fn is_read_whole(node: &Plan) -> bool {
    (node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>()) && node.fetch().is_none()
}

pub(super) fn sending(build: &Plan, offers: &[Arrival]) -> Result<Plan> {
    let send =
        |input: &Plan| SendKeys(Exchanges::new(exchanges(offers), input)).around(Arc::clone(input));
    match is_read_whole(build) {
        true => replace_children_if_necessary(Arc::clone(build), vec![send(build.children()[0])?]),
        false => send(build),
    }
}
