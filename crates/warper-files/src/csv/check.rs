//! Infers a clean table's types in one pass that keeps no row, which is many times faster than
//! tidying.
//!
//! The first rows give each column a type. A later cell that does not fit the type is added to
//! those rows, and the column is typed again. So [`Sheet`] is the only place that guesses types.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use csv::StringRecord;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::sheet::{self, SAMPLE_ROWS, Sheet};
use super::spelling::is_missing;
use super::text::CsvFile;
use super::{SMALL_BYTES, is_small, values};
use crate::Cause;

/// The most text that the first rows may take.
const MAX_HEAD_BYTES: u64 = 8 << 20;
/// Of a large table, this much is checked at the start of its files, and at its end. Arbitrary.
const START_BYTES: u64 = 1 << 20;
const END_BYTES: u64 = 64 << 10;

/// How much of a large table is checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Only its start and its end, unless those leave a type undecided.
    Ends,
    Whole,
}

pub struct Clean {
    pub schema: SchemaRef,
    pub separator: u8,
    pub warnings: Vec<String>,
    /// Whether every row was checked.
    pub is_whole: bool,
}

/// Fails if the table needs tidying, or cannot be read at all.
pub fn check(texts: &[CsvFile], extent: Extent) -> Result<Clean, Cause> {
    let (mut room, is_small) = (SMALL_BYTES, is_small(texts));
    let mut table = Table::new(&texts[0], is_small).map_err(texts[0].name_in_error())?;
    let mut is_whole = true;
    for text in texts {
        let most = match extent {
            Extent::Whole => u64::MAX,
            Extent::Ends if is_small => room,
            Extent::Ends => START_BYTES / texts.len() as u64,
        };
        let (bytes, has_ended) = table.check(text, most).map_err(text.name_in_error())?;
        room = room.saturating_sub(bytes);
        is_whole &= has_ended;
    }
    let has_open_type = table.columns.iter().any(|column| !column.has_values);
    if !is_whole && (has_open_type || !table.holds_the_end_of(&texts[texts.len() - 1])) {
        return check(texts, Extent::Whole);
    }
    let columns = table.columns.iter();
    let fields = columns.clone().map(|column| column.field.clone());
    Ok(Clean {
        schema: Arc::new(Schema::new(Vec::from_iter(fields))),
        separator: table.head.separator(),
        warnings: Vec::from_iter(columns.flat_map(|c| c.sample.warnings().first().cloned())),
        is_whole,
    })
}

struct Table {
    head: Sheet,
    columns: Vec<Column>,
    may_be_tidied: bool,
}

impl Table {
    fn new(first: &CsvFile, may_be_tidied: bool) -> Result<Self, Cause> {
        let (bytes, is_cut) = head_of(first)?;
        let head = Sheet::parse(&bytes, is_cut)?;
        if let Some(cause) = head.untidy() {
            too_large_to_tidy(cause)?;
        }
        Ok(Self {
            columns: head.columns().map(Column::new).collect::<Result<_, _>>()?,
            head,
            may_be_tidied,
        })
    }

    /// Checks the header and about `most` bytes. Returns the bytes read, and whether the file
    /// ended.
    fn check(&mut self, text: &CsvFile, most: u64) -> Result<(u64, bool), Cause> {
        let mut records = sheet::reader(text.open()?, self.head.separator());
        let mut record = StringRecord::new();
        sheet::read_record(&mut records, &mut record)?;
        if !self.head.is_headed_by(&record) {
            too_large_to_tidy("its header differs from that of the folder's first file")?;
        }
        let (mut empty_line, mut has_ended) = (None, true);
        while let Some(line) = sheet::read_record(&mut records, &mut record)? {
            // Among the rows of a table that is never tidied, an empty one is a row of NULLs.
            if sheet::is_empty(&record) {
                empty_line = empty_line.or(Some(line));
            } else if !self.may_be_tidied {
                empty_line = None;
            }
            sheet::check_width(line, record.len(), self.columns.len())?;
            if self.columns[0].field.data_type().is_numeric() {
                sheet::check_not_totals(line, &record[0])?;
            }
            for (column, cell) in self.columns.iter_mut().zip(&record) {
                if !column.holds(cell) {
                    *column = Column::new(column.sample.with_cell(line, cell))?;
                }
            }
            self.may_be_tidied &= records.position().byte() <= SMALL_BYTES;
            if records.position().byte() > most {
                has_ended = false;
                break;
            }
        }
        if has_ended && let Some(line) = empty_line {
            too_large_to_tidy(&format!("line {line} is an empty row"))?;
        }
        Ok((records.position().byte(), has_ended))
    }

    /// Whether the types fit the last rows of `last`. Totals, empty rows and the codes of a sorted
    /// file tend to be at the end.
    fn holds_the_end_of(&self, last: &CsvFile) -> bool {
        let Some(tail) = last.tail(END_BYTES) else {
            return true;
        };
        // The tail starts in the middle of a row, perhaps within quotes, so skip to the first line
        // end.
        let mut tail = BufReader::new(tail);
        tail.skip_until(b'\n').is_ok()
            && (sheet::reader(tail, self.head.separator()).into_records())
                .all(|record| record.is_ok_and(|record| self.holds(&record)))
    }

    fn holds(&self, record: &StringRecord) -> bool {
        let mut cells = self.columns.iter().zip(record);
        record.len() == self.columns.len()
            && !sheet::is_empty(record)
            && cells.all(|(column, cell)| column.holds(cell))
    }
}

struct Column {
    /// The column's first cells, and the later ones that have changed its type.
    sample: Sheet,
    field: Field,
    has_values: bool,
}

impl Column {
    fn new(sample: Sheet) -> Result<Self, Cause> {
        let sample = sample.tidy()?;
        if let Some(cause) = sample.untidy() {
            too_large_to_tidy(cause)?;
        }
        Ok(Self {
            field: sample.schema()?.field(0).clone(),
            has_values: sample.has_values(0),
            sample,
        })
    }

    fn holds(&self, cell: &str) -> bool {
        match self.field.data_type() {
            // A column of nothing but NA may yet turn out to be numbers.
            DataType::Utf8 if !self.has_values => is_missing(cell.trim()),
            data_type => values::holds(data_type, cell),
        }
    }
}

/// Users see this only if the table is not small.
fn too_large_to_tidy(cause: &str) -> Result<(), String> {
    let limit = SMALL_BYTES >> 20;
    Err(format!("{cause}, and only CSV up to {limit} MiB is tidied"))
}

/// Enough of a file to choose its separator and header, and whether it has more.
fn head_of(text: &CsvFile) -> Result<(Vec<u8>, bool), Cause> {
    let (mut head, mut line_ends) = (Vec::new(), 0);
    for byte in BufReader::new(text.open()?).bytes() {
        // A line may end in two bytes.
        if line_ends > 2 * SAMPLE_ROWS || head.len() as u64 == MAX_HEAD_BYTES {
            return Ok((head, true));
        }
        let byte = byte?;
        line_ends += usize::from(matches!(byte, b'\n' | b'\r'));
        head.push(byte);
    }
    Ok((head, false))
}
