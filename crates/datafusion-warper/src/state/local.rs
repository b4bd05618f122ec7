//! Writes snapshots in a local folder. `object_store`'s own conditional write needs hard links,
//! which some file systems lack, and makes files that others can read.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// Separates a snapshot's name from the random end that it has until it is whole.
const UNFINISHED: char = '#';

/// Makes a private file, whole or not at all. False if another writer got there first.
pub(super) fn create(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<bool> {
    make_folder(folder)?;
    let prefix = format!("{name}{UNFINISHED}");
    let mut file = tempfile::Builder::new()
        .prefix(&prefix)
        .tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(folder.join(name)) {
        Ok(_) => {
            // Not every system can sync a folder.
            File::open(folder).and_then(|folder| folder.sync_all()).ok();
            Ok(true)
        }
        Err(failed) => match failed.error.kind() {
            // A writer that is ahead removes unfinished files.
            ErrorKind::AlreadyExists | ErrorKind::NotFound => Ok(false),
            _ => Err(failed.error),
        },
    }
}

/// A new folder is private. One that exists keeps the permissions that its owner chose.
fn make_folder(folder: &Path) -> io::Result<()> {
    folder.parent().map(fs::create_dir_all).transpose()?;
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Removes what killed writers left of the snapshots whose names pass `is_obsolete`.
pub(super) fn remove_unfinished(
    folder: &Path,
    is_obsolete: impl Fn(&str) -> bool,
) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        let unfinished = name.to_str().and_then(|name| name.split_once(UNFINISHED));
        if unfinished.is_some_and(|(name, _)| is_obsolete(name))
            && let Err(error) = fs::remove_file(entry.path())
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    Ok(())
}

/// The path without `..`, which object stores refuse. It need not exist yet.
pub(super) fn absolute(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().find(|part| part.exists()).unwrap_or(&path);
    let mut resolved = existing.canonicalize()?;
    resolved.extend(path.components().skip(existing.components().count()));
    Ok(resolved)
}
