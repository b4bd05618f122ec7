use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::Schema;
use datafusion::common::config::CsvOptions;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::{MemTable, TableProvider};
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStore;
use warper_core::{TableId, fingerprint};

use crate::compat::matches_columns_by_header;

/// Where a table's rows are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Storage {
    Memory,
    LocalFiles,
    RemoteFiles,
    Unknown,
}

impl Storage {
    pub(super) fn of(provider: &dyn TableProvider) -> Self {
        match provider.downcast_ref::<ListingTable>() {
            Some(files) if files.table_paths().iter().all(|url| url.scheme() == "file") => {
                Self::LocalFiles
            }
            Some(_) => Self::RemoteFiles,
            None if provider.is::<MemTable>() => Self::Memory,
            None => Self::Unknown,
        }
    }
}

/// The last character of an id that is valid only in this process.
pub(super) const TRANSIENT: char = '~';

/// Whether what is known under `id` must not be saved, since no later table could prove to be this one.
pub(crate) fn is_transient(id: &TableId) -> bool {
    id.as_str().ends_with(TRANSIENT)
}

/// What decides the rows of a table of files, or of one that the app describes. It is empty for
/// a table that is known by its content.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Origin {
    urls: Vec<String>,
    /// The CSV options that change which rows the same files give. `None` if all have their
    /// defaults.
    dialect: Option<String>,
    /// A number for the table's name in one live catalog. It is set only if nothing else identifies
    /// the table.
    pub entry: Option<u64>,
    /// This field and the next two are left out of ids. Between processes, tables that differ only
    /// in them are told apart by their files' fingerprints and their schemas.
    pub store: StoreId,
    extension: String,
    delimiter: Option<u8>,
}

impl Origin {
    pub fn of(provider: &dyn TableProvider, runtime: &RuntimeEnv) -> Self {
        let Some(files) = provider.downcast_ref::<ListingTable>() else {
            return Self::default();
        };
        let with_glob = |url: &ListingTableUrl| match url.get_glob() {
            Some(glob) => format!("{url}{glob}"),
            None => url.to_string(),
        };
        let csv = files.options().format.downcast_ref::<CsvFormat>();
        Self {
            urls: files.table_paths().iter().map(with_glob).collect(),
            dialect: csv.and_then(|csv| dialect(csv.options())),
            entry: None,
            store: StoreId::of(provider, runtime),
            extension: files.options().file_extension.clone(),
            delimiter: csv.map(CsvFormat::delimiter),
        }
    }

    /// Uses the `identity` that the app gave, if any, in place of the table's location.
    pub fn with_identity(mut self, identity: Option<&str>) -> Self {
        if let Some(identity) = identity {
            self.urls = vec![identity.to_owned()];
        }
        self
    }

    pub fn is_files(&self) -> bool {
        !self.urls.is_empty()
    }

    pub fn file_name(&self) -> Option<&str> {
        self.urls.first()?.trim_end_matches('/').rsplit('/').next()
    }

    pub fn has_location_of(&self, other: &Self) -> bool {
        self.urls == other.urls && self.store == other.store
    }

    /// The ids that a table of this origin may have. They are the same in every process, unless
    /// they are transient. There are many, because tables that look alike and exist at the same
    /// time each need their own.
    pub fn ids(&self, label: &str, schema: &Schema) -> impl Iterator<Item = TableId> {
        let columns = columns(schema);
        let location: Vec<_> = self.urls.iter().chain(&self.dialect).collect();
        (0u64..).map(move |twin| {
            let hash = fingerprint(&(&columns, &location, twin));
            let id = match self.entry {
                Some(entry) => format!("{label}@{:016x}{TRANSIENT}", fingerprint(&(hash, entry))),
                None => format!("{label}@{hash:016x}"),
            };
            TableId::from(id.as_str())
        })
    }

    /// A hash of what turns the bytes of files into rows, wherever they are.
    pub fn layout(&self, schema: &Schema) -> u64 {
        fingerprint(&(columns(schema), &self.dialect, self.delimiter))
    }
}

fn columns(schema: &Schema) -> Vec<(&String, String)> {
    let fields = schema.fields().iter();
    Vec::from_iter(fields.map(|field| (field.name(), field.data_type().to_string())))
}

fn dialect(options: &CsvOptions) -> Option<String> {
    let describe = |csv: &CsvOptions| {
        let flags = [
            csv.has_header.unwrap_or(true),
            csv.double_quote.unwrap_or(true),
            csv.truncated_rows.unwrap_or(false),
            matches_columns_by_header(csv),
        ];
        let marks = [Some(csv.quote), csv.escape, csv.terminator, csv.comment];
        format!("{flags:?} {marks:?} {:?}", csv.null_regex)
    };
    Some(describe(options)).filter(|own| *own != describe(&CsvOptions::default()))
}

/// The object store behind a provider's URLs in one session.
#[derive(Clone, Debug, Default)]
pub(crate) enum StoreId {
    #[default]
    None,
    /// A local file system, identified by its root, since every runtime has its own instance of it.
    Local(String),
    /// Any other store, identified by its instance, since it does not show its endpoint or
    /// credentials.
    Instance(Weak<dyn ObjectStore>),
}

impl StoreId {
    pub fn of(provider: &dyn TableProvider, runtime: &RuntimeEnv) -> Self {
        let files = provider.downcast_ref::<ListingTable>();
        let url = files.and_then(|files| files.table_paths().first());
        let Some(store) = url.and_then(|url| runtime.object_store(url).ok()) else {
            return Self::None;
        };
        match store.to_string() {
            name if name.starts_with("LocalFileSystem(") => Self::Local(name),
            _ => Self::Instance(Arc::downgrade(&store)),
        }
    }
}

impl PartialEq for StoreId {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) => true,
            (Self::Local(a), Self::Local(b)) => a == b,
            (Self::Instance(a), Self::Instance(b)) => a.ptr_eq(b),
            _ => false,
        }
    }
}
