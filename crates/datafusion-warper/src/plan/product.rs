//! The function that early grouping uses to multiply a value by row counts.
//!
//! DataFusion's own `*` does not fit. It lets a count wrap around unnoticed, and it fails on a
//! decimal overflow where `sum` would wrap around and still end at the right total.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, Int64Array, PrimitiveArray,
};
use datafusion::arrow::compute::binary;
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type, i256,
};
use datafusion::common::{DataFusionError, Result, ScalarValue, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

/// A join has more rows than a `BIGINT` can count. No other plan would finish it either.
#[derive(Debug, thiserror::Error)]
#[error("overflow: a join gives more rows than a BIGINT can count")]
pub(crate) struct CountOverflow;

impl CountOverflow {
    /// Whether `error` is this overflow. The check is by message, because a cluster's worker passes
    /// on nothing else.
    pub fn caused(error: &DataFusionError) -> bool {
        error.find_root().to_string().contains(&Self.to_string())
    }
}

/// What happens when a product of row counts reaches `i64::MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Product {
    /// The count stays at `i64::MAX`, since a later join may still drop its group.
    Capped,
    /// The query fails with a [`CountOverflow`].
    Checked,
}

impl Product {
    pub const ALL: [Self; 2] = [Self::Capped, Self::Checked];

    pub fn function(self) -> Arc<ScalarUDF> {
        Arc::new(ScalarUDF::new_from_impl(self))
    }

    /// `value` times all `counts`. The product wraps around just as a sum of that many copies of
    /// `value` would. `result` is the type of `value`, but may have another precision.
    pub fn of(self, value: Expr, counts: &[Expr], result: &DataType) -> Result<Expr> {
        let arguments = [lit(ScalarValue::new_zero(result)?), value].into_iter();
        Ok((self.function()).call(arguments.chain(counts.iter().cloned()).collect()))
    }

    /// The product of `counts` alone.
    pub fn of_counts(self, counts: &[Expr], result: &DataType) -> Result<Expr> {
        self.of(lit(ScalarValue::new_one(result)?), counts, result)
    }
}

impl ScalarUDFImpl for Product {
    fn name(&self) -> &str {
        match self {
            Self::Capped => "warper_capped_product",
            Self::Checked => "warper_product",
        }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> =
            LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match arguments {
            [result, _, ..] => Ok(result.clone()),
            _ => internal_err!("{} needs a type and a value", self.name()),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (rows, result) = (call.number_rows, call.return_type());
        let [_, value, counts @ ..] = &call.args[..] else {
            return internal_err!("{} needs a type and a value", self.name());
        };
        let mut weights: Option<Int64Array> = None;
        for count in counts {
            let count = capped(&count.to_array(rows)?)?;
            weights = Some(match weights {
                Some(weights) => binary(&weights, &count, i64::saturating_mul)?,
                None => count,
            });
        }
        let weights = weights.unwrap_or_else(|| Int64Array::from_value(1, rows));
        // `contains` is fast, but also sees the values under NULLs, so `any` confirms a hit.
        if *self == Self::Checked
            && weights.values().contains(&i64::MAX)
            && weights.iter().any(|weight| weight == Some(i64::MAX))
        {
            return Err(DataFusionError::External(Box::new(CountOverflow)));
        }
        let factors = (&value.to_array(rows)?, &weights, result);
        let product = match result {
            DataType::Int64 => times::<Int64Type>(factors, |count| count),
            DataType::UInt64 => times::<UInt64Type>(factors, |count| count as u64),
            DataType::Float64 => times::<Float64Type>(factors, |count| count as f64),
            DataType::Decimal128(..) => times::<Decimal128Type>(factors, i128::from),
            DataType::Decimal256(..) => times::<Decimal256Type>(factors, i256::from),
            other => internal_err!("{} cannot give {other}", self.name()),
        };
        product.map(ColumnarValue::Array)
    }
}

/// The type in which counts are summed. It has room for any number of capped counts.
pub(crate) const SUMMED_COUNT: DataType = DataType::Decimal128(38, 0);

fn capped(counts: &ArrayRef) -> Result<Int64Array> {
    match counts.data_type() {
        DataType::Int64 => Ok(counts.as_primitive().clone()),
        &SUMMED_COUNT => {
            let sums = counts.as_primitive::<Decimal128Type>();
            Ok(sums.unary(|sum| i64::try_from(sum).unwrap_or(i64::MAX)))
        }
        other => internal_err!("a count of rows has the type {other}"),
    }
}

fn times<T: ArrowPrimitiveType>(
    (values, weights, result): (&ArrayRef, &Int64Array, &DataType),
    convert: impl Fn(i64) -> T::Native,
) -> Result<ArrayRef> {
    let Some(values) = values.as_primitive_opt::<T>() else {
        return internal_err!("a product of {} cannot give {result}", values.data_type());
    };
    let product: PrimitiveArray<T> = binary(values, weights, |value, weight| {
        value.mul_wrapping(convert(weight))
    })?;
    Ok(Arc::new(product.with_data_type(result.clone())))
}
