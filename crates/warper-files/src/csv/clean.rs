//! One pass that keeps no cell, and is many times faster than tidying.

use csv::StringRecord;
use datafusion::arrow::compute::kernels::cast_utils::{Parser, string_to_timestamp_nanos};
use datafusion::arrow::datatypes::{DataType, Date32Type, Schema, TimeUnit};

use super::Text;
use super::sheet::Sheet;
use super::spelling::{is_plain_float, is_plain_integer};

/// Whether `text` has the header of `head`, and only values that its types hold as they are.
pub fn fits(text: &Text, head: &Sheet, schema: &Schema) -> bool {
    let fields = schema.fields().iter().enumerate();
    // A column of nothing but NA may yet turn out to be numbers.
    let types = fields.map(|(at, field)| match head.has_values(at) {
        true => field.data_type(),
        false => &DataType::Null,
    });
    let types: Vec<_> = types.collect();
    let (mut records, mut record) = (text.records(head.separator()), StringRecord::new());
    let has_header = records.read_record(&mut record).is_ok() && head.is_headed_by(&record);
    if !has_header || text.bytes.contains(&0) {
        return false;
    }
    loop {
        match records.read_record(&mut record) {
            Ok(true) => {}
            Ok(false) => return true,
            Err(_) => return false,
        }
        let is_cut = text.is_cut && records.position().byte() == text.bytes.len() as u64;
        let is_clean = record.len() == types.len()
            && record.iter().any(|cell| !cell.trim().is_empty())
            && record.iter().zip(&types).all(|(cell, of)| holds(of, cell));
        if !is_clean && !is_cut {
            return false;
        }
    }
}

fn holds(data_type: &DataType, cell: &str) -> bool {
    match data_type {
        _ if cell.is_empty() => true,
        DataType::Utf8 => true,
        DataType::Int64 => is_plain_integer(cell.as_bytes()),
        DataType::Float64 => is_plain_float(cell.as_bytes()),
        DataType::Boolean => ["true", "false"]
            .iter()
            .any(|b| cell.eq_ignore_ascii_case(b)),
        DataType::Date32 => cell.len() == "2024-01-31".len() && Date32Type::parse(cell).is_some(),
        DataType::Timestamp(unit, _) => {
            let step = match unit {
                TimeUnit::Second => 1_000_000_000,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1_000,
                TimeUnit::Nanosecond => 1,
            };
            string_to_timestamp_nanos(cell).is_ok_and(|nanos| nanos % step == 0)
        }
        _ => false,
    }
}

/// Whether any value must be quoted. A later one may then span lines, so that the file cannot be
/// split among threads.
pub fn needs_quotes(text: &Text, separator: u8) -> bool {
    let special = [separator, b'"', b'\n', b'\r'];
    let mut records = text.records(separator).into_byte_records().flatten();
    text.bytes.contains(&b'"')
        && records.any(|record| record.as_slice().iter().any(|byte| special.contains(byte)))
}
