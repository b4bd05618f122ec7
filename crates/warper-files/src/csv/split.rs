//! Splits CSV files among partitions without cutting a quoted value.
//!
//! DataFusion starts each partition of a file at a line end, which may lie within quotes. Only the
//! text before that line end can tell, so each part but the last is searched for quotes first.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::physical_plan::{FileGroup, FileGroupPartitioner, FileScanConfig};
use futures::future::try_join_all;
use memchr::{memchr, memchr_iter};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use twox_hash::XxHash64;

/// What one request reads, in a search for quotes and in one for a line end.
const CHUNK_BYTES: u64 = 1 << 20;
const LINE_BYTES: u64 = 16 << 10;
const MAX_REMEMBERED: usize = 4096;

/// Shares a table's files among partitions.
#[derive(Debug)]
pub struct Splitter {
    separator: u8,
    /// Hashes of the parts that are known to end between two rows, given that they start between
    /// two.
    safe_parts: Mutex<HashSet<u64>>,
}

impl Splitter {
    pub fn new(separator: u8) -> Self {
        let safe_parts = Mutex::default();
        Self {
            separator,
            safe_parts,
        }
    }

    /// The files as DataFusion would split them, unless a value would then be cut.
    pub async fn split(
        &self,
        state: &dyn Session,
        scan: &FileScanConfig,
    ) -> Result<Option<Vec<FileGroup>>> {
        let (options, partitions) = (state.config_options(), state.config().target_partitions());
        let may_split = partitions > 1
            && scan.limit.is_none()
            && options.optimizer.repartition_file_scans
            && !scan.file_compression_type.is_compressed();
        let partitioner = FileGroupPartitioner::new()
            .with_target_partitions(partitions)
            .with_repartition_file_min_size(options.optimizer.repartition_file_min_size);
        let groups = may_split.then(|| partitioner.repartition_file_groups(&scan.file_groups));
        let Some(groups) = groups.flatten() else {
            return Ok(None);
        };
        let store = state.runtime_env().object_store(&scan.object_store_url)?;
        let parts = groups.iter().flat_map(FileGroup::iter).filter_map(|part| {
            let range = part.range.as_ref()?;
            let part = Part {
                store: Arc::clone(&store),
                file: part.object_meta.clone(),
                bytes: range.start as u64..range.end as u64,
            };
            (part.bytes.end < part.file.size).then(|| self.ends_between_rows(part))
        });
        let ends_between_rows = !try_join_all(parts).await?.contains(&false);
        Ok(ends_between_rows.then_some(groups))
    }

    async fn ends_between_rows(&self, part: Part) -> Result<bool> {
        let hash = XxHash64::oneshot(0, format!("{:?} {:?}", part.file, part.bytes).as_bytes());
        if self.safe_parts.lock().contains(&hash) {
            return Ok(true);
        }
        let search = SpawnedTask::spawn(part.ends_within_quotes(self.separator)).join_unwind();
        if search
            .await
            .map_err(|error| DataFusionError::ExecutionJoin(error.into()))??
        {
            return Ok(false);
        }
        let mut safe_parts = self.safe_parts.lock();
        if safe_parts.len() >= MAX_REMEMBERED {
            safe_parts.clear();
        }
        safe_parts.insert(hash);
        Ok(true)
    }
}

/// One partition's share of a file, which has the lines that start within `bytes`.
struct Part {
    store: Arc<dyn ObjectStore>,
    file: ObjectMeta,
    bytes: Range<u64>,
}

impl Part {
    async fn ends_within_quotes(self, separator: u8) -> Result<bool> {
        let first = self.line_from(self.bytes.start).await?;
        let (end, mut quotes) = (
            self.line_from(self.bytes.end).await?,
            Quotes::new(separator),
        );
        for start in (first..end).step_by(CHUNK_BYTES as usize) {
            let range = start..end.min(start + CHUNK_BYTES);
            let text = self.store.get_range(&self.file.location, range).await?;
            match text.strip_prefix("\u{feff}".as_bytes()) {
                Some(unmarked) if start == 0 => quotes.read(unmarked),
                _ => quotes.read(&text),
            }
        }
        Ok(quotes.are_open)
    }

    /// Where the first line at or after `position` starts.
    async fn line_from(&self, position: u64) -> Result<u64> {
        let (Some(before), size) = (position.checked_sub(1), self.file.size) else {
            return Ok(0);
        };
        for start in (before..size).step_by(LINE_BYTES as usize) {
            let range = start..size.min(start + LINE_BYTES);
            let text = self.store.get_range(&self.file.location, range).await?;
            if let Some(at) = memchr(b'\n', &text) {
                return Ok(start + at as u64 + 1);
            }
        }
        Ok(size)
    }
}

/// Tracks quotes as Arrow's reader does, from the start of a row. A quote opens a value only at the
/// start of a field, or as the second of a doubled pair. So the quote in `5" nail` opens none.
struct Quotes {
    separator: u8,
    are_open: bool,
    /// Whether a quote that came next would open a value.
    may_open: bool,
}

impl Quotes {
    fn new(separator: u8) -> Self {
        Self {
            separator,
            are_open: false,
            may_open: true,
        }
    }

    fn read(&mut self, text: &[u8]) {
        let mut next = 0;
        for at in memchr_iter(b'"', text) {
            self.pass(&text[next..at]);
            (self.are_open, self.may_open) = (!self.are_open && self.may_open, self.are_open);
            next = at + 1;
        }
        self.pass(&text[next..]);
    }

    fn pass(&mut self, without_quotes: &[u8]) {
        if let Some(last) = without_quotes.last() {
            self.may_open = [self.separator, b'\n', b'\r'].contains(last);
        }
    }
}
