use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{JoinSide, Result};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;

use super::{Comparison, position};

/// A hash of each row's keys. A row that can match nothing has none.
pub type Hashes = Vec<Option<u64>>;

/// An equality of a left and a right value.
#[derive(Clone, Debug)]
pub struct Key {
    operands: [PhysicalExprRef; 2],
    nulls_match: bool,
}

impl Key {
    pub fn of(comparison: Comparison) -> Option<Self> {
        let nulls_match = match comparison.op {
            Operator::Eq => false,
            Operator::IsNotDistinctFrom => true,
            _ => return None,
        };
        hashes_as_it_compares(&comparison.data_type).then_some(Self {
            operands: comparison.operands,
            nulls_match,
        })
    }

    /// Whether both operands are plain columns, so that evaluating the key cannot fail.
    pub fn compares_columns(&self) -> bool {
        self.operands.iter().all(|operand| operand.is::<Column>())
    }
}

pub fn hash_keys(keys: &[Key], side: JoinSide, batch: &RecordBatch) -> Result<Hashes> {
    let rows = batch.num_rows();
    let values = |key: &Key| {
        key.operands[position(side)]
            .evaluate(batch)?
            .into_array(rows)
    };
    let values = keys.iter().map(values).collect::<Result<Vec<_>>>()?;
    let mut hashes = vec![0; rows];
    create_hashes(&values, &RandomState::default(), &mut hashes)?;
    let mut hashes = Vec::from_iter(hashes.into_iter().map(Some));
    for (key, values) in keys.iter().zip(&values) {
        if !key.nulls_match
            && let Some(valid) = values.logical_nulls()
        {
            for row in (!valid.inner()).set_indices() {
                hashes[row] = None;
            }
        }
    }
    Ok(hashes)
}

/// Whether equal values of this type always have equal hashes. Floats, for example, do not, because
/// of signed zeros and NaNs.
pub fn hashes_as_it_compares(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => hashes_as_it_compares(values),
        DataType::Null | DataType::RunEndEncoded(..) => false,
        other => !other.is_floating() && !other.is_nested(),
    }
}
