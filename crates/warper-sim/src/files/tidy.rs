//! Reads CSV as people save it.

use chrono::{Datelike, NaiveDate, NaiveTime};
use csv::{ByteRecord, ReaderBuilder, StringRecord, WriterBuilder};

/// In order of preference, when several fit equally well.
const SEPARATORS: [u8; 4] = *b"\t;|,";

/// The rows that choose the separator and the header. Arbitrary.
const SAMPLE_ROWS: usize = 200;

const DATE_FORMATS: [&str; 13] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%B-%Y",
    "%d %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%d/%B/%Y",
];

const TIME_FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

/// How R, spreadsheets and databases write a missing number or date.
const MISSING: [&str; 6] = ["", "NA", "N/A", "#N/A", "NULL", "\\N"];

const CURRENCIES: [char; 4] = ['$', '€', '£', '¥'];

type Result<T> = std::result::Result<T, String>;

/// The cells of a CSV table.
pub struct Sheet {
    separator: u8,
    header: Vec<String>,
    /// Each row's line and cells.
    rows: Vec<(u64, Vec<String>)>,
    /// The first reason why DataFusion would not read the file as it is.
    untidy: Option<String>,
}

fn reader(bytes: &[u8], separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true);
    builder.delimiter(separator).from_reader(bytes)
}

/// How many of the first rows have as many fields as the first row that has several.
fn agreement(bytes: &[u8], separator: u8) -> usize {
    let rows = reader(bytes, separator)
        .into_byte_records()
        .take(SAMPLE_ROWS);
    let widths: Vec<_> = rows.flatten().map(|row| row.len()).collect();
    let split: Vec<_> = widths.iter().filter(|&&width| width > 1).collect();
    let same = |width| split.iter().filter(|other| *other == width).count();
    // The header is split too, so a separator inside the values alone scores less.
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
        let records = reader(bytes, separator).into_byte_records();
        let mut records: Vec<ByteRecord> = records.flatten().collect();
        records.truncate(records.len().saturating_sub(usize::from(cut)));

        let mut sheet = Self {
            separator,
            header: Vec::new(),
            rows: Vec::new(),
            untidy: None,
        };
        for record in records {
            let line = record.position().map_or(0, |position| position.line());
            let record = StringRecord::from_byte_record(record)
                .ok()
                .filter(|record| !record.as_slice().contains('\0'))
                .ok_or_else(|| format!("line {line} is not UTF-8; save the file as CSV UTF-8"))?;
            match record.iter().all(|cell| cell.trim().is_empty()) {
                true => sheet.note(|| format!("line {line} is an empty row")),
                false => sheet
                    .rows
                    .push((line, record.iter().map(String::from).collect())),
            }
        }
        sheet.take_header()?;
        Ok(sheet)
    }

    fn note(&mut self, cause: impl FnOnce() -> String) {
        self.untidy.get_or_insert_with(cause);
    }

    fn take_header(&mut self) -> Result<()> {
        let filled = |cells: &[String]| cells.iter().filter(|c| !c.trim().is_empty()).count();
        let sample = || self.rows.iter().take(SAMPLE_ROWS);
        let widest = sample().map(|(_, cells)| filled(cells)).max();
        let widest = widest.ok_or("the file is empty")?;
        // A title fills one cell, or under half of them. A header may leave one unnamed.
        let is_header = |(_, cells): &(u64, Vec<String>)| {
            let unnamed_index = cells.len() == 2 && cells[0].is_empty();
            unnamed_index || (2 * filled(cells) > widest && filled(cells) >= widest.min(2))
        };
        let titles = sample().position(is_header).unwrap_or(0);
        if titles > 0 {
            let line = self.rows[0].0;
            self.note(|| format!("line {line} is a title above the header"));
        }
        (_, self.header) = self.rows.drain(..=titles).next_back().unwrap_or_default();

        let width = self.header.len();
        if let Some((line, cells)) = self.rows.iter().find(|(_, cells)| cells.len() != width) {
            let fields = cells.len();
            return Err(format!(
                "line {line} has {fields} fields, but the header has {width}"
            ));
        }
        if let Some((line, cells)) = self.rows.last()
            && cells[0].trim().eq_ignore_ascii_case("total")
            && self.rows[0].1[0].parse::<f64>().is_ok()
        {
            return Err(format!("line {line} is a row of totals; delete it"));
        }
        if width > 1 && self.header[1..].iter().all(|name| name.starts_with(' ')) {
            let cells = self.rows.iter_mut().flat_map(|(_, cells)| cells);
            cells.for_each(|cell| *cell = cell.trim_start().to_owned());
        }
        for column in (0..width).rev() {
            let name = self.header[column].trim().to_owned();
            if name.is_empty() && self.cells(column).next().is_none() {
                self.note(|| format!("column {} is empty", column + 1));
                self.header.remove(column);
                self.rows
                    .iter_mut()
                    .for_each(|(_, cells)| drop(cells.remove(column)));
            } else if self.header[..column]
                .iter()
                .any(|other| other.trim() == name)
            {
                return Err(format!("two columns are named '{name}'"));
            } else if name != self.header[column] {
                self.note(|| format!("the name '{name}' has spaces around it"));
                self.header[column] = name;
            }
        }
        Ok(())
    }

    /// Adds the rows of another file of the same table.
    pub fn append(&mut self, other: Self) -> Result<()> {
        if other.header != self.header {
            return Err("its columns differ from those of the folder's first file".into());
        }
        let mixed = (other.separator != self.separator).then(|| "the separators differ".into());
        self.untidy = self.untidy.take().or(other.untidy).or(mixed);
        self.rows.extend(other.rows);
        Ok(())
    }

    /// The line and trimmed text of each cell of a column that has a value.
    fn cells(&self, column: usize) -> impl Iterator<Item = (u64, &str)> + Clone {
        let cells = self
            .rows
            .iter()
            .map(move |(line, cells)| (*line, cells[column].trim()));
        cells.filter(|(_, cell)| !is_missing(cell))
    }

    /// Rewrites columns of numbers and dates in the spelling that DataFusion reads.
    pub fn tidy(mut self) -> Result<Self> {
        for column in 0..self.header.len() {
            let cells = || self.cells(column).map(|(_, cell)| cell);
            let numbers = [('.', ','), (',', '.')]
                .into_iter()
                .map(|(point, group)| cells().map(|cell| number(cell, point, group)).collect());
            let dates = DATE_FORMATS.iter().map(|format| {
                cells()
                    .map(|cell| date(cell, format))
                    .collect::<Option<Vec<_>>>()
            });
            let mut readings = numbers.chain(dates).flatten();
            let Some(reading) = readings.find(|reading| !reading.is_empty()) else {
                self.warn_of_stray_text(column);
                continue;
            };
            // 1.234 with nothing to say otherwise is what it is everywhere in SQL.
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
                let (line, cell) = (self.rows[row].0, &mut self.rows[row].1[column]);
                let clean = match is_missing(cell.trim()) {
                    true => String::new(),
                    false => reading.next().unwrap_or_default(),
                };
                if *cell != clean {
                    let cell = std::mem::replace(cell, clean.clone());
                    self.note(|| format!("line {line} has '{cell}' for '{clean}'"));
                }
            }
        }
        Ok(self)
    }

    /// A row of units or one mistyped cell turns a column of numbers into text.
    fn warn_of_stray_text(&self, column: usize) {
        let mut texts = self
            .cells(column)
            .filter(|(_, cell)| number(cell, '.', ',').is_none());
        if 4 * texts.clone().count() <= self.cells(column).count()
            && let Some((line, _)) = texts.next()
        {
            let name = &self.header[column];
            tracing::warn!("the column {name} is read as text, because line {line} has no number");
        }
    }

    pub fn separator(&self) -> u8 {
        self.separator
    }

    pub fn untidy(&self) -> Option<&str> {
        self.untidy.as_deref()
    }

    pub fn to_csv(&self) -> csv::Result<Vec<u8>> {
        let mut writer = WriterBuilder::new().from_writer(Vec::new());
        writer.write_record(&self.header)?;
        for (_, cells) in &self.rows {
            writer.write_record(cells)?;
        }
        writer
            .into_inner()
            .map_err(|error| error.into_error().into())
    }
}

