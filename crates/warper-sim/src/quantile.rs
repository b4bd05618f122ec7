use itertools::Itertools;

/// The value below which a `share` of `values` lie, interpolated.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let sorted: Vec<_> = values.into_iter().sorted_by(f64::total_cmp).collect();
    let place = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (
        sorted[place.floor() as usize],
        sorted[place.ceil() as usize],
    );
    Some(below + (above - below) * place.fract())
}
