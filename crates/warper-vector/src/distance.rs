//! The definition of each distance.

use std::cmp::Ordering;
use std::f64::consts::PI;

use warper_core::Metric;

/// A distance between two vectors, given as pairs of items. `None` for the cosine or angle of a
/// zero vector.
pub(crate) fn between_vectors(
    metric: Metric,
    pairs: impl Iterator<Item = (f64, f64)>,
) -> Option<f64> {
    Some(match metric {
        Metric::Manhattan => pairs.map(|(a, b)| (a - b).abs()).sum(),
        Metric::InnerProduct => -pairs.map(|(a, b)| a * b).sum::<f64>(),
        Metric::Cosine | Metric::Angular => {
            let add = |(ab, aa, bb), (a, b): (f64, f64)| (ab + a * b, aa + a * a, bb + b * b);
            let (ab, aa, bb): (f64, f64, f64) = pairs.fold((0.0, 0.0, 0.0), add);
            if aa == 0.0 || bb == 0.0 {
                return None;
            }
            let cosine = (ab / (aa.sqrt() * bb.sqrt())).clamp(-1.0, 1.0);
            if metric == Metric::Cosine {
                1.0 - cosine
            } else {
                cosine.acos() / PI
            }
        }
        _ => pairs.map(|(a, b)| (a - b) * (a - b)).sum::<f64>().sqrt(),
    })
}

/// The Jaccard distance of two sorted sets. Two empty sets are equal.
pub(crate) fn jaccard(a: &[i64], b: &[i64]) -> f64 {
    let (mut i, mut j, mut shared) = (0, 0, 0);
    while i < a.len() && j < b.len() {
        let order = a[i].cmp(&b[j]);
        shared += usize::from(order == Ordering::Equal);
        i += usize::from(order != Ordering::Greater);
        j += usize::from(order != Ordering::Less);
    }
    match a.len() + b.len() - shared {
        0 => 0.0,
        union => 1.0 - shared as f64 / union as f64,
    }
}

/// Whether the kernels measure `metric` as a squared Euclidean distance.
pub(crate) fn is_squared(metric: Metric) -> bool {
    matches!(metric, Metric::Euclidean | Metric::Cosine | Metric::Angular)
}

/// A distance in the kernels' units. The mapping keeps order.
pub fn to_raw(metric: Metric, distance: f64) -> f64 {
    match metric {
        Metric::Euclidean => distance * distance.abs(),
        Metric::Cosine => 2.0 * distance,
        Metric::Angular if (0.0..=1.0).contains(&distance) => 2.0 - 2.0 * (PI * distance).cos(),
        Metric::Angular => 4.0 * distance,
        _ => distance,
    }
}

/// The inverse of [`to_raw`].
pub fn from_raw(metric: Metric, raw: f64) -> f64 {
    match metric {
        Metric::Euclidean => raw.max(0.0).sqrt(),
        Metric::Cosine => raw.max(0.0) / 2.0,
        Metric::Angular => (1.0 - raw / 2.0).clamp(-1.0, 1.0).acos() / PI,
        _ => raw,
    }
}
