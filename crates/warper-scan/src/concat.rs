use arrow::array::{Array, ArrayRef};
use arrow::compute::{cast, concat};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use crate::Result;

/// Concatenates pieces of one column, of which there is at least one.
///
/// If the dictionaries together have more values than their key type can index, the result gets
/// 32-bit keys.
pub fn concat_widening(pieces: &[&dyn Array]) -> Result<ArrayRef> {
    match (concat(pieces), pieces[0].data_type()) {
        (Err(ArrowError::DictionaryKeyOverflowError), own @ DataType::Dictionary(_, values)) => {
            let decoded = pieces.iter().map(|piece| cast(*piece, values));
            let decoded = decoded.collect::<Result<Vec<_>, _>>()?;
            let whole = concat(&Vec::from_iter(decoded.iter().map(AsRef::as_ref)))?;
            let wide = DataType::Dictionary(DataType::Int32.into(), values.clone());
            // Arrow's merge of dictionaries leaves some duplicates, so the values may fit after
            // all.
            Ok(cast(&whole, own).or_else(|_| cast(&whole, &wide))?)
        }
        (whole, _) => Ok(whole?),
    }
}
