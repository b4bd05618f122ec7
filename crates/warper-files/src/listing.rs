use std::path::Path;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore};
use url::Url;

use crate::kind::{Kind, NO_FILES};
use crate::{Cause, lakes};

/// The files of one table.
#[derive(Clone, Debug)]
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
        let files: Vec<_> = files.try_collect().await?;
        if files.iter().any(|file| file.location != *url.prefix()) {
            lakes::refuse_folder(&url, store.as_ref()).await?;
        }
        Self::of(url, store, files, |file, why| {
            tracing::warn!("{file} in {location} is skipped, because {why}")
        })
    }

    /// The files that are in the table's folder now, if there are any.
    pub async fn again(&self) -> Result<Option<Self>, Cause> {
        let mut files: Vec<_> = self
            .store
            .list(Some(self.url.prefix()))
            .try_collect()
            .await?;
        files.retain(|file| self.url.contains(&file.location, false));
        let has_rows = |file: &ObjectMeta| {
            let segments = segments(&self.url, file);
            file.size > 0
                && Kind::of(file.location.as_ref()).is_some()
                && !is_hidden(&segments)
                && !is_internal(&segments)
        };
        if !files.iter().any(has_rows) {
            return Ok(None);
        }
        let listing = Self::of(self.url.clone(), Arc::clone(&self.store), files, |_, _| ())?;
        self.kind.expect(&listing.kind)?;
        Ok(Some(listing))
    }

    /// Picks the table's files among all at `url`. It calls `skip` for each file that is left out
    /// although it may hold rows.
    fn of(
        url: ListingTableUrl,
        store: Arc<dyn ObjectStore>,
        mut files: Vec<ObjectMeta>,
        skip: impl Fn(String, &str),
    ) -> Result<Self, Cause> {
        files.sort_by(|a, b| a.location.cmp(&b.location));
        (files.iter()).try_for_each(|file| lakes::refuse_log(&segments(&url, file)))?;
        let kind = |file: &ObjectMeta| Kind::of(file.location.as_ref());
        files.retain(|file| kind(file).is_some() && !is_hidden(&segments(&url, file)));
        for file in files.extract_if(.., |file| is_internal(&segments(&url, file))) {
            skip(
                segments(&url, &file).join("/"),
                "its folder's name starts with _",
            );
        }
        let first = files.first().and_then(kind).ok_or(NO_FILES)?;
        (files.iter().filter_map(kind)).try_for_each(|other| first.expect(&other))?;
        for empty in files.extract_if(.., |file| file.size == 0) {
            match segments(&url, &empty).join("/") {
                name if name.is_empty() => return Err("the file is empty".into()),
                name => skip(name, "it is empty"),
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

/// macOS leaves a `._NAME` beside each file.
fn is_hidden(segments: &[&str]) -> bool {
    segments.iter().any(|name| name.starts_with('.'))
}

/// Writers keep unfinished parts in folders such as `_temporary`.
fn is_internal(segments: &[&str]) -> bool {
    let mut folders = segments.iter().rev().skip(1);
    folders.any(|name| name.starts_with('_') && !name.contains('='))
}

fn url_of(location: &str) -> Result<ListingTableUrl, Cause> {
    if location.contains("://") {
        return Ok(ListingTableUrl::parse(location)?);
    }
    // DataFusion would read brackets in a path as a pattern.
    let path = Path::new(location).canonicalize()?;
    let url = if path.is_dir() {
        Url::from_directory_path(path)
    } else {
        Url::from_file_path(path)
    };
    let url = url.map_err(|()| "the path is not a valid URL")?;
    Ok(ListingTableUrl::try_new(url, None)?)
}
