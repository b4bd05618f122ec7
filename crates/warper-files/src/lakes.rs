//! Refuses Delta, Iceberg and Hudi tables. Such a table keeps replaced and deleted rows in its
//! folder, and only its log says which files count. Reading all the files would give wrong rows.

use datafusion::datasource::listing::ListingTableUrl;
use futures::{StreamExt, future};
use object_store::ObjectStore;
use object_store::path::Path;

const LOG_FOLDERS: [&str; 3] = ["_delta_log", "metadata", ".hoodie"];

/// Fails if a file, given by its path within a folder, is part of the log of such a table.
pub fn refuse_log(segments: &[&str]) -> Result<(), String> {
    let format = match segments {
        _ if segments.contains(&"_delta_log") => "a Delta",
        _ if segments.iter().any(|name| name.starts_with(".hoodie")) => "a Hudi",
        [.., "metadata", name] if name.contains(".metadata.json") => "an Iceberg",
        _ => return Ok(()),
    };
    Err(format!(
        "{} shows {format} table, whose folder also holds replaced and deleted rows; \
        export the table to plain Parquet files",
        segments.join("/")
    ))
}

/// Fails if `folder` is such a table, or is one of its partitions or its folder of data.
pub async fn refuse_folder(
    folder: &ListingTableUrl,
    store: &dyn ObjectStore,
) -> Result<(), String> {
    let mut root = folder.prefix().clone();
    loop {
        for log in LOG_FOLDERS {
            refuse_logs_in(&root, log, store).await?;
        }
        let is_part = root
            .filename()
            .is_some_and(|name| name == "data" || name.contains('='));
        match root.parent() {
            Some(parent) if is_part => root = parent,
            _ => return Ok(()),
        }
    }
}

async fn refuse_logs_in(root: &Path, log: &str, store: &dyn ObjectStore) -> Result<(), String> {
    // Errors are ignored, since the user may lack access to the folders above the table's own.
    let files = store.list(Some(&root.clone().join(log)));
    let mut files = files.take_while(|file| future::ready(file.is_ok()));
    while let Some(Ok(file)) = files.next().await {
        let segments = file.location.as_ref().split('/').skip(root.parts().count());
        refuse_log(&Vec::from_iter(segments))?;
    }
    Ok(())
}
