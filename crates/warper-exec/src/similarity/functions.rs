use std::any::{Any, TypeId};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use warper_core::Metric;
use warper_vector::{VectorError, distances, supports};

use super::failed;

/// `manhattan_distance`, `angular_distance`, `hamming_distance` and `jaccard_distance`.
pub fn distance_functions() -> Vec<Arc<ScalarUDF>> {
    let functions = [
        ("manhattan_distance", Metric::Manhattan),
        ("angular_distance", Metric::Angular),
        ("hamming_distance", Metric::Hamming),
        ("jaccard_distance", Metric::Jaccard),
    ];
    let function = |(name, metric)| {
        let signature = Signature::user_defined(Volatility::Immutable);
        Arc::new(ScalarUDF::from(Distance {
            name,
            metric,
            signature,
        }))
    };
    functions.map(function).into()
}

/// Whether `function` is one of [`distance_functions`].
pub fn is_distance_function(function: &ScalarUDF) -> bool {
    implementation(function).is::<Distance>()
}

fn implementation(function: &ScalarUDF) -> &dyn Any {
    function.inner().as_ref()
}

/// The metrics of DataFusion's built-in distance functions. They are recognised by type and not by
/// name, because an app can register its own function under a built-in name.
static BUILT_IN: LazyLock<Vec<(TypeId, Metric)>> = LazyLock::new(|| {
    let with_metric = |function: Arc<ScalarUDF>| {
        let metric = match function.name() {
            "array_distance" => Metric::Euclidean,
            "cosine_distance" => Metric::Cosine,
            "inner_product" => Metric::InnerProduct,
            "levenshtein" => Metric::Edit,
            _ => return None,
        };
        Some((implementation(&function).type_id(), metric))
    };
    let functions = SessionStateDefaults::default_scalar_functions();
    functions.into_iter().filter_map(with_metric).collect()
});

/// The metric that a function computes; for the inner product, its negation.
pub fn metric_of(function: &ScalarUDF) -> Option<Metric> {
    let function = implementation(function);
    let built_in = || BUILT_IN.iter().find(|(id, _)| *id == function.type_id());
    let own = function.downcast_ref::<Distance>().map(|own| own.metric);
    own.or_else(|| Some(built_in()?.1))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Distance {
    name: &'static str,
    metric: Metric,
    signature: Signature,
}

impl ScalarUDFImpl for Distance {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Arguments are taken as they are, so that a column of 32-bit floats is not copied.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let fits = |data_type: &DataType| data_type.is_null() || supports(self.metric, data_type);
        match take_function_args::<2, _>(self.name, types)?
            .into_iter()
            .find(|t| !fits(t))
        {
            Some(wrong) => plan_err!("{}", VectorError::Type(self.metric, wrong.clone())),
            None => Ok(types.to_vec()),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.metric {
            Metric::Hamming => DataType::Int64,
            _ => DataType::Float64,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let args = take_function_args::<2, _>(self.name, &call.args)?;
        if args.iter().any(|arg| arg.data_type().is_null()) {
            return ScalarValue::try_new_null(call.return_type()).map(ColumnarValue::Scalar);
        }
        let [left, right]: [Result<ArrayRef>; 2] = args.map(|arg| match arg {
            ColumnarValue::Array(array) => Ok(Arc::clone(array)),
            ColumnarValue::Scalar(scalar) => scalar.to_array(),
        });
        let distances = distances(self.metric, &left?, &right?).map_err(failed)?;
        let distances = cast(&distances, call.return_type())?;
        Ok(match args {
            [ColumnarValue::Scalar(_), ColumnarValue::Scalar(_)] => {
                ColumnarValue::Scalar(ScalarValue::try_from_array(&distances, 0)?)
            }
            _ => ColumnarValue::Array(distances),
        })
    }
}
