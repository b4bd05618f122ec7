//! TPC-H's `part` with a vector for each row, searched by distance and joined with `partsupp`.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, FixedSizeListArray, Float32Array, Int32Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::{concat_batches, take};
use datafusion::arrow::datatypes::{DataType, Field};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use warper_core::{Annotator, Metric, Query, Random, RangeFeaturizer};
use warper_scan::ScanAnnotator;
use warper_tpch::Tpch;
use warper_vector::{
    Decoded, VectorAnnotator, VectorColumn, VectorModel, VectorSketch, VectorSketchOptions,
};

use super::{Calendar, DataSet, Scope, Table, Tables};
use crate::scenario::Scenario;
use crate::workload::{SearchFeatures, Searches, Workload, WorkloadSpec};
use crate::{Result, SimError, files};

/// Rows of `part` at scale 1.
const PARTS: f64 = 200_000.0;

/// The position in `part` of `p_percent`, which says how far through the table a row is.
const PERCENT: usize = 2;
/// The position in `part` of `p_vector`.
const VECTOR: usize = 3;

/// The generated vectors' width and clusters. Arbitrary.
const WIDTH: usize = 32;
const CLUSTERS: usize = 120;

/// DataFusion's default batch size.
const BATCH_ROWS: usize = 8192;

pub struct Vectors {
    provenance: String,
    tables: Tables,
    scopes: [Scope; 1],
}

fn column() -> VectorColumn {
    VectorColumn {
        table: "part".into(),
        column: VECTOR,
        metric: Metric::Euclidean,
    }
}

fn points(values: &dyn Array) -> Result<Decoded> {
    Decoded::new(values, column().metric, None).map_err(SimError::other)
}

/// The default estimator of `part`'s vectors, with nothing learned.
pub fn model(tables: &Tables) -> Result<VectorModel> {
    let part = tables
        .iter()
        .find(|table| table.schema().index_of("p_vector").is_ok());
    let part =
        part.ok_or_else(|| SimError::Data("the model `vector` needs `vectors` data".into()))?;
    let sketch = VectorSketch::new(
        part.source().as_ref(),
        column(),
        VectorSketchOptions::default(),
    );
    Ok(VectorModel::new(Arc::new(sketch.map_err(SimError::other)?)))
}

pub async fn open(scenario: &Scenario) -> Result<Vectors> {
    let (vectors, origin) = match super::path(scenario) {
        Some(path) => {
            let (schema, batches) = files::read(&path.to_string_lossy())
                .await
                .map_err(SimError::other)?;
            let file = path.file_name().unwrap_or_default().display();
            (
                read(&Table::new("file".into(), schema, batches), scenario)?,
                format!("read from {file}"),
            )
        }
        None => (
            generate((PARTS * scenario.data.scale) as usize)?,
            "generated too".into(),
        ),
    };
    let rows = vectors.len();
    let tpch =
        Tpch::new(((rows + 1) as f64 / PARTS).max(Tpch::MIN_SCALE)).map_err(SimError::other)?;
    let columns = |table: warper_tpch::Table, columns: &[usize]| {
        let batches = tpch.columns(table, columns).map_err(SimError::other)?;
        Ok::<_, SimError>(Table::new(
            table.name().into(),
            batches[0].schema(),
            batches,
        ))
    };
    let parts = columns(warper_tpch::Table::Part, &[0, 5])?;
    let parts = concat_batches(parts.schema(), parts.batches())?.slice(0, rows);
    let percent = Int32Array::from_iter_values((0..rows).map(|row| (1 + 100 * row / rows) as i32));
    let features = SearchFeatures::new(column(), &points(&vectors)?.points);
    let part = RecordBatch::try_from_iter([
        ("p_partkey", Arc::clone(parts.column(0))),
        ("p_size", Arc::clone(parts.column(1))),
        ("p_percent", Arc::new(percent)),
        ("p_vector", vectors),
    ])?;
    let batches = (0..rows)
        .step_by(BATCH_ROWS)
        .map(|at| part.slice(at, BATCH_ROWS.min(rows - at)));
    let part = Table::new(column().table, part.schema(), batches.collect());
    Ok(Vectors {
        provenance: format!("{rows} generated TPC-H parts, with vectors {origin}"),
        tables: Tables::from_iter([part, columns(warper_tpch::Table::PartSupp, &[0, 1, 2])?]),
        scopes: [Scope {
            table: Some(column().table),
            featurizer: Arc::new(features),
            ranges: RangeFeaturizer::new(Vec::new()),
            joins: Vec::new(),
        }],
    })
}

