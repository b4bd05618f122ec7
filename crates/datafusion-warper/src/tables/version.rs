use std::sync::{Arc, Weak};

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::{MemTable, TableProvider};
use datafusion::execution::SessionState;
use foldhash::HashMap;
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};
use warper_core::fingerprint;

use super::info::shielded;
use super::{ReadFailure, TableInfo};

/// The fraction of a table that a change is assumed to touch, if its real extent is unknown.
pub(crate) const UNKNOWN_SHARE: f64 = 0.1;
/// A commit is assumed to touch this fraction of the table beyond what files and sizes show, since
/// it may delete or update rows in place.
const UNSEEN_SHARE: f64 = 0.005;

/// A table's content, as the hash and size of each file or batch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Version(Vec<(u64, u64)>);

impl Version {
    /// Files are known by path, size and time of change, and batches by their values.
    pub async fn read(
        provider: &dyn TableProvider,
        session: &SessionState,
        hashes: &mut BatchHashes,
    ) -> Result<Self> {
        if let Some(files) = provider.downcast_ref::<ListingTable>() {
            return Self::of_files(files, session).await;
        }
        if provider.is::<MemTable>() {
            let plan = provider.scan(session, None, &[], None).await?;
            let source = plan
                .downcast_ref::<DataSourceExec>()
                .map(DataSourceExec::data_source);
            let memory = source.and_then(|source| source.downcast_ref::<MemorySourceConfig>());
            let batches = memory
                .iter()
                .flat_map(|memory| memory.partitions())
                .flatten();
            return hashes.refresh(batches).map(Self);
        }
        let statistics = provider.statistics();
        let size =
            statistics.map(|s| [s.num_rows, s.total_byte_size].map(|n| n.get_value().copied()));
        let bytes = size.and_then(|[_, bytes]| bytes).unwrap_or(1);
        Ok(Self(vec![(fingerprint(&size), bytes as u64)]))
    }

    /// The version of a table that the app describes, and that has this many `columns`. It is a
    /// copy of `earlier` if there has been no new commit.
    pub fn described(info: &TableInfo, columns: usize, earlier: Option<&Self>) -> Self {
        let commit = commit_hash(info, info.version);
        if let Some(same) = earlier.filter(|earlier| earlier.is_commit(commit)) {
            return same.clone();
        }
        let files = info.files.as_ref().and_then(|list| shielded(list.as_ref()));
        let (parts, unseen) = match (files, info.rows) {
            (Some(files), _) => {
                let files = files.iter().map(|file| (fingerprint(file), file.1));
                (files.collect(), UNSEEN_SHARE)
            }
            (None, Some(rows)) => {
                let bytes = rows.saturating_mul(8 * columns as u64);
                (vec![(0, bytes)], UNSEEN_SHARE)
            }
            (None, None) => (vec![(0, 1000)], UNKNOWN_SHARE),
        };
        let mut version = Self(parts);
        (version.0).push((commit, (unseen * version.bytes()).ceil() as u64));
        version
    }

    fn is_commit(&self, commit: u64) -> bool {
        self.0.last().is_some_and(|last| last.0 == commit)
    }

    /// The fraction of the table's rows that have changed since this version, if the app lists its
    /// commits.
    pub fn changed_by_commits(&self, info: &TableInfo) -> Option<f64> {
        let (rows, commits) = (info.rows?, shielded(info.commits.as_deref()?)?);
        let mut later = commits.iter();
        later.find(|(version, _)| self.is_commit(commit_hash(info, *version)))?;
        let changed: f64 = later.map(|(_, rows)| *rows as f64).sum();
        Some((changed / rows.max(1) as f64).min(1.0))
    }

    async fn of_files(table: &ListingTable, session: &SessionState) -> Result<Self> {
        let files = files_of(table, session).await?;
        let parts = files.iter().map(|(_, file)| {
            let changed = file.last_modified.timestamp_nanos_opt();
            let identity = (file.location.as_ref(), file.size, changed, &file.e_tag);
            (fingerprint(&identity), file.size)
        });
        Ok(Self(parts.collect()))
    }

