//! Classifies the error of a failed plan.

use std::error::Error;

use datafusion::common::DataFusionError;

/// Whether `error` comes from I/O or an object store. Such a fault is temporary, and is not the
/// plan's fault. A reader may have wrapped it in its own errors.
pub(super) fn is_fault_of_store(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.any(|cause| cause.is::<std::io::Error>() || cause.is::<object_store::Error>())
}

/// The name of the error's variant, such as `DivideByZero`. The message is left out, because it may
/// quote the user's data.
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
