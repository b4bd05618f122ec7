//! Handles "narrow" dictionaries, which are those with 8- or 16-bit keys. Several batches with
//! narrow dictionaries may have more distinct values between them than one batch can hold.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array, new_null_array,
};
use datafusion::arrow::compute::{cast, take_record_batch};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::common::Result;

/// The type with each narrow dictionary in it replaced by its values.
fn decoded_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Dictionary(key, values) if key.primitive_width() < Some(4) => decoded_type(values),
        List(item) => List(decoded_field(item)),
        LargeList(item) => LargeList(decoded_field(item)),
        FixedSizeList(item, len) => FixedSizeList(decoded_field(item), *len),
        Map(entries, sorted) => Map(decoded_field(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(decoded_field).collect()),
        other => other.clone(),
    }
}

fn decoded_field(field: &FieldRef) -> FieldRef {
    let data_type = decoded_type(field.data_type());
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

pub fn decoded_schema(schema: &Schema) -> SchemaRef {
    let fields = Vec::from_iter(schema.fields().iter().map(decoded_field));
    Arc::new(Schema::new(fields))
}

pub fn is_narrow(data_type: &DataType) -> bool {
    decoded_type(data_type) != *data_type
}

/// Whether a column has a dictionary with 8- or 16-bit keys, at any depth. Concatenating such
/// batches, as a join does with its build side, may overflow the keys.
pub fn has_narrow(schema: &Schema) -> bool {
    schema.fields().iter().any(|f| is_narrow(f.data_type()))
}

/// Whether Arrow can cast the decoded values back to the narrow dictionaries of `schema`.
pub fn can_encode(schema: &Schema) -> bool {
    let types = schema.fields().iter().map(|field| field.data_type());
    let mut narrow = types.filter(|data_type| is_narrow(data_type));
    narrow.all(|narrow| cast(&new_null_array(&decoded_type(narrow), 1), narrow).is_ok())
}

/// Makes a batch of `schema` from the leading `columns`. A column whose type differs is cast, which
/// decodes or encodes its dictionary.
pub fn conform(columns: &[ArrayRef], rows: usize, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = columns.iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| match field.data_type() {
        same if same == column.data_type() => Ok(Arc::clone(column)),
        other => cast(column, other),
    });
    let columns = columns.collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let schema = Arc::clone(schema);
    Ok(RecordBatch::try_new_with_options(
        schema, columns, &options,
    )?)
}

/// Encodes a decoded batch as `schema`, halving it until the dictionaries of each piece fit.
pub fn encode(batch: &RecordBatch, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let rows = batch.num_rows() as u64;
    match conform(batch.columns(), batch.num_rows(), schema) {
        Err(_) if rows > 1 && has_narrow(schema) => {
            let mut halves = Vec::new();
            for half in [0..rows / 2, rows / 2..rows] {
                // Copy the rows, because a slice of a list array would keep all of its values.
                let half = take_record_batch(batch, &UInt64Array::from_iter_values(half))?;
                halves.extend(encode(&half, schema)?);
            }
            Ok(halves)
        }
        whole => Ok(vec![whole?]),
    }
}
