use std::hash::Hasher;

use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionState;
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;
use warper_core::fingerprint;

use super::version::files_of;
use super::{Reader, Table};

/// The bytes that are read at a time.
const CHUNK_BYTES: u64 = 1 << 20;

/// A hash of exactly the things that decide the rows of a table of files: its columns, how its
/// files are parsed, their paths relative to the table, and all their bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Content(u64);

impl Content {
    pub async fn read(
        table: &Table,
        provider: &ListingTable,
        session: &SessionState,
        reader: &Reader,
    ) -> Result<Self> {
        let mut parts = Vec::new();
        for (url, file) in files_of(provider, session).await? {
            let store = session.runtime_env().object_store(url)?;
            let mut hasher = XxHash3_64::new();
            for start in (0..file.size).step_by(CHUNK_BYTES as usize) {
                (reader.pace.check()).map_err(|why| DataFusionError::External(why.into()))?;
                let range = start..file.size.min(start + CHUNK_BYTES);
                hasher.write(&store.get_range(&file.location, range).await?);
            }
            // Folders can hold the values of partition columns.
            let path = Vec::from_iter(url.strip_prefix(&file.location).into_iter().flatten());
            parts.push(fingerprint(&(path, file.size, hasher.finish())));
        }
        parts.sort_unstable();
        Ok(Self(fingerprint(&(table.layout(), parts))))
    }
}
