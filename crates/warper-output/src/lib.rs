//! Writes generated files into a folder that may also hold a user's own.
//!
//! A hidden manifest has the checksum, size and name of each file that was ever written there.
//! A file is replaced only if it still matches one of those lines.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

const MANIFEST: &str = ".warper-generated";

/// Why a file was not written.
#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    /// It would have replaced a user's file.
    #[error("{0} exists, and is not as Warper generated it; move it, or choose another folder")]
    NotOurs(PathBuf),
    /// The file system reported an error.
    #[error("cannot write {path}: {cause}")]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}

fn at(path: &Path) -> impl Fn(io::Error) -> OutputError {
    move |cause| OutputError::Io {
        path: path.to_owned(),
        cause,
    }
}

/// A folder in which some file names have been checked to be safe to write.
#[derive(Debug)]
pub struct OutputFolder(PathBuf);

impl OutputFolder {
    /// Claims `names` in `folder`. All are checked first, so that a refusal leaves the folder as it
    /// was.
    pub fn claim(
        folder: &Path,
        names: impl IntoIterator<Item = String>,
    ) -> Result<Self, OutputError> {
        let manifest = match fs::read_to_string(folder.join(MANIFEST)) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            other => other.map_err(at(folder))?,
        };
        for name in names {
            let path = folder.join(&name);
            let is_free = match path.symlink_metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => true,
                Err(error) => return Err(at(&path)(error)),
                Ok(file) if !file.is_file() || !manifest.contains(&name) => false,
                Ok(_) => manifest.contains(&manifest_line(&path, &name).map_err(at(&path))?),
            };
            if !is_free {
                return Err(OutputError::NotOurs(path));
            }
        }
        Ok(Self(folder.to_owned()))
    }

    /// Writes a claimed file of text.
    pub fn write(&self, name: &str, text: &str) -> Result<(), OutputError> {
        self.stream(name, |mut file| {
            (file.write_all(text.as_bytes())).map_err(at(&self.0.join(name)))
        })
    }

    /// Has `fill` write a claimed file, which appears whole or not at all.
    pub fn stream<E: From<OutputError>>(
        &self,
        name: &str,
        fill: impl FnOnce(File) -> Result<(), E>,
    ) -> Result<(), E> {
        let path = self.0.join(name);
        let file_name = path.file_name().unwrap_or_default().display();
        let unfinished = path.with_file_name(format!(".{file_name}.warper-unfinished"));
        let start = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            File::create(&unfinished)
        };
        let finish = || {
            // The manifest's line is written before the rename, so that a killed run leaves no file
            // unlisted.
            let line = manifest_line(&unfinished, name)?;
            let mut options = File::options();
            let mut manifest = (options.create(true).append(true)).open(self.0.join(MANIFEST))?;
            manifest.write_all(line.as_bytes())?;
            fs::rename(&unfinished, &path)
        };
        let written = fill(start().map_err(at(&path))?);
        let written = written.and_then(|()| Ok(finish().map_err(at(&path))?));
        written.inspect_err(|_| drop(fs::remove_file(&unfinished)))
    }
}

fn manifest_line(path: &Path, name: &str) -> io::Result<String> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
    let (mut checksum, mut size) = (crc32fast::Hasher::new(), 0);
    while let chunk @ [_, ..] = file.fill_buf()? {
        checksum.update(chunk);
        let read = chunk.len();
        file.consume(read);
        size += read;
    }
    Ok(format!("{:08x} {size} {name}\n", checksum.finalize()))
}

/// The name and text of a file for each query: `queries/q01.sql` and so on.
pub fn query_files(queries: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<(String, String)> {
    let files = queries.into_iter().zip(1..).map(|(sql, number)| {
        let sql = sql.as_ref().trim().trim_end_matches(';');
        (format!("queries/q{number:02}.sql"), format!("{sql};\n"))
    });
    files.collect()
}
