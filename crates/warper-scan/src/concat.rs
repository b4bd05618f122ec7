use arrow::array::{Array, ArrayRef};
use arrow::compute::{cast, concat};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use crate::Result;

/// Concatenates pieces of one column, of which there is at least one.
///
/// Dictionaries that have more values between them than their keys can number get 32-bit keys.
pub fn concat_widening(pieces: &[&dyn Array]) -> Result<ArrayRef> {
    match (concat(pieces), pieces[0].data_type()) {
        (Err(ArrowError::DictionaryKeyOverflowError), own @ DataType::Dictionary(_, values)) => {
            let decoded = pieces.iter().map(|piece| cast(*piece, values));
            let decoded = decoded.collect::<Result<Vec<_>, _>>()?;
            let whole = concat(&Vec::from_iter(decoded.iter().map(AsRef::as_ref)))?;
            let wide = DataType::Dictionary(DataType::Int32.into(), values.clone());
            // Arrow's merge leaves some repeats, so the values may fit after all.
            Ok(cast(&whole, own).or_else(|_| cast(&whole, &wide))?)
        }
        (whole, _) => Ok(whole?),
    }
}
