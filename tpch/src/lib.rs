//! The TPC-H tables, generated in process, and the 22 queries. Also the tables of TPC-DS.
//!
//! ```no_run
//! use warper_tpch::{Table, Tpch};
//!
//! let tpch = Tpch::new(0.1)?;
//! let orders = tpch.batches(Table::Orders)?;
//! tpch.write("data/tpch".as_ref())?;
//! # Ok::<(), warper_tpch::TpchError>(())
//! ```
//!
//! `tpch` and `tpcds` are the two generators. `table` and `queries` have TPC-H's tables and SQL,
//! and `parquet_file` writes a table in parallel.

mod error;
mod parquet_file;
mod queries;
mod scales;
mod table;
mod tpcds;
mod tpch;

pub use error::{Result, TpchError};
pub use table::Table;
pub use tpcds::Tpcds;
pub use tpch::Tpch;
