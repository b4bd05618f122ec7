/// The paper's lambdas: the shares of fine-tuning's gain at which arms are compared.
pub const SHARES: [f64; 3] = [0.5, 0.8, 1.0];

/// How many times fewer arrivals `arm` needs than `baseline` to make `share` of the baseline's
/// gain. Both are curves of arrivals and GMQ. `None` if there is no gain, or `arm` never makes it.
pub fn speedup(baseline: &[(f64, f64)], arm: &[(f64, f64)], share: f64) -> Option<f64> {
    let (start, end) = (baseline.first()?.1, baseline.last()?.1);
    let goal = end + (1.0 - share) * (start - end);
    let needed = |curve: &[(f64, f64)]| {
        let [before, after] = curve.array_windows().find(|[_, after]| after.1 <= goal)?;
        (before.1 > goal)
            .then(|| before.0 + (after.0 - before.0) * (before.1 - goal) / (before.1 - after.1))
    };
    Some(needed(baseline)? / needed(arm)?).filter(|ratio| end < start && ratio.is_finite())
}

#[cfg(test)]
mod tests {
    use super::speedup;

    #[test]
    fn follows_the_papers_example_and_admits_when_there_is_no_crossing() {
        let baseline = [(0.0, 3.0), (100.0, 2.5), (200.0, 2.0)];
        let arm = [(0.0, 3.0), (80.0, 2.2), (200.0, 2.1)];
        assert!((speedup(&baseline, &arm, 0.5).unwrap() - 2.0).abs() < 1e-9);
        assert_eq!(speedup(&baseline, &arm, 1.0), None);
        assert_eq!(speedup(&[(0.0, 3.0), (9.0, 3.0)], &arm, 1.0), None);
    }
}
