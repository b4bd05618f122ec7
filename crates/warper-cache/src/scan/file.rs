//! Gives each row group of a file to the cache, or to DataFusion's reader.
//!
//! DataFusion's reader also takes over whenever the cache meets an error, so that the user sees
//! only the errors that DataFusion would give.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_optimizer::pruning::FilePruner;
use datafusion::physical_plan::metrics::Count;
use futures::{StreamExt, TryStreamExt};

use super::eligible::is_eligible;
use super::group::{GroupScan, Input};
use super::groups::Groups;
use super::layout::with_partition_values;
use super::open::OpenFile;
use super::output::Output;
use super::partition::{Batches, Scan};
use super::request::Lookups;
use crate::block::BLOCK_ROWS;
use crate::entries::Lookup;
use crate::key::{Stamp, StoredFile};

pub(super) async fn open(scan: Arc<Scan>, file: PartitionedFile) -> Result<Batches> {
    let Ok(Some(reading)) = FileScan::open(&scan, &file).await else {
        return scan.read_as_stock(file).await;
    };
    let batches = futures::stream::try_unfold(Box::new(reading), |mut reading| async {
        Ok(reading.next().await?.map(|batch| (batch, reading)))
    });
    Ok(batches.boxed())
}

/// Whether the store still has the listed version of the file. The store is asked only if the cache
/// has a use for the file.
#[derive(Clone, Copy, PartialEq)]
enum Version {
    Unasked,
    Confirmed(Stamp),
    /// The version was not confirmed, so DataFusion's reader reads the rest of the file.
    Doubted,
}

struct FileScan {
    file: OpenFile,
    groups: Groups,
    version: Version,
    /// Row groups that DataFusion's reader is to read before `served`.
    unserved: Option<ParquetAccessPlan>,
    stock: Option<Batches>,
    served: Option<GroupScan>,
    /// A row group that has been looked up, and is read after `unserved` and `served`.
    waiting: Option<(usize, Vec<Lookup>)>,
    output: Output,
}

