//! Files of SQL statements.

use std::io;
use std::path::{Path, PathBuf};

use datafusion::error::Result;
use datafusion::sql::parser::Statement;

/// The largest SQL file. The 614 queries of a join benchmark take 0.2 MB.
const MAX_BYTES: u64 = 64 << 20;

/// The statements of a script that starts in DataFusion's default dialect.
pub fn parse(script: &str) -> Result<Vec<Statement>> {
    let statements = crate::dialect::parse(script, &mut Default::default())?.into_iter();
    Ok(statements.map(|(statement, _)| statement).collect())
}

/// The text of a SQL file.
pub fn read(file: &Path) -> io::Result<String> {
    if file.metadata()?.len() > MAX_BYTES {
        let limit = MAX_BYTES >> 20;
        return Err(io::Error::other(format!("it is over {limit} MiB")));
    }
    std::fs::read_to_string(file)
}

/// A file itself, or a folder's `.sql` files with `2.sql` before `10.sql`.
pub fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = path.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    let stem = |file: &Path| file.file_stem().unwrap_or_default().display().to_string();
    files.retain(|file| {
        let extension = file.extension().unwrap_or_default();
        extension.eq_ignore_ascii_case("sql") && !stem(file).starts_with('.')
    });
    files.sort_by_cached_key(|file| natural_order(&stem(file)));
    Ok(files)
}

/// Sorts runs of digits by their value.
fn natural_order(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let keys = runs.map(|run| {
        if run[0].is_ascii_digit() {
            let digits: Vec<u8> = run.iter().copied().skip_while(|&d| d == b'0').collect();
            (digits.len(), digits)
        } else {
            (usize::MAX, run.to_ascii_lowercase())
        }
    });
    keys.collect()
}
