//! Distances between the rows of two Arrow columns.

use arrow::array::{Array, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use warper_core::Metric;

use crate::decode::Lists;
use crate::distance::between_vectors;
use crate::{Decoded, Result, VectorError, supports};

/// The distance between each row of `left` and the same row of `right`. A column of one row is
/// paired with every row of the other.
///
/// It is NULL if either value is NULL or has a NULL item, and for the cosine or angle of a zero
/// vector. Vectors or codes of different lengths are an error.
pub fn distances(metric: Metric, left: &dyn Array, right: &dyn Array) -> Result<Float64Array> {
    for array in [left, right] {
        if !supports(metric, array.data_type()) {
            return Err(VectorError::Type(metric, array.data_type().clone()));
        }
    }
    let rows = if left.len() == 1 {
        right.len()
    } else {
        left.len()
    };
    let pairs = (0..rows).map(|row| {
        let (l, r) = (row.min(left.len() - 1), row.min(right.len() - 1));
        (left.is_valid(l) && right.is_valid(r)).then_some((l, r))
    });
    let distance: Box<dyn Fn(usize, usize) -> Result<Option<f64>>> = match metric {
        Metric::Hamming | Metric::Jaccard | Metric::Edit => {
            let (a, b) = (
                Decoded::new(left, metric, None)?,
                Decoded::new(right, metric, None)?,
            );
            Box::new(move |l, r| {
                let find = |side: &Decoded, row| side.rows.binary_search(&(row as u32));
                match (
                    find(&a, l),
                    find(&b, r),
                    a.points.width() == b.points.width(),
                ) {
                    (Ok(i), Ok(j), true) => Ok(Some(a.points.distance(i, &b.points, j))),
                    _ => between_odd_rows(metric, &left.slice(l, 1), &right.slice(r, 1)),
                }
            })
        }
        _ => {
            let (a, b) = (Lists::of(left), Lists::of(right));
            let [x, y] = [&a, &b].map(|lists| cast(&lists.items, &DataType::Float64));
            let [x, y] = [x?, y?].map(|items| items.as_primitive::<Float64Type>().values().clone());
            Box::new(move |l, r| match a.range(l).zip(b.range(r)) {
                Some((i, j)) if i.len() != j.len() => {
                    Err(VectorError::Length(metric, i.len(), j.len()))
                }
                Some((i, j)) => {
                    let pairs = x[i].iter().copied().zip(y[j].iter().copied());
                    // A NaN's sign depends on the CPU, and would decide how it compares.
                    let unsigned = |d: f64| if d.is_nan() { f64::NAN } else { d };
                    Ok(between_vectors(metric, pairs).map(unsigned))
                }
                None => Ok(None),
            })
        }
    };
    pairs
        .map(|pair| pair.map_or(Ok(None), |(l, r)| distance(l, r)))
        .collect()
}

/// The distance between two single rows that are not like the rest of their columns.
fn between_odd_rows(metric: Metric, left: &dyn Array, right: &dyn Array) -> Result<Option<f64>> {
    let (a, b) = (
        Decoded::new(left, metric, None)?.points,
        Decoded::new(right, metric, None)?.points,
    );
    match (a.width(), b.width()) {
        _ if a.is_empty() || b.is_empty() => Ok(None),
        (Some(a), Some(b)) if a != b => Err(VectorError::Length(metric, a, b)),
        _ => Ok(Some(a.distance(0, &b, 0))),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{BinaryArray, ListArray, StringArray};
    use arrow::datatypes::Int32Type;

    use super::*;

    fn lists(rows: &[&[i32]]) -> ListArray {
        let rows = rows.iter().map(|row| Some(row.iter().copied().map(Some)));
        ListArray::from_iter_primitive::<Int32Type, _, _>(rows)
    }

    fn all(metric: Metric, left: &dyn Array, right: &dyn Array) -> Vec<Option<f64>> {
        distances(metric, left, right).unwrap().iter().collect()
    }

    #[test]
    fn each_distance_is_as_defined() {
        let (a, b) = (lists(&[&[3, 0]]), lists(&[&[0, 4], &[0, 0]]));
        assert_eq!(all(Metric::Euclidean, &a, &b), [Some(5.0), Some(3.0)]);
        assert_eq!(all(Metric::Manhattan, &a, &b), [Some(7.0), Some(3.0)]);
        assert_eq!(all(Metric::Cosine, &a, &b), [Some(1.0), None]);
        assert_eq!(all(Metric::Angular, &a, &b), [Some(0.5), None]);
        assert_eq!(all(Metric::InnerProduct, &a, &a), [Some(-9.0)]);
        assert_eq!(
            all(Metric::Jaccard, &a, &b),
            [Some(1.0 - 1.0 / 3.0), Some(0.5)]
        );
        let (a, b) = (
            StringArray::from(vec!["kitten"]),
            StringArray::from(vec![Some("sitting"), None]),
        );
        assert_eq!(all(Metric::Edit, &a, &b), [Some(3.0), None]);
        let a = BinaryArray::from_vec(vec![&[0b1010], &[0; 9]]);
        let b = BinaryArray::from_vec(vec![&[0b0110], &[1; 9]]);
        assert_eq!(all(Metric::Hamming, &a, &b), [Some(2.0), Some(9.0)]);
    }

    #[test]
    fn wrong_lengths_and_types_are_named() {
        let (a, b) = (lists(&[&[1, 2]]), lists(&[&[1]]));
        let error = |metric| distances(metric, &a, &b).unwrap_err().to_string();
        assert_eq!(
            error(Metric::Manhattan),
            "Manhattan distance needs equal lengths, but got 2 and 1"
        );
        assert_eq!(
            error(Metric::Edit),
            "Edit distance takes strings, not List(Int32)"
        );
    }
}
