//! A user's Parquet and CSV files as DataFusion tables.
//!
//! A location is a path, or a URL on an object store that the session already has. It names one
//! file, or a folder of files of one kind. Start with `table`, which calls the rest.
//!
//! | File | Job |
//! | --- | --- |
//! | `folder` | finds the tables in a folder |
//! | `listing` | finds the files of one table |
//! | `lakes` | refuses the folders of Delta, Iceberg and Hudi tables |
//! | `kind` | recognises files by their extensions |
//! | `csv` | checks CSV, and tidies it if need be |
//! | `partitions` | makes columns of `key=value` folders |
//! | `layout` | shows DataFusion exactly the listed files |
//! | `table` | puts these together |

mod csv;
mod folder;
mod kind;
mod lakes;
mod layout;
mod listing;
mod partitions;
mod table;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::ArrowError;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::listing::ListingTable;
use datafusion::prelude::SessionContext;

pub use folder::tables_in;

use crate::csv::{Extent, StrictCsv};

/// Why a location could not be read as a table.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {location}: {cause}")]
pub struct FileError {
    location: String,
    cause: Cause,
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

fn at(location: impl ToString) -> impl FnOnce(Cause) -> FileError {
    let location = location.to_string();
    |cause| FileError { location, cause }
}

/// Where a table's rows stay between queries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// In its files, unless they are CSV that needed tidying. A large CSV table gets its types
    /// from a part of its rows, and a scan fails at a later row that does not fit them.
    Disk,
    /// Like `Disk`, but every row of CSV is read first, so that the types fit them all.
    CheckedDisk,
    /// In memory, spread over the session's partitions.
    Memory,
}

/// Registers the files at `location` as the table `name`, which is taken as written.
pub async fn register(
    context: &SessionContext,
    name: &str,
    location: &str,
    storage: Storage,
) -> Result<(), FileError> {
    let register = async {
        let extent = match storage {
            Storage::Disk => Extent::Ends,
            Storage::CheckedDisk | Storage::Memory => Extent::Whole,
        };
        let mut table = table::open(&context.state(), name, location, extent).await?;
        if storage == Storage::Memory {
            let state = context.state();
            let partitions = Some(state.config().target_partitions());
            table = Arc::new(MemTable::load(table, partitions, &state).await?);
        }
        context.register_table(TableReference::bare(name), table)?;
        Ok(())
    };
    register.await.map_err(at(location))
}

/// Whether `table` is CSV whose types were inferred from only some of its rows.
pub fn is_partly_checked(table: &dyn TableProvider) -> bool {
    let format = (table.downcast_ref::<ListingTable>()).map(|files| &files.options().format);
    let csv = format.and_then(|format| format.downcast_ref::<StrictCsv>());
    csv.is_some_and(|csv| !csv.is_checked_whole)
}

/// Whether `error` may come from a row of `table` that was not used to infer its types. Registering
/// the table with [`Storage::CheckedDisk`] then either reads that row or says what is wrong with
/// it.
pub fn may_lack_check(
    table: &dyn TableProvider,
    error: &(dyn std::error::Error + 'static),
) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    is_partly_checked(table)
        && causes.any(|cause| matches!(cause.downcast_ref(), Some(ArrowError::CsvError(_))))
}

/// Reads all the rows at `location`, in the same order every time.
pub async fn read(location: &str) -> Result<(SchemaRef, Vec<RecordBatch>), FileError> {
    let read = async {
        let config = datafusion::prelude::SessionConfig::new().with_target_partitions(1);
        let context = SessionContext::new_with_config(config);
        let table = table::open(&context.state(), "file", location, Extent::Whole).await?;
        Ok((table.schema(), context.read_table(table)?.collect().await?))
    };
    read.await.map_err(at(location))
}
