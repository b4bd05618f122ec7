//! Reads CSV as people save it.
//!
//! A clean table is scanned from its files. A small table with titles, local number formats or the
//! like is *tidied*: its cells are rewritten and kept in memory.
//!
//! | File | Job |
//! | --- | --- |
//! | `text` | streams a file's text |
//! | `check` | finds the types of a table that DataFusion can read as it is |
//! | `format` | scans such a table, and fails at a value that its type would change |
//! | `split` | shares a file among partitions without cutting a value |
//! | `values` | says which cells a type can represent, and parses them |
//! | `sheet` | holds and tidies the cells of any other table |
//! | `header` | tells the header from titles and from data |
//! | `spelling` | reads numbers and dates |

mod check;
mod format;
mod header;
mod sheet;
pub mod spelling;
mod split;
mod text;
pub mod values;

use std::io::Read;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;

pub use self::check::Extent;
pub use self::format::StrictCsv;
use self::sheet::Sheet;
use self::text::CsvFile;
use crate::Cause;
use crate::listing::Listing;

/// A table of up to this much text is always checked whole, and is tidied if need be. The limit
/// covers the files that spreadsheets save.
const SMALL_BYTES: u64 = 32 << 20;

pub enum Csv {
    /// DataFusion can read the files as they are.
    Clean(Arc<StrictCsv>),
    /// The rows of each file.
    Tidied(Vec<Vec<RecordBatch>>),
}

pub async fn read(
    listing: &Listing,
    compression: FileCompressionType,
    extent: Extent,
    batch_rows: usize,
) -> Result<(SchemaRef, Csv), Cause> {
    let texts = CsvFile::all(listing, compression);
    let read = move || match check::check(&texts, extent) {
        Ok(clean) => {
            warn(&texts, &clean.warnings);
            let format = StrictCsv::new(clean.separator, compression, clean.is_whole);
            Ok((clean.schema, Csv::Clean(Arc::new(format))))
        }
        Err(obstacle) => {
            let sheet = parse_all(&texts)?.ok_or(obstacle)?.tidy()?;
            warn(&texts, sheet.warnings());
            let schema = sheet.schema()?;
            let files = sheet.batches(&schema, batch_rows)?;
            Ok((schema, Csv::Tidied(files)))
        }
    };
    tokio::task::spawn_blocking(read).await?
}

fn warn(texts: &[CsvFile], warnings: &[String]) {
    (warnings.iter()).for_each(|warning| tracing::warn!("{}: {warning}", texts[0].name));
}

fn is_small(texts: &[CsvFile]) -> bool {
    texts.iter().map(CsvFile::stored_bytes).sum::<u64>() <= SMALL_BYTES
}

/// `None` if the table is too large to be tidied.
fn parse_all(texts: &[CsvFile]) -> Result<Option<Sheet>, Cause> {
    if !is_small(texts) {
        return Ok(None);
    }
    let (mut files, mut room) = (Vec::new(), SMALL_BYTES);
    for text in texts {
        let mut bytes = Vec::new();
        (text.open()?.take(room + 1).read_to_end(&mut bytes)).map_err(text.name_in_error())?;
        let Some(left) = room.checked_sub(bytes.len() as u64) else {
            return Ok(None);
        };
        room = left;
        files.push(bytes);
    }
    let mut all = Sheet::parse(&files[0], false).map_err(texts[0].name_in_error())?;
    for (text, bytes) in texts.iter().zip(&files).skip(1) {
        let appended = Sheet::parse(bytes, false).and_then(|sheet| all.append(sheet));
        appended.map_err(text.name_in_error())?;
    }
    Ok(Some(all))
}
