//! Reads CSV as people save it.
//!
//! | File | Job |
//! | --- | --- |
//! | `clean` | checks quickly that DataFusion can read a file as it is |
//! | `sheet` | holds and tidies the cells of one that it cannot |
//! | `header` | tells the header from titles and from data |
//! | `spelling` | reads numbers and dates |

mod clean;
mod header;
mod sheet;
pub mod spelling;

use std::io::{Cursor, Read};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use object_store::ObjectStoreExt;

use self::sheet::Sheet;
use crate::Cause;
use crate::listing::Listing;

/// This much of a table is checked, and a table that is no larger is tidied if need be. It covers
/// what spreadsheets save.
const CHECKED_BYTES: usize = 32 << 20;

/// This much suggests the types, which the rest then only has to fit. Arbitrary.
const HEAD_BYTES: usize = 256 << 10;

pub enum Csv {
    /// DataFusion can read the files as they are.
    Clean(Arc<CsvFormat>),
    /// The rows of each file.
    Tidied(Vec<Vec<RecordBatch>>),
}

/// The start of one file, or all of it.
struct Text {
    name: String,
    bytes: Vec<u8>,
    is_cut: bool,
}

impl Text {
    fn records(&self, separator: u8) -> ::csv::Reader<&[u8]> {
        sheet::reader(&self.bytes, separator)
    }
}

pub async fn read(
    listing: &Listing,
    compression: FileCompressionType,
    batch_rows: usize,
) -> Result<(SchemaRef, Csv), Cause> {
    let texts = texts(listing, compression).await?;
    let is_whole = texts.len() == listing.files.len() && texts.iter().all(|text| !text.is_cut);
    let (sheet, schema) = match clean_head(&texts) {
        Some(clean) => clean,
        None => {
            let sheet = parse_all(&texts)?.tidy()?;
            let schema = sheet.schema()?;
            sheet
                .warnings()
                .for_each(|warning| tracing::warn!("{}: {warning}", texts[0].name));
            (sheet, schema)
        }
    };
    let csv = match (sheet.untidy(), is_whole) {
        (None, _) => {
            let separator = sheet.separator();
            let may_span_lines = texts
                .iter()
                .any(|text| clean::needs_quotes(text, separator));
            let format = CsvFormat::default()
                .with_has_header(true)
                .with_delimiter(separator)
                .with_file_compression_type(compression)
                .with_newlines_in_values(may_span_lines);
            Csv::Clean(Arc::new(format))
        }
        (Some(_), true) => Csv::Tidied(sheet.batches(&schema, batch_rows)?),
        (Some(cause), false) => {
            let limit = CHECKED_BYTES >> 20;
            return Err(format!("{cause}, and only CSV up to {limit} MiB is tidied").into());
        }
    };
    Ok((schema, csv))
}

/// The first [`CHECKED_BYTES`] of the table's text.
async fn texts(listing: &Listing, compression: FileCompressionType) -> Result<Vec<Text>, Cause> {
    let (mut texts, mut room) = (Vec::new(), CHECKED_BYTES);
    for file in &listing.files {
        // A file that is cut short must still show its header.
        let most = room.max(HEAD_BYTES) as u64;
        let name = listing.name(file);
        // Compressed text is no longer than the text, but for the rest of its last block.
        let range = 0..file.size.min(most + (1 << 20));
        let stored = listing.store.get_range(&file.location, range).await?;
        let mut bytes = Vec::new();
        let mut text = compression
            .convert_read(Cursor::new(stored))?
            .take(most + 1);
        (text.read_to_end(&mut bytes)).map_err(|error| format!("{name}: {error}"))?;
        let is_cut = bytes.len() as u64 > most;
        room = room.saturating_sub(bytes.len());
        texts.push(Text {
            name,
            bytes: if is_cut {
                whole_lines(&bytes).to_vec()
            } else {
                bytes
            },
            is_cut,
        });
        if room == 0 {
            break;
        }
    }
    Ok(texts)
}

/// A cut must not split a character.
fn whole_lines(bytes: &[u8]) -> &[u8] {
    let end = bytes.iter().rposition(|byte| matches!(byte, b'\n' | b'\r'));
    &bytes[..end.map_or(bytes.len(), |end| end + 1)]
}

/// The first rows and their types, if they need no tidying and all the other rows fit them.
fn clean_head(texts: &[Text]) -> Option<(Sheet, SchemaRef)> {
    let first = &texts[0].bytes;
    let head = &first[..first.len().min(HEAD_BYTES)];
    let sheet = Sheet::parse(head, head.len() < first.len())
        .ok()?
        .tidy()
        .ok()?;
    if sheet.untidy().is_some() || sheet.warnings().next().is_some() {
        return None;
    }
    let schema = sheet.schema().ok()?;
    let fit = texts.iter().all(|text| clean::fits(text, &sheet, &schema));
    fit.then_some((sheet, schema))
}

fn parse_all(texts: &[Text]) -> Result<Sheet, String> {
    let parse = |text: &Text| Sheet::parse(&text.bytes, text.is_cut);
    let named = |text: &Text, cause| format!("{}: {cause}", text.name);
    let mut all = parse(&texts[0]).map_err(|cause| named(&texts[0], cause))?;
    for text in &texts[1..] {
        let appended = parse(text).and_then(|sheet| all.append(sheet));
        appended.map_err(|cause| named(text, cause))?;
    }
    Ok(all)
}
