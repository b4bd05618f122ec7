//! DataFusion lists a table's folder itself. It passes over plain subfolders, takes in hidden
//! files, and knows one spelling of each partition value. Where that would give other rows, the
//! files are shown to it through a store that lays them out as it expects.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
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

    let mut files = BTreeMap::new();
    for (at, file) in listing.files.iter().enumerate() {
        let folders = partitions.iter().map(|column| column.folder(at, null));
        let folders = folders.collect::<Result<Vec<_>, _>>()?;
        is_regular &= listing
            .folders(file)
            .iter()
            .take(folders.len())
            .eq(&folders);
        let path = Path::parse([url.prefix().to_string(), folders.join("/")].join("/"))?;
        // The number keeps apart files of one name in different folders.
        let name = format!("{at:06}-{}", file.location.filename().unwrap_or_default());
        files.insert(path.join(name), file.clone());
    }
    if is_regular {
        return Ok(url.clone());
    }

    // The host is the same in every process, since stored state knows a table by its URL.
    let mut own = url.get_url().clone();
    let hash = XxHash64::oneshot(0, format!("{url} {:?}", url.get_glob()).as_bytes());
    own.set_host(Some(&format!("files-{hash:016x}")))?;
    own.set_path(&format!("{}/", own.path().trim_end_matches('/')));
    let inner = Arc::clone(&listing.store);
    (state.runtime_env()).register_object_store(&own, Arc::new(Rearranged { inner, files }));
    Ok(ListingTableUrl::try_new(own, None)?)
}

/// A fixed set of another store's files, under other paths. It cannot be written to.
#[derive(Debug)]
struct Rearranged {
    inner: Arc<dyn ObjectStore>,
    files: BTreeMap<Path, ObjectMeta>,
}

impl fmt::Display for Rearranged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rearranged({})", self.inner)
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
        let file = self.files.get(path).ok_or_else(|| Error::NotFound {
            path: path.to_string(),
            source: "it is not one of the table's files".into(),
        })?;
        let mut result = self.inner.get_opts(&file.location, options).await?;
        result.meta.location = path.clone();
        Ok(result)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let files = self.files.iter();
        let files = files.filter(|(path, _)| prefix.is_none_or(|p| path.prefix_matches(p)));
        let files = files.map(|(path, file)| {
            Ok(ObjectMeta {
                location: path.clone(),
                ..file.clone()
            })
        });
        stream::iter(files.collect::<Vec<_>>()).boxed()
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
