use std::io::{Cursor, Read};
use std::sync::Arc;

use csv::{ErrorKind, ReaderBuilder, StringRecord, WriterBuilder};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::csv::reader::Format;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use itertools::Itertools;

use super::header::{self, Row};
use super::spelling::{DATE_FORMATS, NUMBER_FORMATS, date, is_code, is_missing, number};
use super::values;
use crate::Cause;

/// In order of preference, when several fit equally well.
const SEPARATORS: [u8; 4] = *b"\t;|,";

/// The rows that choose the separator and the header. Arbitrary.
pub const SAMPLE_ROWS: usize = 200;

type Result<T, E = String> = std::result::Result<T, E>;

/// The cells of a CSV table.
pub struct Sheet {
    separator: u8,
    header: Vec<String>,
    rows: Vec<Row>,
    /// How many of the rows each file gave.
    files: Vec<usize>,
    warnings: Vec<String>,
    /// The first reason why DataFusion would not read the file as it is.
    untidy: Option<String>,
}

pub fn reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true);
    builder.delimiter(separator).from_reader(text)
}

/// Reads the next record, and gives its line.
pub fn read_record(
    records: &mut csv::Reader<impl Read>,
    record: &mut StringRecord,
) -> Result<Option<u64>> {
    let read = records.read_record(record);
    let line = record.position().map_or(0, |position| position.line());
    match read {
        Ok(is_read) if !record.as_slice().contains('\0') => Ok(is_read.then_some(line)),
        Ok(_) => Err(format!(
            "line {line} is not UTF-8 text, since it has a NUL byte; save the file as CSV UTF-8"
        )),
        Err(error) if !matches!(error.kind(), ErrorKind::Utf8 { .. }) => Err(error.to_string()),
        _ => Err(format!(
            "line {line} is not UTF-8; save the file as CSV UTF-8"
        )),
    }
}

pub fn is_empty(record: &StringRecord) -> bool {
    record.as_slice().chars().all(char::is_whitespace)
}

pub fn check_width(line: u64, fields: usize, width: usize) -> Result<()> {
    if fields == width {
        Ok(())
    } else {
        Err(format!(
            "line {line} has {fields} fields, but the header has {width}"
        ))
    }
}

/// Fails if a row is a row of totals. `first` is its first cell, in a column of numbers.
pub fn check_not_totals(line: u64, first: &str) -> Result<()> {
    if first.trim().eq_ignore_ascii_case("total") {
        Err(format!("line {line} is a row of totals; delete it"))
    } else {
        Ok(())
    }
}

/// How many of the first rows have as many fields as the first row that has several.
fn agreement(bytes: &[u8], separator: u8) -> usize {
    let rows = reader(bytes, separator)
        .into_byte_records()
        .take(SAMPLE_ROWS);
    let widths: Vec<_> = rows.flatten().map(|row| row.len()).collect();
    let split: Vec<_> = widths.iter().filter(|&&width| width > 1).collect();
    let same = |width| split.iter().filter(|other| *other == width).count();
    // The real separator also splits the header, so a character that occurs only inside values
    // scores less.
    let most = split.iter().map(same).max().unwrap_or(0);
    if 2 * most >= widths.len() || most > 1 {
        most
    } else {
        0
    }
}

impl Sheet {
    /// Finds the separator and the header. If `cut`, the last row is incomplete.
    pub fn parse(bytes: &[u8], cut: bool) -> Result<Self> {
        let separators = SEPARATORS.into_iter().rev();
        let best = separators.max_by_key(|&separator| agreement(bytes, separator));
        let separator = best.filter(|&s| agreement(bytes, s) > 0).unwrap_or(b',');
        let mut sheet = Self::new(separator, Vec::new(), Vec::new());
        let (mut records, mut record) = (reader(bytes, separator), StringRecord::new());
        loop {
            let read = read_record(&mut records, &mut record);
            if cut && records.position().byte() == bytes.len() as u64 {
                break;
            }
            match read? {
                None => break,
                Some(line) if is_empty(&record) => {
                    sheet.note(|| format!("line {line} is an empty row"));
                }
                Some(line) => sheet.rows.push(Row {
                    line,
                    cells: record.iter().map(String::from).collect(),
                }),
            }
        }
        sheet.take_header()?;
        sheet.name_columns()?;
        sheet.files.push(sheet.rows.len());
        Ok(sheet)
    }