fn is_missing(cell: &str) -> bool {
    MISSING
        .iter()
        .any(|missing| cell.eq_ignore_ascii_case(missing))
}

/// Turns the minus sign, and the full-width forms that East Asian keyboards type, into ASCII.
fn narrow(cell: &str) -> String {
    let ascii = |c| match c {
        '−' => '-',
        '！'..='～' => char::from((c as u32 - '！' as u32) as u8 + b'!'),
        other => other,
    };
    cell.chars().map(ascii).collect()
}

/// A number with the given decimal point and thousands separator, spelled plainly.
fn number(cell: &str, point: char, group: char) -> Option<String> {
    let cell = narrow(cell).replace(CURRENCIES, "");
    let bracketed = cell
        .strip_prefix('(')
        .and_then(|cell| cell.strip_suffix(')'));
    let negated = bracketed
        .or(cell.strip_suffix('-'))
        .map(|cell| format!("-{cell}"));
    let cell = negated.as_deref().unwrap_or(&cell).trim();
    let (whole, fraction) = cell
        .split_once(point)
        .map_or((cell, None), |(w, f)| (w, Some(f)));
    let groups: Vec<_> = whole.split([group, '\u{a0}', '\u{202f}', '\'']).collect();
    let lead = groups[0].trim_start_matches(['-', '+']);
    let grouped = (1..=3).contains(&lead.len())
        && !lead.starts_with('0')
        && groups[1..].iter().all(|digits| digits.len() == 3);
    let mut plain = groups.concat();
    plain.extend(fraction.map(|fraction| format!(".{fraction}")));
    ((groups.len() == 1 || grouped) && plain.parse::<f64>().is_ok()).then_some(plain)
}

/// A date in the given format, with or without a time, in ISO 8601.
fn date(cell: &str, format: &str) -> Option<String> {
    let cell = narrow(cell);
    let (date, rest) = NaiveDate::parse_and_remainder(&cell, format).ok()?;
    // Two digits do not say which century is meant, and 1.2.3 is a version.
    if date.year() < 1000 {
        return None;
    }
    let Some(separator) = rest.chars().next() else {
        return Some(date.to_string());
    };
    let text = rest.strip_prefix([' ', 'T'])?;
    let mut times = TIME_FORMATS
        .iter()
        .map(|format| NaiveTime::parse_from_str(text, format));
    let time = times.find_map(|time| time.ok())?;
    // Keep an ISO timestamp as it is, digit for digit.
    let iso = format == DATE_FORMATS[0] && text.starts_with(&time.to_string()[..8]);
    Some(match iso && !text.ends_with(['M', 'm']) {
        true => format!("{date}{separator}{text}"),
        false => format!("{date} {time}"),
    })
}
