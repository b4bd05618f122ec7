//! Writes snapshots in a local folder. `object_store`'s own conditional write needs hard links,
//! which some file systems lack, and makes files that others can read.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// An unfinished file is named for its snapshot, followed by this character and a random suffix.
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
            // `NotFound` means that a writer that is further ahead has removed this unfinished
            // file.
            ErrorKind::AlreadyExists | ErrorKind::NotFound => Ok(false),
            _ => Err(failed.error),
        },
    }
}

/// Creates `folder` so that only its owner can read it. A folder that exists keeps its permissions.
fn make_folder(folder: &Path) -> io::Result<()> {
    folder.parent().map(fs::create_dir_all).transpose()?;
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Removes the unfinished files that killed writers have left, for the snapshot names that pass
/// `is_obsolete`.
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
