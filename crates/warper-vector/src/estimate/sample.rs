use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use warper_core::fingerprint;
use warper_scan::{BatchSource, concat_widening};

use super::VectorColumn;
use super::options::VectorSketchOptions;
use crate::points::Data;
use crate::{Decoded, Points, Result};

/// A column with more bytes a row than this is prose or a blob, and is not kept. Arbitrary.
const MAX_ATTRIBUTE_BYTES: usize = 64;

/// The most other columns that are kept. Arbitrary.
const MAX_ATTRIBUTES: usize = 16;

/// The fraction of a sample that is kept each time the sample outgrows its cap. Arbitrary.
const THINNING: f64 = 0.85;

/// A uniform sample of a column's points.
pub struct ColumnSample {
    pub table_rows: usize,
    /// How many points the whole column has.
    pub all_points: usize,
    pub points: Points,
    /// Pieces of some other columns, for the same rows.
    attributes: BTreeMap<usize, Vec<ArrayRef>>,
    /// A number from 0 to 1 for each point. The point stays in the sample while that is below
    /// `share`.
    tickets: Vec<f64>,
    share: f64,
    bytes: usize,
}

impl ColumnSample {
    /// Reads the table once.
    pub fn read(
        source: &dyn BatchSource,
        of: &VectorColumn,
        options: &VectorSketchOptions,
    ) -> Result<Self> {
        let schema = source.schema();
        let is_attribute =
            |&c: &usize| c != of.column && warper_scan::supports(schema.field(c).data_type());
        let others = (0..schema.fields().len())
            .filter(is_attribute)
            .take(MAX_ATTRIBUTES);
        let columns: Vec<_> = [of.column].into_iter().chain(others).collect();
        let mut sample = Self {
            table_rows: 0,
            all_points: 0,
            points: Points::new(of.metric, None),
            attributes: columns[1..].iter().map(|&c| (c, Vec::new())).collect(),
            tickets: Vec::new(),
            share: options.max_share,
            bytes: 0,
        };
        for batch in source.scan(&columns)? {
            let batch = batch?;
            let Decoded { points, rows, .. } =
                Decoded::new(batch.column(0), of.metric, sample.points.width())?;
            let ticket = |i: usize| fingerprint(&(sample.all_points + i)) as f64 / u64::MAX as f64;
            let drawn: Vec<_> = points
                .all()
                .filter(|&i| ticket(i) <= sample.share)
                .collect();
            sample.tickets.extend(drawn.iter().map(|&i| ticket(i)));
            sample.table_rows += batch.num_rows();
            sample.all_points += points.len();
            sample.points.extend(&points, drawn.iter().copied());
            sample.bytes += packed_bytes(&points) * drawn.len() / points.len().max(1);

            let rows = UInt32Array::from_iter_values(drawn.iter().map(|&i| rows[i]));
            for (column, values) in columns.iter().zip(batch.columns()).skip(1) {
                sample.keep_attribute(*column, values, &rows)?;
            }
            while sample.bytes > options.max_bytes {
                sample.thin()?;
            }
        }
        Ok(sample)
    }

    fn keep_attribute(
        &mut self,
        column: usize,
        values: &ArrayRef,
        rows: &UInt32Array,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let Some(pieces) = self.attributes.get_mut(&column) else {
            return Ok(());
        };
        let piece = gather(values, rows)?;
        let bytes = piece.to_data().get_slice_memory_size()?;
        if pieces.is_empty() && bytes > MAX_ATTRIBUTE_BYTES * rows.len() {
            self.attributes.remove(&column);
        } else {
            pieces.push(piece);
            self.bytes += bytes;
        }
        Ok(())
    }

    pub fn thin(&mut self) -> Result<()> {
        self.share *= THINNING;
        let stay = self.points.all().filter(|&i| self.tickets[i] <= self.share);
        let stay: Vec<_> = stay.map(|i| i as u32).collect();
        self.bytes = self.bytes * stay.len() / self.tickets.len().max(1);
        self.points = self.points.take(stay.iter().map(|&i| i as usize));
        self.tickets.retain(|&ticket| ticket <= self.share);
        for (column, values) in self.attributes_in(&stay)? {
            self.attributes.insert(column, vec![values]);
        }
        Ok(())
    }

    /// The other columns, for the given points.
    pub fn attributes_in(&self, order: &[u32]) -> Result<BTreeMap<usize, ArrayRef>> {
        let order = UInt32Array::from(order.to_vec());
        let columns = self
            .attributes
            .iter()
            .filter(|(_, pieces)| !pieces.is_empty());
        let reorder = |(&column, pieces): (&usize, &Vec<ArrayRef>)| {
            let whole = concat_widening(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))?;
            Ok((column, gather(&whole, &order)?))
        };
        columns.map(reorder).collect()
    }
}

/// Some rows, sharing no memory with the rest.
fn gather(values: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    let taken = take(values, rows, None)?;
    Ok(match taken.as_string_view_opt() {
        Some(views) => std::sync::Arc::new(views.gc()),
        None => taken,
    })
}

/// The bytes that points take once they are laid out.
fn packed_bytes(points: &Points) -> usize {
    match &points.data {
        Data::Dense(rows) if rows.are_bytes() => rows.values.len() + 8 * points.len(),
        _ => points.bytes(),
    }
}