    fn new(separator: u8, header: Vec<String>, rows: Vec<Row>) -> Self {
        Self {
            separator,
            header,
            rows,
            files: Vec::new(),
            warnings: Vec::new(),
            untidy: None,
        }
    }

    /// Each column as a sheet of its own.
    pub fn columns(&self) -> impl Iterator<Item = Self> {
        self.header.iter().enumerate().map(|(column, name)| {
            let rows = self.rows.iter().map(|row| Row {
                line: row.line,
                cells: vec![row.cells[column].clone()],
            });
            Self::new(self.separator, vec![name.clone()], rows.collect())
        })
    }

    /// A sheet of one column, with one more cell.
    pub fn with_cell(&self, line: u64, cell: &str) -> Self {
        let cells = vec![cell.to_owned()];
        let rows = self.rows.iter().cloned().chain([Row { line, cells }]);
        Self::new(self.separator, self.header.clone(), rows.collect())
    }

    fn note(&mut self, cause: impl FnOnce() -> String) {
        self.untidy.get_or_insert_with(cause);
    }

    fn take_header(&mut self) -> Result<()> {
        let titles = header::find(&self.rows[..self.rows.len().min(SAMPLE_ROWS)])?;
        let header = self.rows.remove(titles);
        let title = self.rows.drain(..titles).next().map(|row| row.line);
        if let Some(title) = title {
            self.note(|| format!("line {title} is a title above the header"));
            let line = header.line;
            (self.warnings).push(format!(
                "line {line} is the header, and those above are skipped"
            ));
        }
        self.header = header.cells;

        let width = self.header.len();
        (self.rows.iter()).try_for_each(|row| check_width(row.line, row.cells.len(), width))?;
        if let [first, .., last] = &self.rows[..]
            && first.cells[0].parse::<f64>().is_ok()
        {
            check_not_totals(last.line, &last.cells[0])?;
        }
        if width > 1 && self.header[1..].iter().all(|name| name.starts_with(' ')) {
            let cells = self.rows.iter_mut().flat_map(|row| &mut row.cells);
            cells.for_each(|cell| *cell = cell.trim_start().to_owned());
        }
        Ok(())
    }

    /// A column with no name is dropped if it is empty, and else named for its place.
    fn name_columns(&mut self) -> Result<()> {
        for column in (0..self.header.len()).rev() {
            let name = self.header[column].trim().to_owned();
            if name.is_empty() && !self.has_values(column) {
                self.note(|| format!("column {} is empty", column + 1));
                self.header.remove(column);
                (self.rows.iter_mut()).for_each(|row| drop(row.cells.remove(column)));
                continue;
            }
            if name != self.header[column] {
                self.note(|| format!("the name '{name}' has spaces around it"));
            }
            self.header[column] = column_name(&name, column);
        }
        match self.header.iter().duplicates().next() {
            Some(name) => Err(format!("two columns are named '{name}'")),
            None => Ok(()),
        }
    }

    pub fn is_headed_by(&self, record: &StringRecord) -> bool {
        let names = record.iter().enumerate();
        (names.map(|(column, name)| column_name(name, column))).eq(self.header.iter().cloned())
    }

    pub fn has_values(&self, column: usize) -> bool {
        self.cells(column).next().is_some()
    }

    /// Adds the rows of another file of the same table.
    pub fn append(&mut self, other: Self) -> Result<()> {
        if other.header != self.header {
            return Err("its columns differ from those of the folder's first file".into());
        }
        self.rows.extend(other.rows);
        self.files.extend(other.files);
        Ok(())
    }

    /// The line and trimmed text of each cell of a column that has a value.
    fn cells(&self, column: usize) -> impl Iterator<Item = (u64, &str)> + Clone {
        let cells = self
            .rows
            .iter()
            .map(move |row| (row.line, row.cells[column].trim()));
        cells.filter(|(_, cell)| !is_missing(cell))
    }