/// The usable vectors of the column that `data.columns` names, or else of the first that has some.
fn read(file: &Table, scenario: &Scenario) -> Result<ArrayRef> {
    let mistake = |message| scenario.source.mistake("data.path", message);
    let is_vector =
        |field: &Arc<Field>| warper_vector::supports(column().metric, field.data_type());
    let position = match scenario.data.columns.first() {
        Some(name) => Some(file.column_named(name, &scenario.source, "data.columns.0")?),
        None => file.schema().fields().iter().position(is_vector),
    };
    let values =
        file.column(position.ok_or_else(|| mistake("no column holds lists of numbers"))?)?;
    let rows = points(&values)?.rows;
    if rows.len() < 1000 {
        return Err(mistake(
            "expected at least 1,000 vectors of one length, with no NULL or NaN",
        ));
    }
    Ok(take(&values, &UInt32Array::from(rows), None)?)
}

/// Clusters of different sizes, spreads and shapes. Later rows are mostly in later clusters.
fn generate(rows: usize) -> Result<ArrayRef> {
    let mut random = Random::seed_from_u64(0);
    let mut normal = move || random.sample::<f32, _>(StandardNormal);
    let cluster = |_| {
        let spread = (0.5 * normal()).exp();
        [(); WIDTH].map(|()| (0.8 * normal(), spread * (0.6 * normal() - 0.7).exp()))
    };
    let clusters: Vec<_> = (0..CLUSTERS).map(cluster).collect();
    let mut items = Vec::with_capacity(rows * WIDTH);
    for row in 0..rows {
        let place = row as f32 / rows as f32 + 0.08 * normal();
        let cluster = clusters[((place * CLUSTERS as f32) as usize).min(CLUSTERS - 1)];
        items.extend(cluster.map(|(centre, spread)| centre + spread * normal()));
    }
    let item = Arc::new(Field::new_list_field(DataType::Float32, true));
    let items = Arc::new(Float32Array::from(items));
    Ok(Arc::new(FixedSizeListArray::try_new(
        item,
        WIDTH as i32,
        items,
        None,
    )?))
}

impl DataSet for Vectors {
    fn provenance(&self) -> String {
        self.provenance.clone()
    }

    fn tables(&self) -> &Tables {
        &self.tables
    }

    fn scopes(&self) -> &[Scope] {
        &self.scopes
    }

    fn workload(&self, spec: &WorkloadSpec, tables: &Tables) -> Result<Box<dyn Workload>> {
        let points = points(&tables[&column().table].column(VECTOR)?)?.points;
        if points.is_empty() {
            return Err(SimError::Data("`part` has no rows to search".into()));
        }
        let kind = spec.name.parse().map_err(SimError::Data)?;
        Ok(Box::new(Searches::new(kind, column(), points)))
    }

    fn annotator(&self, tables: &Tables) -> Result<Arc<dyn Annotator>> {
        let sources = tables.sources();
        Ok(Arc::new(SearchAndJoinAnnotator(
            VectorAnnotator::new(sources.clone()),
            ScanAnnotator::new(sources),
        )))
    }

    fn calendar(&self) -> Calendar {
        Calendar {
            dated: vec![(column().table, PERCENT)],
            following: vec![[("partsupp".into(), 0), (column().table, 0)]],
        }
    }
}

struct SearchAndJoinAnnotator(VectorAnnotator, ScanAnnotator);

impl Annotator for SearchAndJoinAnnotator {
    fn count(&self, queries: &[Query]) -> Vec<Option<f64>> {
        self.0.count_or(&self.1, queries)
    }
}
