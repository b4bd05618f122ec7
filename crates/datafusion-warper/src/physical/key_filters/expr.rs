use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};

use super::exchange::Exchange;

/// If more than this fraction of a batch passes, the whole batch is let through. Copying the
/// passing rows would cost more than it saves.
const MOST_PASSING: f64 = 0.85;

/// A predicate that wraps one expression, so that DataFusion neither splits nor rewrites it.
#[derive(Debug)]
pub(crate) struct ScanTest {
    inner: PhysicalExprRef,
    kind: Kind,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    /// Tests whether the expression's value may be among a build side's keys. If the exchange sends
    /// only a bound, every row passes, and the bound is used for pruning.
    Keys(Arc<Exchange>),
    /// Evaluates a conjunction as one predicate, so that the Parquet reader makes only one pass. It
    /// prunes nothing.
    Together,
    /// Passes every row, but the expression still prunes row groups and pages. Pruning sees the
    /// values of its scalar subqueries.
    PruneOnly,
}

impl Kind {
    pub fn around(self, inner: PhysicalExprRef) -> PhysicalExprRef {
        Arc::new(ScanTest { inner, kind: self })
    }

    fn id(&self) -> u64 {
        match self {
            Self::Keys(exchange) => exchange.id(),
            Self::Together => 0,
            Self::PruneOnly => 1,
        }
    }
}

impl ScanTest {
    /// The wrapped conjunction, if this is a `Kind::Together`.
    #[cfg(not(feature = "df55"))]
    pub fn conjuncts(&self) -> Option<&PhysicalExprRef> {
        matches!(self.kind, Kind::Together).then_some(&self.inner)
    }

    /// Whether this gives the same result as the wrapped expression. The other kinds may pass any
    /// row.
    #[cfg(any(feature = "proto", feature = "df55"))]
    pub fn is_exact(&self) -> bool {
        matches!(self.kind, Kind::Together)
    }
}

impl PartialEq for ScanTest {
    fn eq(&self, other: &Self) -> bool {
        self.inner.eq(&other.inner) && self.kind.id() == other.kind.id()
    }
}

impl Eq for ScanTest {}

impl Hash for ScanTest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.inner, self.kind.id()).hash(state);
    }
}

impl fmt::Display for ScanTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Keys(exchange) if exchange.is_bound() => {
                write!(f, "prune({} BY {})", self.inner, exchange.key)
            }
            Kind::Keys(exchange) => write!(f, "{} IN keys({})", self.inner, exchange.key),
            Kind::Together => write!(f, "({})", self.inner),
            Kind::PruneOnly => write!(f, "prune({})", self.inner),
        }
    }
}

impl PhysicalExpr for ScanTest {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(matches!(self.kind, Kind::Together))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        match &self.kind {
            Kind::Together => return self.inner.evaluate(batch),
            Kind::Keys(exchange) if let Some(set) = exchange.keys() => {
                // A computed key may fail on a row that would never have reached the join. So after
                // an error, the whole batch passes.
                let keys = self
                    .inner
                    .evaluate(batch)
                    .and_then(|own| own.into_array(batch.num_rows()));
                if let Ok(keys) = keys
                    && *keys.data_type() == exchange.key_type
                {
                    let found = set.test(&keys)?;
                    if found.count_set_bits() as f64 <= MOST_PASSING * keys.len() as f64 {
                        return Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(found))));
                    }
                }
            }
            _ => {}
        }
        Ok(ColumnarValue::Scalar(ScalarValue::Boolean(Some(true))))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.inner]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(self.kind.clone().around(children.swap_remove(0)))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }

    /// The expression that DataFusion uses to prune by statistics.
    fn snapshot(&self) -> Result<Option<PhysicalExprRef>> {
        Ok(match &self.kind {
            Kind::Keys(exchange) => exchange.bound_on(&self.inner),
            Kind::Together => None,
            Kind::PruneOnly => Some(with_subquery_values(Arc::clone(&self.inner))?),
        })
    }

    fn expression_id(&self) -> Option<u64> {
        matches!(self.kind, Kind::Keys(_)).then(|| self.kind.id())
    }
}

/// `expr` with a literal in place of each subquery that has run.
fn with_subquery_values(expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
    let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
    let known = expr.transform_up(|part| {
        if part.is::<ScalarSubqueryExpr>()
            && let Ok(ColumnarValue::Scalar(value)) = part.evaluate(&no_rows)
        {
            return Ok(Transformed::yes(lit(value)));
        }
        Ok(Transformed::no(part))
    });
    Ok(known?.data)
}
