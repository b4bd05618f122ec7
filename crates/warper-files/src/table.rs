use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};
use datafusion::execution::SessionState;

use crate::csv::{self, Csv, Extent};
use crate::listing::Listing;
use crate::partitions::PartitionColumn;
use crate::{Cause, layout};

type Table = Arc<dyn TableProvider>;

pub async fn open(
    state: &SessionState,
    name: &str,
    location: &str,
    extent: Extent,
) -> Result<Table, Cause> {
    let listing = Listing::new(state, name, location).await?;
    let Some(compression) = listing.kind.csv else {
        let format = ParquetFormat::new().with_options(state.default_table_options().parquet);
        let schema = parquet_schema(state, &listing, &format).await?;
        return on_disk(state, &listing, Arc::new(format), schema).await;
    };
    match csv::read(&listing, compression, extent, state.config().batch_size()).await? {
        (schema, Csv::Clean(format)) => on_disk(state, &listing, format, schema).await,
        (schema, Csv::Tidied(files)) => in_memory(&listing, &schema, files),
    }
}

async fn parquet_schema(
    state: &SessionState,
    listing: &Listing,
    format: &ParquetFormat,
) -> Result<SchemaRef, Cause> {
    let infer = |files| format.infer_schema(state, &listing.store, files);
    let error = match infer(&listing.files).await {
        Ok(schema) => return Ok(schema),
        Err(error) => error,
    };
    // DataFusion's error does not say which file it met.
    for file in listing.files.chunks(1) {
        if let Err(error) = infer(file).await {
            return Err(format!("{}: {error}", listing.name(&file[0])).into());
        }
    }
    Err(error.into())
}

async fn on_disk(
    state: &SessionState,
    listing: &Listing,
    format: Arc<dyn FileFormat>,
    schema: SchemaRef,
) -> Result<Table, Cause> {
    let partitions = PartitionColumn::all(listing, &schema)?;
    let url = layout::table_url(state, listing, &partitions).await?;
    let columns = partitions.into_iter().map(|c| (c.name, c.data_type));
    let options = ListingOptions::new(format)
        .with_file_extension(&listing.kind.extension)
        .with_table_partition_cols(columns.collect());
    let config = ListingTableConfig::new(url).with_listing_options(options);
    let statistics = state.runtime_env().cache_manager.get_file_statistic_cache();
    let table = ListingTable::try_new(config.with_schema(schema))?;
    Ok(Arc::new(table.with_cache(statistics)))
}

/// As on disk, partition columns come last, and replace the files' columns of the same names.
fn in_memory(
    listing: &Listing,
    stored: &Schema,
    files: Vec<Vec<RecordBatch>>,
) -> Result<Table, Cause> {
    let partitions = PartitionColumn::all(listing, stored)?;
    let is_kept = |&at: &usize| {
        partitions
            .iter()
            .all(|c| c.name != *stored.field(at).name())
    };
    let kept: Vec<_> = (0..stored.fields().len()).filter(is_kept).collect();
    let added = (partitions.iter()).map(|c| Field::new(&c.name, c.data_type.clone(), true));
    let fields = kept.iter().map(|&at| stored.field(at).clone()).chain(added);
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));

    let mut all = Vec::new();
    for (file, batches) in files.into_iter().enumerate() {
        for batch in batches {
            let mut columns = batch.project(&kept)?.columns().to_vec();
            for column in &partitions {
                columns.push(column.value(file)?.to_array_of_size(batch.num_rows())?);
            }
            all.push(RecordBatch::try_new(Arc::clone(&schema), columns)?);
        }
    }
    Ok(Arc::new(MemTable::try_new(schema, vec![all])?))
}
