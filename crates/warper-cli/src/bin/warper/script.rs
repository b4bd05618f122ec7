use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::sql::parser::{self, DFParser};

/// The largest SQL file. The 614 queries of a join benchmark take 0.2 MB.
const MAX_BYTES: u64 = 64 << 20;

pub struct Statement {
    pub parsed: Arc<parser::Statement>,
    /// Names the statement in messages.
    pub place: String,
}

/// Statements, in the order in which they run.
#[derive(Default)]
pub struct Script {
    pub statements: Vec<Statement>,
}

impl Script {
    pub fn parse(sql: &str) -> Result<Self> {
        let mut script = Self::default();
        script.add(sql, None)?;
        Ok(script)
    }

    /// A file, or a folder's `.sql` files with `2.sql` before `10.sql`.
    pub fn read(path: &Path) -> Result<Self> {
        let mut script = Self::default();
        let files = sql_files(path).with_context(|| format!("cannot read {}", path.display()))?;
        for file in files {
            let sql =
                read_text(&file).with_context(|| format!("cannot read {}", file.display()))?;
            script
                .add(&sql, Some(&file))
                .with_context(|| file.display().to_string())?;
        }
        ensure!(
            !script.statements.is_empty(),
            "{} holds no SQL statement",
            path.display()
        );
        Ok(script)
    }

    fn add(&mut self, sql: &str, file: Option<&Path>) -> Result<()> {
        let sql = sql.strip_prefix('\u{feff}').unwrap_or(sql);
        for parsed in DFParser::parse_sql(sql)? {
            let number = self.statements.len() + 1;
            let place = match file {
                Some(file) => format!("query {number}, in {}", file.display()),
                None => format!("query {number}"),
            };
            self.statements.push(Statement {
                parsed: parsed.into(),
                place,
            });
        }
        Ok(())
    }
}

fn read_text(file: &Path) -> Result<String> {
    ensure!(
        file.metadata()?.len() <= MAX_BYTES,
        "it is over {} MiB",
        MAX_BYTES >> 20
    );
    Ok(std::fs::read_to_string(file)?)
}

fn sql_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = path.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<Result<Vec<_>>>()?;
    files.retain(|file| {
        let hidden = file
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !hidden
            && file
                .extension()
                .is_some_and(|e| e.eq_ignore_ascii_case("sql"))
    });
    files.sort_by_cached_key(|file| {
        natural_order(&file.file_stem().unwrap_or_default().to_string_lossy())
    });
    Ok(files)
}

/// Sorts runs of digits by their value.
fn natural_order(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let keys = runs.map(|run| match run[0].is_ascii_digit() {
        true => {
            let digits: Vec<u8> = run.iter().copied().skip_while(|&d| d == b'0').collect();
            (digits.len(), digits)
        }
        false => (usize::MAX, run.to_ascii_lowercase()),
    });
    keys.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_in_file_names_sort_by_value() {
        let mut names = ["q10", "10a", "q2", "2b", "02a"];
        names.sort_by_key(|name| super::natural_order(name));
        assert_eq!(names, ["02a", "2b", "10a", "q2", "q10"]);
    }
}
