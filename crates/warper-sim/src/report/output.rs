use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::{Report, html};
use crate::{Result, SimError};

/// Each file of a report, with some text that identifies an earlier report's file.
const FILES: [(&str, &str); 3] = [
    ("steps.csv", "seed,setting,arm,step,phase,arrivals,"),
    ("report.json", "\"runs\": [\n    {\n      \"cell\": "),
    ("report.html", ": Warper simulation</title>"),
];

impl Report {
    /// Fails if [`Self::write`] would replace a file in `folder` that is no earlier report's.
    pub fn check_folder(folder: &Path) -> Result<()> {
        for (name, mark) in FILES {
            let path = folder.join(name);
            let cause = match fs::read(&path) {
                Ok(bytes) if String::from_utf8_lossy(&bytes).contains(mark) => continue,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => error,
                Ok(_) => std::io::Error::new(
                    ErrorKind::AlreadyExists,
                    "it is not from a simulation; move it, or choose another folder",
                ),
            };
            return Err(SimError::Io { path, cause });
        }
        Ok(())
    }

    /// Writes `steps.csv`, `report.json` and `report.html` into `folder`, which exists. It
    /// replaces only an earlier report.
    pub fn write(&self, folder: &Path) -> Result<()> {
        Self::check_folder(folder)?;
        let mut steps = csv::Writer::from_writer(Vec::new());
        let mut rows = self.runs.iter().flat_map(|run| &run.rows);
        rows.try_for_each(|row| steps.serialize(row))
            .map_err(SimError::other)?;
        let contents = [
            (steps.into_inner()).map_err(|error| SimError::other(error.into_error()))?,
            serde_json::to_vec_pretty(self).map_err(SimError::other)?,
            html::page(self)?.into_bytes(),
        ];
        FILES
            .iter()
            .zip(contents)
            .try_for_each(|((name, _), bytes)| {
                let path = folder.join(name);
                fs::write(&path, bytes).map_err(SimError::at(path))
            })
    }
}
