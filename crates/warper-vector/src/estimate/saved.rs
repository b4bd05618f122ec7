//! A model in the form in which it is stored, which does not depend on the kernels' layout.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use serde::{Deserialize, Serialize};
use warper_core::{Network, Point};

use super::model::LAYERS;
use super::sketch::SampleFacts;
use super::{VectorColumn, VectorModel, VectorSketch, VectorSketchOptions};
use crate::Points;
use crate::kernel::Block;
use crate::points::Data;
use crate::segments::Segments;

/// A [`VectorModel`] with its sketch. A change to any type in it is a change of the state's format.
#[derive(Serialize, Deserialize)]
pub struct SavedModel {
    of: VectorColumn,
    options: VectorSketchOptions,
    table_rows: f64,
    weight: f64,
    near_rows: usize,
    centres: SavedPoints,
    /// The points, segment after segment. `segments` has the size and the radius of each segment.
    points: SavedPoints,
    segments: Vec<(usize, f64)>,
    /// The table's other sampled columns, each named by its position in the table.
    #[serde(with = "warper_scan::ipc")]
    attributes: RecordBatch,
    prunable: Vec<f64>,
    /// The weights, and the standard deviation of the errors.
    network: Option<(Vec<f32>, f64)>,
}

#[derive(Serialize, Deserialize)]
enum SavedPoints {
    /// Vectors of some width, end to end.
    Floats(usize, Vec<f32>),
    Bytes(usize, Vec<u8>),
    Other(Vec<Point>),
}

impl SavedPoints {
    fn new(points: Points) -> Self {
        let width = points.width.unwrap_or(1);
        match points.data {
            Data::Dense(rows) if rows.are_bytes() => {
                Self::Bytes(width, rows.values.iter().map(|&item| item as u8).collect())
            }
            Data::Dense(rows) => Self::Floats(width, rows.values),
            _ => Self::Other(points.all().map(|at| points.get(at)).collect()),
        }
    }

    fn restore(self, of: &VectorColumn) -> Option<Points> {
        fn vectors<T: Copy + Into<f32>>(points: &mut Points, width: usize, items: &[T]) {
            points.width = Some(width);
            points.reserve_dense(items.len());
            for vector in items.chunks_exact(width.max(1)) {
                points.push_unchecked(vector.iter().map(|&item| item.into()));
            }
        }
        let mut points = Points::new(of.metric, None);
        match self {
            Self::Floats(width, items) => vectors(&mut points, width, &items),
            Self::Bytes(width, items) => vectors(&mut points, width, &items),
            Self::Other(all) => {
                if !all.iter().all(|point| points.push(point)) {
                    return None;
                }
            }
        }
        (!points.is_empty()).then_some(points)
    }
}

impl SavedModel {
    /// `None` only if Arrow refuses the sketch's columns.
    pub fn new(model: &VectorModel) -> Option<Self> {
        let sketch = model.sketch();
        let SampleFacts {
            table_rows,
            weight,
            attributes,
            prunable,
        } = &sketch.sampled;
        let (fields, columns): (Vec<_>, _) = (attributes.iter())
            .map(|(at, values)| {
                (
                    Field::new(at.to_string(), values.data_type().clone(), true),
                    Arc::clone(values),
                )
            })
            .unzip();
        let rows = RecordBatchOptions::new().with_row_count(Some(sketch.len()));
        let sizes = sketch.segments.rows.iter().map(|rows| rows.len());
        Some(Self {
            of: sketch.of.clone(),
            options: sketch.options,
            table_rows: *table_rows,
            weight: *weight,
            near_rows: sketch.near_rows,
            centres: SavedPoints::new(sketch.segments.centres.clone()),
            points: SavedPoints::new(sketch.points(0..sketch.len())),
            segments: sizes.zip(sketch.segments.radii.iter().copied()).collect(),
            attributes: RecordBatch::try_new_with_options(
                Arc::new(Schema::new(fields)),
                columns,
                &rows,
            )
            .ok()?,
            prunable: prunable.clone(),
            network: (model.network.as_ref())
                .map(|(network, sigma)| (network.weights().to_vec(), *sigma)),
        })
    }

    /// Its column.
    pub fn column(&self) -> &VectorColumn {
        &self.of
    }

    /// Whether it has learned anything.
    pub fn is_trained(&self) -> bool {
        self.network.is_some()
    }

    /// Rebuilds the model, or returns `None` if the stored parts are inconsistent.
    pub fn restore(self) -> Option<VectorModel> {
        let (centres, points) = (
            self.centres.restore(&self.of)?,
            self.points.restore(&self.of)?,
        );
        let (mut rows, mut end) = (Vec::new(), 0_usize);
        for &(size, _) in &self.segments {
            let start = end;
            end = start.checked_add(size).filter(|&end| end > start)?;
            rows.push(start..end);
        }
        let fits = (centres.len(), centres.width) == (rows.len(), points.width)
            && [end, self.attributes.num_rows()] == [points.len(); 2];
        if !fits {
            return None;
        }
        let named = self
            .attributes
            .schema_ref()
            .fields()
            .iter()
            .zip(self.attributes.columns());
        let attributes =
            named.map(|(field, values)| Some((field.name().parse().ok()?, Arc::clone(values))));
        let sampled = SampleFacts {
            table_rows: self.table_rows,
            weight: self.weight,
            attributes: attributes.collect::<Option<_>>()?,
            prunable: self.prunable,
        };
        let segments = Segments {
            centres,
            block: Block::of(&points),
            order: (0..points.len() as u32).collect(),
            rows,
            radii: self.segments.iter().map(|&(_, radius)| radius).collect(),
        };
        let sketch =
            VectorSketch::of_segments(self.of, self.options, segments, self.near_rows, sampled);
        let mut model = VectorModel::new(Arc::new(sketch));
        model.network = (self.network)
            .and_then(|(weights, sigma)| Some((Network::from_weights(&LAYERS, weights)?, sigma)));
        Some(model)
    }
}
