use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use arrow::datatypes::{DataType, Field, Schema};
use csv::{ByteRecord, ReaderBuilder};
use flate2::read::MultiGzDecoder;
use rayon::prelude::*;
use warper_output::OutputFolder;

use crate::folder::{self, Origin};
use crate::rows::{Cell, Rows};
use crate::{ImdbError, Result, Table};

/// Converts the Join Order Benchmark's `imdb.tgz`, or the folder of CSV files in it, to one
/// Parquet file for each table in `folder`. It does nothing if that was already done.
pub fn convert_dump(dump: &Path, folder: &Path) -> Result<()> {
    if !dump.is_dir() {
        return once(folder, &[dump], |out| convert_archive(dump, out));
    }
    let mut files = BTreeMap::new();
    for entry in dump.read_dir().map_err(ImdbError::at(dump))? {
        let path = entry.map_err(ImdbError::at(dump))?.path();
        files.extend(table_of(&path).map(|table| (table, path)));
    }
    require_all(dump, |table| files.contains_key(table))?;
    let paths: Vec<_> = files.values().map(PathBuf::as_path).collect();
    once(folder, &paths, |out| {
        files.par_iter().try_for_each(|(&table, path)| {
            convert(table, File::open(path).map_err(ImdbError::at(path))?, out)
        })
    })
}

/// Runs `convert`, unless `folder` was made from files of the same size and age as `sources`.
fn once(
    folder: &Path,
    sources: &[&Path],
    convert: impl FnOnce(&OutputFolder) -> Result<()>,
) -> Result<()> {
    let (mut bytes, mut changed) = (0, UNIX_EPOCH);
    for path in sources {
        let metadata = fs::metadata(path).map_err(ImdbError::at(path))?;
        bytes += metadata.len();
        changed = changed.max(metadata.modified().map_err(ImdbError::at(path))?);
    }
    let changed = changed.duration_since(UNIX_EPOCH).unwrap_or_default();
    let source = format!("a dump of {bytes} bytes, last changed at {changed:?}");
    if folder::holds(folder, Origin::Real, &source) {
        Ok(())
    } else {
        folder::fill(folder, Origin::Real, &source, convert)
    }
}

fn convert_archive(dump: &Path, folder: &OutputFolder) -> Result<()> {
    let unreadable = |cause: std::io::Error| {
        let cause = format!("not a whole .tgz archive ({cause})");
        ImdbError::at(dump)(std::io::Error::other(cause))
    };
    let file = File::open(dump).map_err(ImdbError::at(dump))?;
    let mut archive = tar::Archive::new(MultiGzDecoder::new(file));
    let mut found = Vec::new();
    for entry in archive.entries().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        if let Some(table) = table_of(&entry.path().map_err(unreadable)?) {
            convert(table, entry, folder)?;
            found.push(table);
        }
    }
    require_all(dump, |table| found.contains(table))
}

fn table_of(path: &Path) -> Option<Table> {
    let table = Table::named(path.file_stem()?.to_str()?)?;
    path.extension()?
        .eq_ignore_ascii_case("csv")
        .then_some(table)
}

fn require_all(dump: &Path, found: impl Fn(&Table) -> bool) -> Result<()> {
    let missing = Table::ALL.into_iter().filter(|table| !found(table));
    let files: Vec<_> = missing.map(|t| format!("{}.csv", t.name())).collect();
    if files.is_empty() {
        Ok(())
    } else {
        Err(ImdbError::Missing {
            path: dump.to_owned(),
            files,
        })
    }
}

/// Reads PostgreSQL's CSV with a backslash as the escape: no header, and NULL as nothing.
fn convert(table: Table, input: impl Read, folder: &OutputFolder) -> Result<()> {
    let mut dialect = ReaderBuilder::new();
    dialect
        .has_headers(false)
        .flexible(true)
        .escape(Some(b'\\'));
    let mut reader = dialect.from_reader(input);
    let schema = table.schema();
    folder::write_table(folder, table, |sink| {
        let mut rows = Rows::new(table, sink);
        let mut record = ByteRecord::new();
        loop {
            let line = reader.position().line();
            let fail = |cause| ImdbError::Row {
                table: table.name(),
                line,
                cause,
            };
            if !reader
                .read_byte_record(&mut record)
                .map_err(|e| fail(e.to_string()))?
            {
                return rows.finish();
            }
            let is_header = line == 1 && record[0].eq_ignore_ascii_case(b"id");
            if is_header {
                check_header(&record, &schema).map_err(fail)?;
            }
            if is_header || record.as_slice().trim_ascii().is_empty() {
                continue;
            }
            let (found, expected) = (record.len(), schema.fields().len());
            if found != expected {
                return Err(fail(format!(
                    "expected {expected} fields between commas, found {found}"
                )));
            }
            let cells = record
                .iter()
                .zip(schema.fields())
                .map(|(text, f)| cell(text, f));
            rows.push(&cells.collect::<Result<Vec<_>, _>>().map_err(fail)?)?;
        }
    })
}

