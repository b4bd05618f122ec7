//! Generates IMDb's tables, calibrated to published figures.
//!
//! Row counts, NULL shares, distinct counts and deciles are those of Hilprecht and Binnig (PVLDB
//! 15(11)). Counts by year, kind, role and type are JOB-light's (Kipf et al., CIDR 2019). What
//! neither gives, such as the words and their shares, is invented.
//!
//! | File | Job |
//! | --- | --- |
//! | `draw` | Random draws |
//! | `fan_out` | How many rows of a table each title or person gets |
//! | `title` | The hidden traits of a title, which tie the tables together |
//! | `titles` | The titles, and their other names |
//! | `credits` | Companies, keywords and links |
//! | `facts` | Facts about titles, and their ratings |
//! | `people` | People, characters and casts |
//! | `lookups`, `words` | The small tables, and the vocabulary |

mod credits;
mod draw;
mod facts;
mod fan_out;
mod lookups;
mod people;
mod title;
mod titles;
mod words;

use std::fmt;
use std::path::Path;

use arrow::array::RecordBatch;
use rayon::prelude::*;

use crate::folder::{self, Origin};
use crate::rows::{Rows, Sink};
use crate::{ImdbError, Result, Table};
use draw::Draw;
use title::Title;

/// Generated IMDb data. The same scale and seed give the same rows.
pub struct Imdb {
    scale: f64,
    seed: u64,
    titles: Vec<Title>,
}

impl Imdb {
    /// A scale at which the Join Order Benchmark's 113 queries take half a minute on 2 cores.
    pub const DEFAULT_SCALE: f64 = 0.1;

    /// Enough for every table to have some rows.
    pub const MIN_SCALE: f64 = *crate::scales::IMDB.start();

    /// The `id` of `cast_info` must fit 32 bits.
    pub const MAX_SCALE: f64 = *crate::scales::IMDB.end();

    /// At scale 1, every table has as many rows as the real one.
    pub fn new(scale: f64, seed: u64) -> Result<Self> {
        if !(Self::MIN_SCALE..=Self::MAX_SCALE).contains(&scale) {
            return Err(ImdbError::Scale(scale));
        }
        let mut imdb = Self {
            scale,
            seed,
            titles: Vec::new(),
        };
        imdb.titles = titles::invent(imdb.rows(Table::Title), &mut imdb.draw(u64::MAX));
        Ok(imdb)
    }

    /// Generates a table in memory.
    pub fn batches(&self, table: Table) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        self.generate(table, &mut |batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok(batches)
    }

    /// Streams each table to `folder/NAME.parquet` on rayon's current pool, and writes
    /// [`QUERIES`](crate::QUERIES) to `folder/queries`. It writes nothing if that would replace
    /// a file that it did not write.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let source = format!("scale {}, seed {}", self.scale, self.seed);
        folder::fill(folder, Origin::Generated, &source, |out| {
            let write = |table| folder::write_table(out, table, |sink| self.generate(table, sink));
            let tables = Table::ALL.into_par_iter();
            tables.with_max_len(1).try_for_each(write)
        })
    }

    fn generate(&self, table: Table, sink: Sink<'_>) -> Result<()> {
        let fill = match table {
            Table::AkaName => people::aka_name,
            Table::AkaTitle => titles::aka_title,
            Table::CastInfo => people::cast_info,
            Table::CharName => people::char_name,
            Table::CompanyName => credits::company_name,
            Table::CompleteCast => people::complete_cast,
            Table::Keyword => credits::keyword,
            Table::MovieCompanies => credits::movie_companies,
            Table::MovieInfo => facts::movie_info,
            Table::MovieInfoIdx => facts::movie_info_idx,
            Table::MovieKeyword => credits::movie_keyword,
            Table::MovieLink => credits::movie_link,
            Table::Name => people::name,
            Table::PersonInfo => people::person_info,
            Table::Title => titles::title,
            lookup => return lookups::generate(lookup, sink),
        };
        let mut rows = Rows::new(table, sink);
        fill(self, &mut self.draw(table as u64), &mut rows)?;
        rows.finish()
    }

    fn draw(&self, stream: u64) -> Draw {
        Draw::new(self.seed, stream)
    }

    fn scaled(&self, real: usize) -> usize {
        (real as f64 * self.scale).round() as usize
    }

    fn rows(&self, table: Table) -> usize {
        self.scaled(table.real_rows())
    }
}

impl fmt::Debug for Imdb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut imdb = f.debug_struct("Imdb");
        imdb.field("scale", &self.scale).field("seed", &self.seed);
        imdb.finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::datatypes::Int32Type;

    use super::*;
    use crate::FOREIGN_KEYS;

    fn count(imdb: &Imdb, table: Table) -> usize {
        imdb.batches(table)
            .unwrap()
            .iter()
            .map(RecordBatch::num_rows)
            .sum()
    }

    #[test]
    fn tables_have_their_share_of_the_real_rows() {
        let imdb = Imdb::new(0.002, 1).unwrap();
        for table in Table::ALL {
            let expected = match table.real_rows() {
                lookup @ ..=113 => lookup,
                _ => imdb.rows(table),
            };
            let rows = count(&imdb, table);
            assert!(
                rows.abs_diff(expected) <= expected / 10,
                "{table:?}: {rows}"
            );
        }
    }

    #[test]
    fn every_foreign_key_names_a_row() {
        let imdb = Imdb::new(Imdb::MIN_SCALE, 2).unwrap();
        for key in FOREIGN_KEYS {
            let ids = 1..=count(&imdb, key.references) as i32;
            for batch in imdb.batches(key.table).unwrap() {
                let mut values = batch[key.column]
                    .as_primitive::<Int32Type>()
                    .iter()
                    .flatten();
                assert!(values.all(|id| ids.contains(&id)), "{key:?}");
            }
        }
    }

    #[test]
    fn the_seed_decides_the_rows() {
        let cast = |seed| {
            Imdb::new(0.001, seed)
                .unwrap()
                .batches(Table::CastInfo)
                .unwrap()
        };
        assert!(cast(1) == cast(1) && cast(1) != cast(2));
    }
}