    /// Rewrites columns of numbers and dates in the spelling that DataFusion reads.
    pub fn tidy(mut self) -> Result<Self> {
        for column in 0..self.header.len() {
            let cells = || self.cells(column).map(|(_, cell)| cell);
            if cells().any(is_code) {
                continue;
            }
            let numbers = NUMBER_FORMATS
                .into_iter()
                .map(|(point, group)| cells().map(|cell| number(cell, point, group)).collect());
            let dates = DATE_FORMATS.iter().map(|format| {
                cells()
                    .map(|cell| date(cell, format))
                    .collect::<Option<Vec<_>>>()
            });
            let mut readings = numbers.chain(dates).flatten();
            let Some(reading) = readings.find(|reading| !reading.is_empty()) else {
                drop(readings);
                self.warnings.extend(self.stray_text(column));
                continue;
            };
            // If nothing says otherwise, 1.234 has a decimal point, as it does in SQL.
            let plain = cells().eq(&reading);
            if let Some(other) = readings.find(|other| !plain && *other != reading) {
                let differs = reading.iter().zip(&other).zip(self.cells(column));
                let mut differs = differs.filter(|((a, b), _)| a != b);
                if let Some(((a, b), (line, cell))) = differs.next() {
                    let name = &self.header[column];
                    return Err(format!(
                        "line {line}: '{cell}' in {name} could be {a} or {b}; write it as one of those"
                    ));
                }
            }
            let mut reading = reading.into_iter();
            for row in 0..self.rows.len() {
                let (line, cell) = (self.rows[row].line, &mut self.rows[row].cells[column]);
                // A scan reads these as NULL too, so they are no reason to tidy.
                if is_missing(cell.trim()) {
                    cell.clear();
                    continue;
                }
                let clean = reading.next().unwrap_or_default();
                if *cell != clean {
                    let cell = std::mem::replace(cell, clean.clone());
                    self.note(|| format!("line {line} has '{cell}' for '{clean}'"));
                }
            }
        }
        Ok(self)
    }

    /// A warning if a few cells, such as a row of units or a typo, turn a column of numbers into
    /// text.
    fn stray_text(&self, column: usize) -> Option<String> {
        let cells = self.cells(column);
        let mut texts = cells.filter(|(_, cell)| number(cell, '.', ',').is_none());
        let are_few = 4 * texts.clone().count() <= self.cells(column).count();
        if !are_few {
            return None;
        }
        let ((line, _), name) = (texts.next()?, &self.header[column]);
        Some(format!(
            "the column {name} is read as text, because line {line} has no number"
        ))
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn separator(&self) -> u8 {
        self.separator
    }

    pub fn untidy(&self) -> Option<&str> {
        self.untidy.as_deref()
    }

    /// The types that Arrow infers, but text for a column in which that type would change a cell,
    /// as it would a postcode.
    pub fn schema(&self) -> Result<SchemaRef, Cause> {
        let text = Cursor::new(self.to_csv(&self.rows)?);
        let (schema, _) = Format::default()
            .with_header(true)
            .infer_schema(text, None)?;
        let fields = schema.fields().iter().enumerate().map(|(column, field)| {
            let field = field.as_ref().clone();
            let holds = |row: &Row| values::holds(field.data_type(), &row.cells[column]);
            if self.rows.iter().all(holds) {
                field
            } else {
                field.with_data_type(DataType::Utf8)
            }
        });
        Ok(Arc::new(Schema::new(fields.collect_vec())))
    }

    /// The rows of each file.
    pub fn batches(&self, schema: &SchemaRef, size: usize) -> Result<Vec<Vec<RecordBatch>>, Cause> {
        let mut rest = &self.rows[..];
        let files = self.files.iter().map(|&count| {
            let rows;
            (rows, rest) = rest.split_at(count);
            let reader = datafusion::arrow::csv::ReaderBuilder::new(Arc::clone(schema));
            let reader = reader.with_header(true).with_batch_size(size);
            Ok(reader
                .build(Cursor::new(self.to_csv(rows)?))?
                .try_collect()?)
        });
        files.collect()
    }

    fn to_csv(&self, rows: &[Row]) -> csv::Result<Vec<u8>> {
        let mut writer = WriterBuilder::new().from_writer(Vec::new());
        writer.write_record(&self.header)?;
        for row in rows {
            writer.write_record(&row.cells)?;
        }
        writer
            .into_inner()
            .map_err(|error| error.into_error().into())
    }
}

/// DataFusion names the columns of a file with no header in the same way.
fn column_name(name: &str, column: usize) -> String {
    match name {
        "" => format!("column_{}", column + 1),
        name => name.to_owned(),
    }
}
