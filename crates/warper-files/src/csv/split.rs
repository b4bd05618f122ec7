//! DataFusion starts each partition of a file at a line end, which may lie within quotes.

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileGroup, FileGroupPartitioner, FileScanConfig};
use futures::future::try_join_all;
use object_store::ObjectStoreExt;

/// A value that spans lines is noticed if it ends within this far of a partition's start.
const WINDOW_BYTES: u64 = 256 << 10;

/// The files as DataFusion would split them, unless a value might then be cut.
pub async fn split(state: &dyn Session, scan: &FileScanConfig) -> Result<Option<Vec<FileGroup>>> {
    let (options, partitions) = (state.config_options(), state.config().target_partitions());
    let may_split = partitions > 1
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
    let windows = groups.iter().flat_map(FileGroup::iter).filter_map(|part| {
        let before = u64::try_from(part.range.as_ref()?.start - 1).ok()?;
        let (file, store) = (&part.object_meta, &store);
        let window = before..file.size.min(before + WINDOW_BYTES);
        Some(async move {
            let text = store.get_range(&file.location, window).await;
            text.map(|text| has_value_across_lines(&text))
        })
    });
    let may_cut = try_join_all(windows).await?.contains(&true);
    Ok((!may_cut).then_some(groups))
}

/// Such a value leaves a line with an odd number of quotes. The first line belongs to the
/// partition before, and the last may be cut short.
fn has_value_across_lines(text: &[u8]) -> bool {
    let is_odd = |line: &[u8]| line.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
    let is_whole = |line: &[u8]| line.ends_with(b"\n") || (text.len() as u64) < WINDOW_BYTES;
    let mut lines = text.split_inclusive(|&byte| byte == b'\n').skip(1);
    lines.any(|line| is_odd(line) && is_whole(line))
}