    /// Whether the two versions have parts of the same sizes, so that one could be a copy of the
    /// other.
    pub fn has_sizes_of(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|v| v.0.iter().map(|(_, bytes)| bytes).sorted());
        own.eq(other)
    }

    /// A hash that is the same for the same rows, however they are split into batches.
    pub fn fingerprint(&self) -> u64 {
        let hashes = self.0.iter().map(|(hash, _)| *hash);
        hashes.fold(0, u64::wrapping_add)
    }

    pub fn bytes(&self) -> f64 {
        self.0.iter().map(|(_, bytes)| *bytes as f64).sum()
    }

    /// The fraction of the table that was added since `earlier`, or the fraction that was removed
    /// if that is larger.
    pub fn changed_since(&self, earlier: &Self) -> f64 {
        let mut balance = HashMap::<u64, f64>::default();
        for (version, sign) in [(self, 1.0), (earlier, -1.0)] {
            for &(hash, bytes) in &version.0 {
                *balance.entry(hash).or_default() += sign * bytes as f64;
            }
        }
        let side = |sign: f64| balance.values().map(|b| (b * sign).max(0.0)).sum::<f64>();
        side(1.0).max(side(-1.0)) / self.bytes().max(earlier.bytes()).max(1.0)
    }
}

fn commit_hash(info: &TableInfo, version: i128) -> u64 {
    fingerprint(&(&info.identity, version))
}

/// Each file of a table, with the URL that it was found under.
pub(super) async fn files_of<'a>(
    table: &'a ListingTable,
    session: &SessionState,
) -> Result<Vec<(&'a ListingTableUrl, ObjectMeta)>> {
    let mut all = Vec::new();
    for url in table.table_paths() {
        // Opening a pipe would block, and reading it would take the app's rows.
        if let Ok(path) = url.get_url().to_file_path()
            && url.scheme() == "file"
            && (path.metadata()).is_ok_and(|file| !file.is_file() && !file.is_dir())
        {
            return Err(DataFusionError::External(ReadFailure::NotRegular.into()));
        }
        let store = session.runtime_env().object_store(url)?;
        let extension = &table.options().file_extension;
        let mut files = (url.list_all_files(session, store.as_ref(), extension)).await?;
        while let Some(file) = files.try_next().await? {
            all.push((url, file));
        }
    }
    Ok(all)
}

/// The hash and size of each batch of a table in memory, so that only new batches are read.
#[derive(Default)]
pub(crate) struct BatchHashes(HashMap<Vec<usize>, HashedBatch>);

#[derive(Clone)]
struct HashedBatch {
    part: (u64, u64),
    /// Keeps other arrays from reusing the addresses that are this batch's key.
    _columns: Vec<Weak<dyn Array>>,
}

impl BatchHashes {
    fn refresh<'a>(
        &mut self,
        batches: impl Iterator<Item = &'a RecordBatch>,
    ) -> Result<Vec<(u64, u64)>> {
        let mut known = std::mem::take(&mut self.0);
        let parts = batches.map(|batch| {
            let columns = batch.columns().iter();
            let addresses: Vec<_> = columns.map(|c| Arc::as_ptr(c).addr()).collect();
            let hashed = known
                .remove(&addresses)
                .map_or_else(|| hash_batch(batch), Ok)?;
            let part = hashed.part;
            self.0.insert(addresses, hashed);
            Ok(part)
        });
        parts.collect()
    }
}

fn hash_batch(batch: &RecordBatch) -> Result<HashedBatch> {
    let mut rows = vec![0; batch.num_rows()];
    create_hashes(batch.columns(), &RandomState::default(), &mut rows)?;
    let hash = rows
        .iter()
        .fold(0u64, |sum, row| sum.wrapping_add(fingerprint(row)));
    let widths = batch
        .columns()
        .iter()
        .map(|c| c.data_type().primitive_width().unwrap_or(32));
    Ok(HashedBatch {
        part: (hash, (widths.sum::<usize>() * batch.num_rows()) as u64),
        _columns: batch.columns().iter().map(Arc::downgrade).collect(),
    })
}
