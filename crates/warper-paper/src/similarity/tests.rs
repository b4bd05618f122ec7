use rand::{RngExt, SeedableRng};
use warper_core::{Metric, Point, Random, q_error};
use warper_vector::Points;

use super::*;

const ROWS: usize = 6000;
const WIDTH: usize = 12;

/// Vectors in ten overlapping clusters.
struct Fixture {
    points: Points,
}

impl Fixture {
    fn new() -> Self {
        let mut random = Random::seed_from_u64(1);
        let mut vector = |around: &[f32]| {
            Vec::from_iter(around.iter().map(|c| c + random.random_range(-1.0..1.0)))
        };
        let centres: Vec<_> = (0..10).map(|_| vector(&[0.0; WIDTH])).collect();
        let mut points = Points::new(Metric::Euclidean, None);
        for row in 0..ROWS {
            assert!(points.push(&Point::Dense(vector(&centres[row % 10]).into())));
        }
        Self { points }
    }

    fn point(&self, row: usize) -> Point {
        self.points.get(row)
    }

    fn searches(&self, rows: std::ops::Range<usize>) -> Vec<(Point, f64)> {
        rows.map(|row| (self.point(row), threshold(row))).collect()
    }

    /// The geometric mean of the q-errors on searches that no model is trained on.
    fn error(&self, estimator: &dyn SearchEstimator) -> f64 {
        let (points, tests) = (&self.points, 5000..5200);
        let errors = tests.clone().map(|row| {
            let is_near = |other: &usize| points.distance(row, points, *other) <= threshold(row);
            let rows = points.all().filter(is_near).count() as f64;
            let estimate = estimator.search(&self.point(row), threshold(row)).unwrap();
            q_error(estimate, rows, 1.0).ln()
        });
        (errors.sum::<f64>() / tests.len() as f64).exp()
    }
}

fn threshold(row: usize) -> f64 {
    1.6 + (row % 11) as f64 / 10.0
}

#[test]
fn every_design_of_the_paper_learns() {
    let fixture = Fixture::new();
    let data = &fixture.points;
    let (exact, training) = (Sample::new(data, 1.0, 0), fixture.searches(0..1000));
    assert!(fixture.error(&exact) < 1.001);
    assert!(fixture.error(&KernelEstimator(Sample::new(data, 0.1, 0))) < 2.5);
    let set: Vec<_> = (5000..5060).map(|row| fixture.point(row)).collect();
    for design in Design::ALL {
        let model = PaperModel::train(design, data, &training, 100, 1).unwrap();
        let error = if design.pools() {
            q_error(
                model.join(&set, 2.1).unwrap(),
                exact.join(&set, 2.1).unwrap(),
                1.0,
            )
        } else {
            fixture.error(&model)
        };
        assert!(error < 2.0, "{design}: {error}");
    }
}

#[test]
fn card_net_learns_and_is_monotone() {
    let fixture = Fixture::new();
    let train =
        |steps| CardNet::train(&fixture.points, &fixture.searches(0..1000), steps, 1).unwrap();
    let (model, untrained) = (train(400), train(0));
    let errors = [&model, &untrained].map(|model| fixture.error(model));
    assert!(
        errors[0] < 2.0 && errors[0].ln() < errors[1].ln() / 2.0,
        "{errors:?}"
    );
    let rows = (0..100).map(|step| model.search(&fixture.point(5000), f64::from(step) / 25.0));
    assert!(rows.is_sorted());
}
