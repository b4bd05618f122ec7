use std::fmt;
use std::fs;
use std::path::Path;

use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use warper_output::{OutputFolder, query_files};

use crate::rows::Sink;
use crate::{QUERIES, Result, Table};

/// The file that records a folder's origin. It gets its final text last, so it also shows that the
/// folder is complete.
const STAMP: &str = "ORIGIN";

/// About DuckDB's row group size, which lets a small table be read by several threads.
const ROW_GROUP_ROWS: usize = 1 << 17;

/// Where the rows in a folder came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// [`Imdb::write`](crate::Imdb::write).
    Generated,
    /// [`convert_dump`](crate::convert_dump).
    Real,
}

impl Origin {
    /// The origin of a folder that this crate finished writing.
    pub fn of(folder: &Path) -> Option<Self> {
        let stamp = fs::read_to_string(folder.join(STAMP)).ok()?;
        let mut origins = [Self::Generated, Self::Real].into_iter();
        origins.find(|origin| stamp.starts_with(&origin.to_string()))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Generated => "generated",
            Self::Real => "real",
        })
    }
}

fn file_name(table: Table) -> String {
    format!("{}.parquet", table.name())
}

/// Whether the folder holds every table, written from `source`.
pub fn holds(folder: &Path, origin: Origin, source: &str) -> bool {
    fs::read_to_string(folder.join(STAMP)).is_ok_and(|text| text == stamp(origin, source))
        && Table::ALL
            .iter()
            .all(|&t| folder.join(file_name(t)).is_file())
}

fn stamp(origin: Origin, source: &str) -> String {
    format!("{origin}: {source}\n")
}

/// Fills a folder with the queries, the tables that `write_tables` writes, and its origin.
pub fn fill(
    folder: &Path,
    origin: Origin,
    source: &str,
    write_tables: impl FnOnce(&OutputFolder) -> Result<()>,
) -> Result<()> {
    let queries = query_files(QUERIES.split_terminator(";\n"));
    let names = queries.iter().map(|(name, _)| name.clone());
    let names = names.chain(Table::ALL.map(file_name)).chain([STAMP.into()]);
    let folder = OutputFolder::claim(folder, names)?;
    folder.write(STAMP, "unfinished\n")?;
    for (name, sql) in &queries {
        folder.write(name, sql)?;
    }
    write_tables(&folder)?;
    Ok(folder.write(STAMP, &stamp(origin, source))?)
}

/// Writes the batches that `produce` yields to `folder/NAME.parquet`.
pub fn write_table(
    folder: &OutputFolder,
    table: Table,
    produce: impl FnOnce(Sink<'_>) -> Result<()>,
) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    folder.stream(&file_name(table), |file| {
        let mut writer = ArrowWriter::try_new(file, table.schema(), Some(properties.build()))?;
        produce(&mut |batch| Ok(writer.write(&batch)?))?;
        writer.close()?;
        Ok(())
    })
}
