use std::path::{Path, PathBuf};

use crate::kind::{Kind, NO_FILES};
use crate::{FileError, at, lakes};

/// The tables in a local folder, by name in lower case: each Parquet or CSV file, and each
/// folder that holds some.
pub fn tables_in(folder: &Path) -> Result<Vec<(String, PathBuf)>, FileError> {
    let list = || {
        let mut tables = Vec::new();
        for entry in folder.read_dir()? {
            let path = entry?.path();
            // Each file of a Delta, Iceberg or Hudi table would be mistaken for a table.
            lakes::refuse_log(&[&path.file_name().unwrap_or_default().to_string_lossy()])?;
            if holds_rows(&path) {
                tables.push((table_name(&path), path));
            }
        }
        tables.sort();
        if let Some([(name, a), (_, b)]) = tables.array_windows().find(|[a, b]| a.0 == b.0) {
            let (a, b) = (a.display(), b.display());
            return Err(format!("both {a} and {b} would be the table {name}").into());
        }
        if tables.is_empty() {
            Err(NO_FILES.into())
        } else {
            Ok(tables)
        }
    };
    list().map_err(at(folder.display()))
}

fn table_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let bare = Kind::of(&name).and_then(|kind| name.strip_suffix(&kind.extension));
    bare.unwrap_or(&stem).to_lowercase()
}

fn holds_rows(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // Links inside a folder are not followed into further folders, so a loop of them ends.
    let descends = |path: &Path| !(path.is_symlink() && path.is_dir());
    !(name.starts_with('.') || name.starts_with('_') && !name.contains('='))
        && match path.read_dir() {
            Ok(entries) => entries
                .flatten()
                .any(|entry| descends(&entry.path()) && holds_rows(&entry.path())),
            Err(_) => Kind::of(&name).is_some(),
        }
}
