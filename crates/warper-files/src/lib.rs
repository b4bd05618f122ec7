//! A user's Parquet and CSV files as DataFusion tables.
//!
//! A location is a path, or a URL on an object store that the session already has. It names one
//! file, or a folder of files of one kind.
//!
//! | File | Job |
//! | --- | --- |
//! | `folder` | finds the tables in a folder |
//! | `listing` | finds the files of one table |
//! | `kind` | knows files by their extensions |
//! | `csv` | checks CSV, and tidies it if need be |
//! | `partitions` | makes columns of `key=value` folders |
//! | `layout` | shows DataFusion exactly the listed files |
//! | `table` | puts these together |

mod csv;
mod folder;
mod kind;
mod layout;
mod listing;
mod partitions;
mod table;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::MemTable;
use datafusion::common::TableReference;
use datafusion::prelude::SessionContext;

pub use folder::tables_in;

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
    /// In its files, unless they are CSV that needed tidying.
    Disk,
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
        let mut table = table::open(&context.state(), name, location).await?;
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

/// Reads all the rows at `location`, in the same order every time.
pub async fn read(location: &str) -> Result<(SchemaRef, Vec<RecordBatch>), FileError> {
    let read = async {
        let config = datafusion::prelude::SessionConfig::new().with_target_partitions(1);
        let context = SessionContext::new_with_config(config);
        let table = table::open(&context.state(), "file", location).await?;
        Ok((table.schema(), context.read_table(table)?.collect().await?))
    };
    read.await.map_err(at(location))
}
