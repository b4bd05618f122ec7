//! The IMDb tables of the Join Order Benchmark: a loader for the real dump, and a generator.
//!
//! ```no_run
//! use warper_imdb::{Imdb, Table};
//!
//! let imdb = Imdb::new(Imdb::DEFAULT_SCALE, 1)?;
//! let titles = imdb.batches(Table::Title)?;
//! imdb.write("data/generated".as_ref())?;
//!
//! warper_imdb::convert_dump("imdb.tgz".as_ref(), "data/real".as_ref())?;
//! # Ok::<(), warper_imdb::ImdbError>(())
//! ```
//!
//! Start with `schema`, which lists the tables. `dump` converts the real data, and `generate`
//! invents data like it. Both write through `rows` and `folder`.

mod dump;
mod error;
mod folder;
mod generate;
mod queries;
mod rows;
mod scales;
mod schema;

pub use dump::convert_dump;
pub use error::{ImdbError, Result};
pub use folder::Origin;
pub use generate::Imdb;
pub use queries::QUERIES;
pub use schema::{FOREIGN_KEYS, ForeignKey, Table};