impl FileScan {
    /// `None` if the cache has no part in reading the file.
    async fn open(scan: &Arc<Scan>, listed: &PartitionedFile) -> Result<Option<Self>> {
        if !is_eligible(listed) {
            return Ok(None);
        }
        let Some(version) = StoredFile::listed(scan.store_key.clone(), &listed.object_meta) else {
            return Ok(None);
        };
        let source = scan.parquet();
        let predicate = (source.filter()).map(|own| with_partition_values(source, listed, own));
        let predicate = predicate.transpose()?;
        let declared = source.table_schema().file_schema();
        let pruner = (predicate.clone())
            .and_then(|predicate| FilePruner::try_new(predicate, declared, listed, Count::new()));
        if pruner.map_or(Ok(false), |mut pruner| pruner.should_prune())? {
            return Ok(None);
        }
        let file = OpenFile::new(scan, listed, version).await?;
        if file.layout.parts.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            groups: Groups::new(&file, predicate)?,
            file,
            version: Version::Unasked,
            unserved: None,
            stock: None,
            served: None,
            waiting: None,
            output: Output::new(&scan.schema, scan.batch_size),
        }))
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.output.pop() {
                return Ok(Some(batch));
            } else if let Some(stock) = &mut self.stock {
                match stock.try_next().await? {
                    Some(batch) => return Ok(Some(batch)),
                    None => self.stock = None,
                }
            } else if let Some(groups) = self.unserved.take() {
                let file = self.file.listed.clone().with_extension(groups);
                self.stock = Some(self.file.scan.read_as_stock(file).await?);
            } else if self.served.is_some() {
                let started = Instant::now();
                self.serve_block()?;
                self.file.scan.compute.add_elapsed(started);
                // Yield now and then, since a selective filter may give no rows for many blocks.
                tokio::task::coop::consume_budget().await;
            } else if let Some((group, lookups)) = self.waiting.take() {
                self.start(group, lookups).await;
            } else if !self.look_ahead() {
                return Ok(None);
            }
        }
    }

    /// Finds the next row group that the cache can help with, and returns whether any row group is
    /// left to read. The row groups before it go to DataFusion's reader all at once, since that
    /// reader is slow to start.
    fn look_ahead(&mut self) -> bool {
        while let Some(group) = self.groups.next(&self.file) {
            let (file, source) = (&self.file, &self.file.scan.planned);
            let lookups = Vec::from_iter(file.layout.parts.iter().map(|part| {
                let (key, bytes) = file.entry(group, part);
                (source.entries).look_up(&key, bytes, source.request.statement)
            }));
            let is_wanted = lookups.iter().any(|own| matches!(own, Lookup::Wanted));
            let is_held = |part: usize| matches!(lookups[part], Lookup::Held(_));
            if self.version != Version::Doubted && (is_wanted || self.holds_enough(is_held)) {
                self.waiting = Some((group, lookups));
                return true;
            }
            self.pass_by(group);
        }
        self.unserved.is_some()
    }

    /// Whether enough columns are cached to serve a row group. Unless all tested columns are,
    /// DataFusion's reader may do better by skipping pages.
    fn holds_enough(&self, is_held: impl Fn(usize) -> bool) -> bool {
        let layout = &self.file.layout;
        (0..layout.parts.len()).any(&is_held) && layout.tested_parts().all(&is_held)
    }

    async fn start(&mut self, group: usize, lookups: Vec<Lookup>) {
        let is_whole = lookups.iter().all(|own| matches!(own, Lookup::Held(_)));
        if !is_whole && let Ok(true) = self.groups.is_ruled_out(&self.file, group).await {
            return;
        }
        let Some(stamp) = self.confirm(&lookups).await else {
            return self.pass_by(group);
        };
        let inputs = self.claim(group, stamp, lookups);
        if !inputs.iter().any(Input::is_claimed) && !self.holds_enough(|at| inputs[at].is_held()) {
            return self.pass_by(group);
        }
        let (mut hits, mut bytes) = (0, 0);
        for input in &inputs {
            if let Input::Held(chunk) = input {
                (hits, bytes) = (hits + 1, bytes + chunk.bytes);
            }
        }
        let misses = inputs.len() - hits;
        let Ok(served) = GroupScan::start(&self.file, stamp, group, inputs).await else {
            self.version = Version::Doubted;
            return self.pass_by(group);
        };
        let scan = &self.file.scan;
        scan.report(&self.file.version, Lookups { hits, misses });
        scan.hit_bytes.add(bytes);
        scan.groups.add_matched(1);
        self.served = Some(served);
    }

    /// The file's stamp, if the store's version matches both the listing and the cached `lookups`.
    async fn confirm(&mut self, lookups: &[Lookup]) -> Option<Stamp> {
        let stamp = match self.version {
            Version::Unasked => self.file.confirm().await,
            Version::Confirmed(stamp) => Some(stamp),
            Version::Doubted => return None,
        };
        let is_old = |own: &Lookup| matches!(own, Lookup::Held(own) if Some(own.stamp) != stamp);
        let has_old = lookups.iter().any(is_old);
        if has_old {
            self.file.scan.planned.entries.outdate(&self.file.version);
        }
        let stamp = if has_old { None } else { stamp };
        self.version = stamp.map_or(Version::Doubted, Version::Confirmed);
        stamp
    }

    fn claim(&self, group: usize, stamp: Stamp, lookups: Vec<Lookup>) -> Vec<Input> {
        let (file, source) = (&self.file, &self.file.scan.planned);
        let blocks = file.rows(group).div_ceil(BLOCK_ROWS);
        let inputs = lookups
            .into_iter()
            .zip(&file.layout.parts)
            .map(|own| match own {
                (Lookup::Held(chunk), _) => Input::Held(chunk),
                (Lookup::Absent, _) => Input::Decoded(None),
                (Lookup::Wanted, part) => {
                    let (key, bytes) = file.entry(group, part);
                    let claim =
                        |statement| source.entries.claim(key, stamp, bytes, blocks, statement);
                    Input::Decoded(source.request.statement.and_then(claim))
                }
            });
        inputs.collect()
    }

    fn serve_block(&mut self) -> Result<()> {
        let Some(served) = self.served.as_mut().filter(|served| !served.has_ended()) else {
            self.served = None;
            return self.output.flush();
        };
        match served.next_block(&self.file) {
            Ok(Some(batch)) => self.output.push(batch),
            Ok(None) => Ok(()),
            Err(_) => {
                let (group, rows) = (served.group, self.file.rows(served.group));
                let rest = std::iter::once(served.done..rows);
                let rest = RowSelection::from_consecutive_ranges(rest, rows);
                self.unserved(group).scan_selection(group, rest);
                self.served = None;
                self.output.flush()
            }
        }
    }

    fn pass_by(&mut self, group: usize) {
        let misses = self.file.layout.parts.len();
        (self.file.scan).report(&self.file.version, Lookups { hits: 0, misses });
        self.unserved(group);
    }

    /// Adds `group` to those that DataFusion's reader is to read.
    fn unserved(&mut self, group: usize) -> &mut ParquetAccessPlan {
        let none = || ParquetAccessPlan::new_none(self.file.footer.num_row_groups());
        let groups = self.unserved.get_or_insert_with(none);
        groups.scan(group);
        groups
    }
}