/// Columns are read by position, so a header with a column in another place would silently swap
/// values.
fn check_header(header: &ByteRecord, schema: &Schema) -> Result<(), String> {
    let names = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str()));
    let place = |text: &[u8]| (names.iter()).position(|n| text.eq_ignore_ascii_case(n.as_bytes()));
    let is_misplaced =
        |(at, text): (usize, &[u8])| place(text.trim_ascii()).is_some() && place(text) != Some(at);
    if header.iter().enumerate().any(is_misplaced) {
        Err(format!("expected the columns {}", names.join(",")))
    } else {
        Ok(())
    }
}

fn cell<'a>(text: &'a [u8], field: &Field) -> Result<Cell<'a>, String> {
    let name = field.name();
    let text = str::from_utf8(text).map_err(|_| format!("{name} is not UTF-8"))?;
    match field.data_type() {
        _ if text.is_empty() && field.is_nullable() => Ok(Cell::Null),
        DataType::Int32 => match text.trim().parse() {
            Ok(value) => Ok(Cell::Int(value)),
            Err(_) => Err(format!("{name} must be a whole number, not '{text:.40}'")),
        },
        _ => Ok(Cell::Text(text)),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, RecordBatch};
    use flate2::write::GzEncoder;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
    use tempfile::{TempDir, tempdir};

    use super::*;

    const KEYWORDS: &str =
        "1,\"say \\\"hi\\\", twice\",S5\n2,\"two\nlines\",\n3,\"c:\\\\\",\n4,a\\b,\n";

    fn dump(keywords: &str) -> TempDir {
        let dump = tempdir().unwrap();
        for table in Table::ALL {
            let text = if table == Table::Keyword {
                keywords
            } else {
                ""
            };
            fs::write(dump.path().join(format!("{}.csv", table.name())), text).unwrap();
        }
        dump
    }

    fn keywords(folder: &Path) -> RecordBatch {
        let file = File::open(folder.join("keyword.parquet")).unwrap();
        ParquetRecordBatchReader::try_new(file, 100)
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
    }

    #[test]
    fn a_folder_and_its_archive_give_the_same_rows() {
        let (dump, out) = (dump(KEYWORDS), tempdir().unwrap());
        let archive = out.path().join("imdb.tgz");
        let file = GzEncoder::new(File::create(&archive).unwrap(), Default::default());
        let mut tar = tar::Builder::new(file);
        tar.append_dir_all("imdb", dump.path()).unwrap();
        tar.into_inner().unwrap().finish().unwrap();

        for (source, name) in [(dump.path(), "a"), (&archive, "b")] {
            let folder = out.path().join(name);
            convert_dump(source, &folder).unwrap();
            let batch = keywords(&folder);
            let words = Vec::from_iter(batch.column(1).as_string_view().iter().flatten());
            assert_eq!(words, ["say \"hi\", twice", "two\nlines", "c:\\", "a\\b"]);
            assert_eq!(batch.column(2).null_count(), 3);
            assert_eq!(Origin::of(&folder), Some(Origin::Real));
        }
    }

    #[test]
    fn a_dump_is_converted_again_only_when_it_changes() {
        let (dump, out) = (dump(KEYWORDS), tempdir().unwrap());
        convert_dump(dump.path(), out.path()).unwrap();
        let title = out.path().join("title.parquet");
        fs::write(&title, "untouched").unwrap();
        convert_dump(dump.path(), out.path()).unwrap();
        assert_eq!(fs::read(&title).unwrap(), b"untouched");

        fs::write(
            dump.path().join("keyword.csv"),
            "\u{feff}id,keyword,code\r\n7,x,\r\n,,\r\n",
        )
        .unwrap();
        let refusal = convert_dump(dump.path(), out.path()).unwrap_err();
        assert!(refusal.to_string().contains("title.parquet"), "{refusal}");
        fs::remove_file(&title).unwrap();
        convert_dump(dump.path(), out.path()).unwrap();
        assert_eq!(keywords(out.path()).num_rows(), 1);
    }

    #[test]
    fn a_broken_dump_is_refused_with_its_cause() {
        let out = tempdir().unwrap();
        let error = |dump: &Path| convert_dump(dump, out.path()).unwrap_err().to_string();
        assert_eq!(
            error(dump("1,a,\nx,b,\n").path()),
            "keyword.csv, line 2: id must be a whole number, not 'x'"
        );
        assert_eq!(
            error(dump("1;a;\n").path()),
            "keyword.csv, line 1: expected 3 fields between commas, found 1"
        );
        for header in ["id,phonetic_code,keyword", "id, keyword, phonetic_code"] {
            assert_eq!(
                error(dump(header).path()),
                "keyword.csv, line 1: expected the columns id,keyword,phonetic_code"
            );
        }
        assert_eq!(Origin::of(out.path()), None);
        let partial = dump(KEYWORDS);
        fs::remove_file(partial.path().join("title.csv")).unwrap();
        assert!(error(partial.path()).ends_with("it has no title.csv"));
        assert!(error(&partial.path().join("keyword.csv")).contains("not a whole .tgz archive"));
    }
}
