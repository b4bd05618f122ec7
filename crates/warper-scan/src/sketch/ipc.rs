//! Stores a sample as an Arrow IPC stream.

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serializer, de, ser};

/// For `#[serde(with = "ipc")]`.
pub fn serialize<S: Serializer>(batch: &RecordBatch, to: S) -> Result<S::Ok, S::Error> {
    let bytes = StreamWriter::try_new(Vec::new(), batch.schema_ref()).and_then(|mut writer| {
        writer.write(batch)?;
        writer.into_inner()
    });
    to.serialize_bytes(&bytes.map_err(ser::Error::custom)?)
}

/// Reads what [`serialize`] wrote.
pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<RecordBatch, D::Error> {
    let bytes = Vec::<u8>::deserialize(from)?;
    let mut reader = StreamReader::try_new(&bytes[..], None).map_err(de::Error::custom)?;
    let batch = reader
        .next()
        .ok_or(de::Error::custom("the sample is missing"))?;
    batch.map_err(de::Error::custom)
}
