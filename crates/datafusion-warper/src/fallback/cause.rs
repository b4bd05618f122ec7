//! What a failure says of the plan that met it.

use std::error::Error;

use datafusion::common::DataFusionError;

/// A store's fault passes, and says nothing of any plan. A reader may wrap it in its own errors.
pub(super) fn is_fault_of_store(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.any(|cause| cause.is::<std::io::Error>() || cause.is::<object_store::Error>())
}

/// The name of the error's variant, such as `DivideByZero`. Its message may quote a row.
pub(super) fn kind_of(error: &DataFusionError) -> String {
    let debug = match error.find_root() {
        DataFusionError::ArrowError(error, _) => format!("{error:?}"),
        other => format!("{other:?}"),
    };
    debug
        .chars()
        .take_while(char::is_ascii_alphanumeric)
        .collect()
}
