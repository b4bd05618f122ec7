use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use warper_vector::{Within, within};

use super::FromPoint;
use crate::similarity::{DistancePredicate, failed};

/// Wraps each bound on a distance in `predicate` in a `WithinExpr`. `None` if there is none.
pub fn with_kernels(
    predicate: &PhysicalExprRef,
    schema: &SchemaRef,
) -> Result<Option<PhysicalExprRef>> {
    let new = Arc::clone(predicate).transform_up(|part| {
        Ok(match WithinExpr::search(&part, schema) {
            Some(_) => Transformed::yes(Arc::new(WithinExpr(part)) as _),
            None => Transformed::no(part),
        })
    })?;
    Ok(new.transformed.then_some(new.data))
}

/// Wraps a bound on the distance from a constant. SIMD kernels decide most rows, and the wrapped
/// expression is evaluated only on the rows that they are unsure of.
#[derive(Debug, Eq)]
pub struct WithinExpr(pub PhysicalExprRef);

impl WithinExpr {
    fn search(bound: &PhysicalExprRef, schema: &Schema) -> Option<(FromPoint, f64)> {
        let bound = DistancePredicate::of_physical(bound, schema).filter(|own| own.blur == 0.0)?;
        Some((FromPoint::of(&bound)?, bound.threshold))
    }
}

impl PartialEq for WithinExpr {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq(&other.0)
    }
}

impl Hash for WithinExpr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for WithinExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by_kernel({})", self.0)
    }
}

impl PhysicalExpr for WithinExpr {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.0.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        // A scan may have rewritten the bound for the columns of one of its files.
        let Some((search, threshold)) = Self::search(&self.0, batch.schema_ref()) else {
            return self.0.evaluate(batch);
        };
        let (point, column) = (search.point(batch)?, batch.column(search.column));
        let Within { certain, unsure } =
            within(search.metric, &point, column, threshold).map_err(failed)?;
        let passes = if unsure.count_set_bits() == 0 {
            BooleanArray::from(certain)
        } else {
            let decided = self.0.evaluate_selection(batch, &unsure.clone().into())?;
            let decided = decided.into_array(batch.num_rows())?;
            let valid = decided
                .nulls()
                .map(|valid| NullBuffer::new(valid.inner() | &!&unsure));
            BooleanArray::new(&certain | &(decided.as_boolean().values() & &unsure), valid)
        };
        Ok(ColumnarValue::Array(Arc::new(passes)))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.0]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(children.pop().map_or(self, |bound| Arc::new(Self(bound))))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_sql(f)
    }
}
