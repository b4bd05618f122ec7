use std::fs::File;
use std::path::Path;

use arrow::array::RecordBatch;
use rayon::prelude::*;
use warper_output::{OutputFolder, query_files};

use crate::{Result, Table, TpchError, parquet_file, queries};

/// TPC-H at one scale factor. Generation runs on rayon's current pool.
#[derive(Clone, Copy, Debug)]
pub struct Tpch {
    scale: f64,
}

impl Tpch {
    /// Below this, there are too few suppliers for each part to have four.
    pub const MIN_SCALE: f64 = *crate::scales::TPCH.start();

    /// The largest that the specification lists.
    pub const MAX_SCALE: f64 = *crate::scales::TPCH.end();

    /// At scale 1, `lineitem` has 6 million rows.
    pub fn new(scale: f64) -> Result<Self> {
        if (Self::MIN_SCALE..=Self::MAX_SCALE).contains(&scale) {
            Ok(Self { scale })
        } else {
            Err(TpchError::Scale(scale))
        }
    }

    /// The 22 queries in order, with the specification's validation parameters.
    pub fn queries(&self) -> Vec<String> {
        queries::all(self.scale)
    }

    /// Generates a table in memory, in key order.
    pub fn batches(&self, table: Table) -> Result<Vec<RecordBatch>> {
        self.columns(table, &Vec::from_iter(0..table.schema().fields().len()))
    }

    /// Like [`Self::batches`], but only the given columns are kept.
    pub fn columns(&self, table: Table, columns: &[usize]) -> Result<Vec<RecordBatch>> {
        let parts = (0..table.parts(self.scale)).into_par_iter();
        let batches = parts.flat_map_iter(|part| table.part(self.scale, part));
        let batches = batches.map(|batch| batch?.project(columns));
        Ok(batches.collect::<Result<_, _>>()?)
    }

    /// Writes every table to `folder`, and the queries to `folder/queries/q01.sql` and so on.
    /// It writes nothing if that would replace a file that it did not write.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let queries = query_files(self.queries());
        let names = queries.iter().map(|(name, _)| name.clone());
        let folder = OutputFolder::claim(folder, names.chain(Table::ALL.map(file_name)))?;
        for (name, sql) in &queries {
            folder.write(name, sql)?;
        }
        let mut tables = Table::ALL.into_iter();
        tables.try_for_each(|table| folder.stream(&file_name(table), |to| self.stream(table, to)))
    }

    fn stream(&self, table: Table, file: File) -> Result<()> {
        let parts = table.parts(self.scale) as usize;
        parquet_file::write(file, table.schema(), parts, |part| {
            table.part(self.scale, part as i32)
        })
    }
}

fn file_name(table: Table) -> String {
    parquet_file::name(table.name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scale_out_of_range_is_refused() {
        for scale in [0.0, -1.0, f64::NAN, 1e9] {
            let error = Tpch::new(scale).unwrap_err().to_string();
            assert!(error.starts_with("the TPC-H scale must be from 0.001 to 100000"));
        }
    }
}
