//! Makes DataFusion see exactly the files that were listed.
//!
//! DataFusion lists a table's folder itself. It skips plain subfolders, includes hidden files, and
//! knows only one spelling of each partition value. Where that would give other rows, the files are
//! shown to it through an `ObjectStore` that lays them out as it expects.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::TableReference;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use twox_hash::XxHash64;

use crate::Cause;
use crate::listing::Listing;
use crate::partitions::PartitionColumn;

/// A URL at which DataFusion finds exactly the listed files, each in its partition.
pub async fn table_url(
    state: &SessionState,
    listing: &Listing,
    partitions: &[PartitionColumn],
) -> Result<ListingTableUrl, Cause> {
    let options = &state.config_options().execution;
    let null = &options.listing_table_hive_default_partition_name;
    let (url, extension) = (&listing.url, &listing.kind.extension);
    let found = url.list_all_files(state, &listing.store, extension).await?;
    let mut found: Vec<_> = found.try_collect().await?;
    found.retain(|file| file.size > 0);
    found.sort_by(|a, b| a.location.cmp(&b.location));
    let found = found.iter().map(|file| &file.location);
    let mut is_regular = found.eq(listing.files.iter().map(|file| &file.location));

    for (at, file) in listing.files.iter().enumerate() {
        let folders = folders(partitions, at, null)?;
        is_regular &= listing
            .folders(file)
            .iter()
            .take(folders.len())
            .eq(&folders);
    }
    if is_regular {
        return Ok(url.clone());
    }

    // The host is the same in every process, since stored state knows a table by its URL.
    let mut own = url.get_url().clone();
    let hash = XxHash64::oneshot(0, format!("{url} {:?}", url.get_glob()).as_bytes());
    own.set_host(Some(&format!("files-{hash:016x}")))?;
    own.set_path(&format!("{}/", own.path().trim_end_matches('/')));
    let layout = Layout {
        opened: listing.clone(),
        partitions: partitions.to_vec(),
        null: null.clone(),
        shown: Mutex::default(),
    };
    layout.show(listing, partitions)?;
    (state.runtime_env()).register_object_store(&own, Arc::new(Rearranged(Arc::new(layout))));
    let own = ListingTableUrl::try_new(own, None)?;
    // DataFusion caches listings under the table's name and path, whatever the host.
    Ok(own.with_table_ref(TableReference::bare(format!("files-{hash:016x}"))))
}

/// The folders in which DataFusion looks for a file.
fn folders(partitions: &[PartitionColumn], file: usize, null: &str) -> Result<Vec<String>, Cause> {
    partitions
        .iter()
        .map(|column| column.folder(file, null))
        .collect()
}

/// Where a table's files are shown.
#[derive(Debug)]
struct Layout {
    opened: Listing,
    partitions: Vec<PartitionColumn>,
    /// What DataFusion calls the partition of NULL.
    null: String,
    shown: Mutex<Shown>,
}

/// The paths under which files are shown. A file keeps its path for as long as the table is open,
/// since a running query may hold it.
#[derive(Debug, Default)]
struct Shown {
    by_real_path: HashMap<Path, Path>,
    real_paths: HashMap<Path, Path>,
}

impl Layout {
    /// The listed files, under the paths at which they are shown.
    fn show(
        &self,
        listing: &Listing,
        partitions: &[PartitionColumn],
    ) -> Result<Vec<ObjectMeta>, Cause> {
        let (mut shown, mut files) = (self.shown.lock(), listing.files.clone());
        for (at, file) in files.iter_mut().enumerate() {
            let real = &file.location;
            if !shown.by_real_path.contains_key(real) {
                let folders = folders(partitions, at, &self.null)?.join("/");
                let folder = Path::parse([listing.url.prefix().to_string(), folders].join("/"))?;
                // The number keeps apart files of one name in different folders.
                let number = shown.by_real_path.len();
                let path = folder.join(format!(
                    "{number:06}-{}",
                    real.filename().unwrap_or_default()
                ));
                shown.real_paths.insert(path.clone(), real.clone());
                shown.by_real_path.insert(real.clone(), path);
            }
            file.location = shown.by_real_path[real].clone();
        }
        Ok(files)
    }

    async fn list(&self) -> Result<Vec<ObjectMeta>, Cause> {
        let Some(listing) = self.opened.again().await? else {
            return Ok(Vec::new());
        };
        self.show(
            &listing,
            &PartitionColumn::again(&self.partitions, &listing)?,
        )
    }
}

/// Another store's files, under other paths. It cannot be written to.
#[derive(Debug)]
struct Rearranged(Arc<Layout>);

impl fmt::Display for Rearranged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rearranged({})", self.0.opened.store)
    }
}

fn read_only<T>() -> Result<T> {
    let source = "a table with plain subfolders, hidden files or respelled partitions is read-only";
    Err(Error::NotSupported {
        source: source.into(),
    })
}

#[async_trait]
impl ObjectStore for Rearranged {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let real = self.0.shown.lock().real_paths.get(path).cloned();
        let real = real.ok_or_else(|| Error::NotFound {
            path: path.to_string(),
            source: "it is not one of the table's files".into(),
        })?;
        let mut result = self.0.opened.store.get_opts(&real, options).await?;
        result.meta.location = path.clone();
        Ok(result)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (layout, prefix) = (Arc::clone(&self.0), prefix.cloned().unwrap_or_default());
        let files = async move {
            let store = "the table's folder";
            let mut files = layout
                .list()
                .await
                .map_err(|source| Error::Generic { store, source })?;
            files.retain(|file| file.location.prefix_matches(&prefix));
            Result::<_>::Ok(stream::iter(files).map(Ok))
        };
        stream::once(files).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        Err(Error::NotImplemented {
            operation: "`list_with_delimiter`".into(),
            implementer: self.to_string(),
        })
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        read_only()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        read_only()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        read_only()
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        paths.map(|_| read_only()).boxed()
    }
}
