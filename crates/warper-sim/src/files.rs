//! A user's Parquet and CSV files as DataFusion tables.
//!
//! A location is a path, or a URL on an object store that the session already has. It names one
//! file, or a folder of files of one kind.

mod tidy;

use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::csv::reader::{Format, ReaderBuilder};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use url::Url;

use tidy::Sheet;

/// CSV up to this size is checked whole, and tidied if need be. It covers what spreadsheets save.
const MAX_TIDIED_BYTES: u64 = 32 << 20;

/// How much of a larger table is checked. Arbitrary.
const HEAD_BYTES: u64 = 1 << 20;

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
        let mut table = open(context, name, location).await?;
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
        let table = open(&context, "file", location).await?;
        Ok((table.schema(), context.read_table(table)?.collect().await?))
    };
    read.await.map_err(at(location))
}

/// The tables in a local folder, by name in lower case: each Parquet or CSV file, and each
/// folder that holds some.
pub fn tables_in(folder: &Path) -> Result<Vec<(String, PathBuf)>, FileError> {
    let list = || {
        let mut tables = Vec::new();
        for entry in folder.read_dir()? {
            let path = entry?.path();
            if holds_rows(&path) {
                let name = path.file_stem().unwrap_or_default().to_string_lossy();
                tables.push((name.to_lowercase(), path));
            }
        }
        tables.sort();
        if let Some([(name, a), (_, b)]) = tables.array_windows().find(|[a, b]| a.0 == b.0) {
            let (a, b) = (a.display(), b.display());
            return Err(format!("both {a} and {b} would be the table {name}").into());
        }
        match tables.is_empty() {
            true => Err(NO_FILES.into()),
            false => Ok(tables),
        }
    };
    list().map_err(at(folder.display()))
}

const NO_FILES: &str = "found no file that ends in .parquet, .csv or .tsv";

fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

/// The extension of a file that holds rows, as it is spelled.
fn extension(name: &str) -> Option<&str> {
    let extension = &name[name.rfind('.')?..];
    let known = [".parquet", ".csv", ".tsv"].contains(&extension.to_lowercase().as_str());
    known.then_some(extension)
}

fn holds_rows(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // Links inside a folder are not followed into further folders, so a loop of them ends.
    let descends = |path: &Path| !(path.is_symlink() && path.is_dir());
    !is_hidden(&name)
        && match path.read_dir() {
            Ok(entries) => entries
                .flatten()
                .any(|entry| descends(&entry.path()) && holds_rows(&entry.path())),
            Err(_) => extension(&name).is_some(),
        }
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

async fn open(
    context: &SessionContext,
    name: &str,
    location: &str,
) -> Result<Arc<dyn TableProvider>, Cause> {
    let state = context.state();
    let url = url_of(location)?.with_table_ref(TableReference::bare(name));
    let store = state.runtime_env().object_store(&url)?;
    let files = url.list_all_files(&state, &store, "").await?;
    let mut files: Vec<_> = files.try_collect().await?;
    files.retain(|file| extension(file.location.as_ref()).is_some());
    files.sort_by(|a, b| a.location.cmp(&b.location));
    let kind = |file: &ObjectMeta| extension(file.location.as_ref()).map(str::to_owned);
    let first = files.first().and_then(kind).ok_or(NO_FILES)?;
    if let Some(other) = files.iter().filter_map(kind).find(|other| *other != first) {
        return Err(format!("some files end in {first}, and others in {other}").into());
    }

    let config = ListingTableConfig::new(url.clone());
    let (options, schema) = if first.eq_ignore_ascii_case(".parquet") {
        let format = ParquetFormat::new().with_options(state.default_table_options().parquet);
        let options = ListingOptions::new(Arc::new(format)).with_file_extension(first);
        let schema = options.infer_schema(&state, &url).await?;
        (options, schema)
    } else {
        let whole = files.iter().map(|file| file.size).sum::<u64>() <= MAX_TIDIED_BYTES;
        let sheet = read_sheet(&store, &files, whole).await?;
        let text = sheet.to_csv()?;
        let format = Format::default().with_header(true);
        let schema = Arc::new(format.infer_schema(Cursor::new(&text), None)?.0);
        match (sheet.untidy(), whole) {
            (None, _) => {}
            (Some(_), true) => {
                let reader = ReaderBuilder::new(Arc::clone(&schema)).with_format(format);
                let reader = reader.with_batch_size(state.config().batch_size());
                let batches = reader.build(Cursor::new(text))?.collect::<Result<_, _>>()?;
                return Ok(Arc::new(MemTable::try_new(schema, vec![batches])?));
            }
            (Some(cause), false) => {
                let limit = MAX_TIDIED_BYTES >> 20;
                return Err(format!("{cause}, and only CSV up to {limit} MiB is tidied").into());
            }
        }
        let format = CsvFormat::default().with_has_header(true);
        let format = format.with_delimiter(sheet.separator());
        let format = format.with_newlines_in_values(text.contains(&b'"'));
        let options = ListingOptions::new(Arc::new(format)).with_file_extension(first);
        (options, schema)
    };
    let config = config.with_listing_options(options).with_schema(schema);
    let config = config.infer_partitions_from_path(&state).await?;
    let statistics = state.runtime_env().cache_manager.get_file_statistic_cache();
    Ok(Arc::new(
        ListingTable::try_new(config)?.with_cache(statistics),
    ))
}

/// All the files, or the first lines of the first.
async fn read_sheet(
    store: &Arc<dyn ObjectStore>,
    files: &[ObjectMeta],
    whole: bool,
) -> Result<Sheet, Cause> {
    let first = &files[0];
    if !whole && first.size > HEAD_BYTES {
        let head = store.get_range(&first.location, 0..HEAD_BYTES).await?;
        return Ok(Sheet::parse(&head, true)?.tidy()?);
    }
    let mut all: Option<Sheet> = None;
    for file in if whole { files } else { &files[..1] } {
        let bytes = store.get(&file.location).await?.bytes().await?;
        let named = |cause| format!("{}: {cause}", file.location.filename().unwrap_or_default());
        let sheet = Sheet::parse(&bytes, false).map_err(named)?;
        match &mut all {
            Some(all) => all.append(sheet).map_err(named)?,
            None => all = Some(sheet),
        }
    }
    Ok(all.ok_or(NO_FILES)?.tidy()?)
}
