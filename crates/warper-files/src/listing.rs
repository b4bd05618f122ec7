use std::path::Path;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore};
use url::Url;

use crate::Cause;
use crate::kind::{Kind, NO_FILES};

/// The files of one table.
pub struct Listing {
    pub url: ListingTableUrl,
    pub store: Arc<dyn ObjectStore>,
    pub kind: Kind,
    /// In order of their paths. There is at least one.
    pub files: Vec<ObjectMeta>,
}

impl Listing {
    /// The file at `location`, or the files at any depth below it.
    pub async fn new(state: &SessionState, name: &str, location: &str) -> Result<Self, Cause> {
        let url = url_of(location)?.with_table_ref(TableReference::bare(name));
        let store = state.runtime_env().object_store(&url)?;
        let mut state = state.clone();
        let options = &mut state.config_mut().options_mut().execution;
        options.listing_table_ignore_subdirectory = false;
        let files = url.list_all_files(&state, &store, "").await?;
        let mut files: Vec<_> = files.try_collect().await?;
        files.sort_by(|a, b| a.location.cmp(&b.location));

        let kind = |file: &ObjectMeta| Kind::of(file.location.as_ref());
        files.retain(|file| kind(file).is_some() && !is_hidden(&segments(&url, file)));
        let first = files.first().and_then(kind).ok_or(NO_FILES)?;
        if let Some(other) = files.iter().filter_map(kind).find(|other| *other != first) {
            let (first, other) = (first.extension, other.extension);
            return Err(format!("some files end in {first}, and others in {other}").into());
        }
        for empty in files.extract_if(.., |file| file.size == 0) {
            match segments(&url, &empty).join("/") {
                name if name.is_empty() => return Err("the file is empty".into()),
                name => tracing::warn!("{name} in {location} is empty, and is skipped"),
            }
        }
        if files.is_empty() {
            return Err("all its files are empty".into());
        }
        Ok(Self {
            url,
            store,
            kind: first,
            files,
        })
    }

    /// The folders between the table's own and a file.
    pub fn folders<'a>(&'a self, file: &'a ObjectMeta) -> Vec<&'a str> {
        let mut segments = segments(&self.url, file);
        segments.pop();
        segments
    }

    /// A file's name in messages.
    pub fn name(&self, file: &ObjectMeta) -> String {
        let mut segments = self.folders(file);
        segments.extend(file.location.filename());
        segments.join("/")
    }
}

fn segments<'a>(url: &'a ListingTableUrl, file: &'a ObjectMeta) -> Vec<&'a str> {
    let segments = url.strip_prefix(&file.location);
    segments.into_iter().flatten().collect()
}

/// macOS leaves a `._NAME` beside each file, and writers keep logs and unfinished parts in
/// folders such as `_delta_log` and `_temporary`.
fn is_hidden(segments: &[&str]) -> bool {
    if segments.iter().any(|name| name.starts_with('.')) {
        return true;
    }
    let mut folders = segments.iter().rev().skip(1);
    let is_internal = folders.any(|name| name.starts_with('_') && !name.contains('='));
    if is_internal {
        let name = segments.join("/");
        tracing::warn!("{name} is skipped, because its folder's name starts with _");
    }
    is_internal
}

fn url_of(location: &str) -> Result<ListingTableUrl, Cause> {
    if location.contains("://") {
        return Ok(ListingTableUrl::parse(location)?);
    }
    // DataFusion would read brackets in a path as a pattern.
    let path = Path::new(location).canonicalize()?;
    let url = match path.is_dir() {
        true => Url::from_directory_path(path),
        false => Url::from_file_path(path),
    };
    let url = url.map_err(|()| "the path is not a valid URL")?;
    Ok(ListingTableUrl::try_new(url, None)?)
}
