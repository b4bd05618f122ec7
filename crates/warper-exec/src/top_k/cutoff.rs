use std::sync::Arc;

use datafusion::arrow::compute::SortColumn;
use datafusion::common::utils::compare_rows;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator::{self, And, Eq, Gt, Lt, Or};
use datafusion::physical_expr::expressions::{
    BinaryExpr, DynamicFilterPhysicalExpr, is_not_null, is_null, lit,
};
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use parking_lot::Mutex;

/// The sort keys of the last of the best rows so far. A new row is needed only if it sorts strictly
/// before these.
pub struct Cutoff {
    keys: Vec<ScalarValue>,
    /// The predicate that only rows before the cutoff pass. It is as strict as the filter of
    /// DataFusion's heap, so it prunes as much.
    pub earlier: PhysicalExprRef,
}

impl Cutoff {
    pub fn new(order: &LexOrdering, columns: &[SortColumn], row: usize) -> Result<Self> {
        let keys = columns.iter();
        let keys = keys.map(|column| ScalarValue::try_from_array(&column.values, row));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut earlier = None;
        for (key, value) in order.iter().zip(&keys).rev() {
            let [before, ties] = before_and_ties(key, value)?;
            earlier = Some(match earlier {
                Some(by_later_keys) => binary(before, Or, binary(ties, And, by_later_keys)),
                None => before,
            });
        }
        let earlier = earlier.unwrap_or_else(|| lit(false));
        Ok(Self { keys, earlier })
    }
}

/// The tests of whether `key` comes before `value`, and whether it ties with it.
fn before_and_ties(key: &PhysicalSortExpr, value: &ScalarValue) -> Result<[PhysicalExprRef; 2]> {
    let column = || Arc::clone(&key.expr);
    let compared = |operator| binary(column(), operator, lit(value.clone()));
    let before = compared(if key.options.descending { Gt } else { Lt });
    Ok(match (value.is_null(), key.options.nulls_first) {
        (false, false) => [before, compared(Eq)],
        (false, true) => [binary(is_null(column())?, Or, before), compared(Eq)],
        (true, false) => [is_not_null(column())?, is_null(column())?],
        (true, true) => [lit(false), is_null(column())?],
    })
}

fn binary(left: PhysicalExprRef, operator: Operator, right: PhysicalExprRef) -> PhysicalExprRef {
    Arc::new(BinaryExpr::new(left, operator, right))
}

/// Tells the scans of the earliest cutoff that any partition has found.
#[derive(Debug)]
pub struct ScanFilter {
    filters: Vec<PhysicalExprRef>,
    told: Mutex<Option<Vec<ScalarValue>>>,
    /// How many partitions are still running, and so may find an earlier cutoff.
    running: Mutex<usize>,
}

impl ScanFilter {
    pub fn new(filters: Vec<PhysicalExprRef>, partitions: usize) -> Self {
        Self {
            filters,
            told: Mutex::default(),
            running: partitions.into(),
        }
    }

    pub fn tighten(&self, order: &LexOrdering, cutoff: &Cutoff) -> Result<()> {
        let options = Vec::from_iter(order.iter().map(|key| key.options));
        let mut told = self.told.lock();
        if let Some(told) = &*told
            && compare_rows(told, &cutoff.keys, &options)?.is_le()
        {
            return Ok(());
        }
        *told = Some(cutoff.keys.clone());
        (self.filters()).try_for_each(|filter| filter.update(Arc::clone(&cutoff.earlier)))
    }

    pub fn end_partition(&self) {
        let mut running = self.running.lock();
        *running = running.saturating_sub(1);
        if *running == 0 {
            (self.filters()).for_each(DynamicFilterPhysicalExpr::mark_complete);
        }
    }

    fn filters(&self) -> impl Iterator<Item = &DynamicFilterPhysicalExpr> {
        self.filters.iter().flat_map(|filter| filter.downcast_ref())
    }
}
