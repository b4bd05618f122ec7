use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, Int32Array, RecordBatch};
use arrow::datatypes::Float32Type;
use rand::{RngExt, SeedableRng};
use warper_core::{
    AdaptOptions, Adapter, Annotator, ColumnRef, DistanceJoin, Estimate, Estimator, Example,
    Filter, Metric, Point, Query, Random, Residual, Source, Value, gmq, q_error,
};
use warper_scan::{MemorySource, Sources, count_filters};

use super::kernels::{Block, from_raw};
use super::*;

const ROWS: usize = 6000;
const WIDTH: usize = 12;

/// Vectors in ten overlapping clusters, and each one's cluster.
fn table(rows: usize) -> RecordBatch {
    let mut random = Random::seed_from_u64(1);
    let mut vector =
        |around: &[f32]| Vec::from_iter(around.iter().map(|c| c + random.random_range(-1.0..1.0)));
    let centres: Vec<_> = (0..10).map(|_| vector(&[0.0; WIDTH])).collect();
    let vectors = (0..rows).map(|row| Some(vector(&centres[row % 10]).into_iter().map(Some)));
    let vectors =
        FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, WIDTH as i32);
    let clusters = Int32Array::from_iter_values((0..rows as i32).map(|row| row % 10));
    RecordBatch::try_from_iter([
        ("v", Arc::new(vectors) as ArrayRef),
        ("cluster", Arc::new(clusters)),
    ])
    .unwrap()
}

struct Fixture {
    table: RecordBatch,
    source: Arc<MemorySource>,
    column: VectorColumn,
    annotator: VectorAnnotator,
}

impl Fixture {
    fn new(metric: Metric, rows: usize) -> Self {
        let table = table(rows);
        let source = Arc::new(MemorySource::from(table.clone()));
        let sources = Sources::from_iter([("t".into(), Arc::clone(&source) as _)]);
        let column = VectorColumn {
            table: "t".into(),
            column: 0,
            metric,
        };
        Self {
            table,
            source,
            column,
            annotator: VectorAnnotator::new(sources),
        }
    }

    fn point(&self, row: usize) -> Point {
        point_at(self.table.column(0), row, self.column.metric).unwrap()
    }

    fn points(&self) -> Points {
        Decoded::new(self.table.column(0), self.column.metric, None)
            .unwrap()
            .points
    }

    /// The distance from `point` to each row.
    fn distances_from(&self, point: &Point) -> Vec<f64> {
        let (points, mut raw) = (self.points(), Vec::new());
        let mut query = points.take([]);
        assert!(query.push(point));
        Block::of(&points).distances(&[points.all()], &query, 0, &mut raw);
        raw.into_iter()
            .map(|raw| from_raw(self.column.metric, raw.into()))
            .collect()
    }

    fn model(&self, options: VectorSketchOptions) -> VectorModel {
        let sketch = VectorSketch::new(self.source.as_ref(), self.column.clone(), options);
        VectorModel::new(Arc::new(sketch.unwrap()))
    }

    fn trained(&self) -> VectorModel {
        let mut model = self.model(VectorSketchOptions::default());
        model.practise(&self.annotator, 1).unwrap();
        model
    }

    fn searches(&self, rows: std::ops::Range<usize>) -> Vec<(Point, f64)> {
        rows.map(|row| (self.point(row), 1.6 + (row % 11) as f64 / 10.0))
            .collect()
    }

    /// The geometric mean of the q-errors on some searches.
    fn error(&self, estimator: &VectorModel) -> f64 {
        let searches = self.searches(5000..5200);
        let queries: Vec<_> = searches
            .iter()
            .map(|(p, t)| self.column.search(p.clone(), *t))
            .collect();
        let errors =
            searches
                .iter()
                .zip(self.annotator.count(&queries))
                .map(|((point, t), rows)| {
                    q_error(estimator.search(point, *t).unwrap(), rows.unwrap(), 1.0).ln()
                });
        (errors.sum::<f64>() / searches.len() as f64).exp()
    }

    fn self_join(&self, left: Vec<Filter>, threshold: f64) -> Query {
        let mut query = Query::single("t".into(), left);
        query
            .relations
            .extend(Query::single("t".into(), Vec::new()).relations);
        let [left, right] = [0, 1].map(|relation| ColumnRef {
            relation,
            column: 0,
        });
        let metric = self.column.metric;
        query.residuals.push(Residual::Distance(DistanceJoin {
            left,
            right,
            metric,
            threshold,
            exact: None,
        }));
        query
    }
}

/// Counts ordinary filters exactly, and takes relations to be crossed.
impl Estimator for Fixture {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let filters: Vec<_> = query.relations.iter().map(|r| &r.filters[..]).collect();
        let rows: u64 = count_filters(self.source.as_ref(), &filters)
            .ok()?
            .iter()
            .product();
        Some(Estimate::point(rows as f64, Source::Sketch))
    }
}

fn in_cluster(cluster: i128) -> Filter {
    Filter::between(1, Value::Int(cluster), Value::Int(cluster))
}

#[test]
fn counts_are_exact_at_the_threshold() {
    use Metric::*;
    for metric in [Euclidean, Manhattan, Cosine, InnerProduct, Angular] {
        let fixture = Fixture::new(metric, 300);
        let vectors = fixture.table.column(0);
        let from = |row| distances(metric, &vectors.slice(row, 1), vectors).unwrap();
        let threshold = from(0).value(10);
        let within = |row| {
            from(row)
                .values()
                .iter()
                .filter(|&&d| d <= threshold)
                .count() as f64
        };
        let search = fixture
            .column
            .search(point_at(vectors, 1, Euclidean).unwrap(), threshold);
        let counts = fixture
            .annotator
            .count(&[search, fixture.self_join(vec![in_cluster(0)], threshold)]);
        assert_eq!(
            counts,
            [
                Some(within(1)),
                Some((0..300).step_by(10).map(within).sum())
            ],
            "{metric:?}"
        );
    }
}

#[test]
fn the_default_is_usable_untrained_and_better_trained() {
    let fixture = Fixture::new(Metric::Euclidean, ROWS);
    let untrained = fixture.error(&fixture.model(VectorSketchOptions::default()));
    let trained = fixture.error(&fixture.trained());
    assert!(
        untrained < 1.6 && trained < untrained && trained < 1.2,
        "{untrained} {trained}"
    );
}

#[test]
fn the_loop_adapts_the_default_to_queries_from_elsewhere() {
    let fixture = Fixture::new(Metric::Euclidean, ROWS);
    let mut random = Random::seed_from_u64(2);
    let mut outside = |_| {
        let point = Point::Dense((0..WIDTH).map(|_| random.random_range(-3.0..3.0)).collect());
        let mut all = fixture.distances_from(&point);
        let rank = random.random_range(20..200);
        let threshold = *all.select_nth_unstable_by(rank, f64::total_cmp).1;
        Example {
            query: fixture.column.search(point, threshold),
            rows: rank as f64 + 1.0,
        }
    };
    let (arrivals, tests) = ([(); 120].map(&mut outside), [(); 100].map(&mut outside));
    let model = fixture.model(VectorSketchOptions::default());
    let generator = Arc::new(NearbySearches(Arc::clone(model.sketch())));
    let mut adapter = Adapter::new(model, AdaptOptions::light()).with_generator(generator);
    let before = gmq(&*adapter.model(), &tests).unwrap();
    for period in arrivals.chunks(20) {
        period
            .iter()
            .for_each(|e| adapter.observe(e.query.clone(), Some(e.rows)));
        adapter.step(&fixture.annotator).unwrap();
    }
    let after = gmq(&*adapter.model(), &tests).unwrap();
    assert!(after.ln() < 0.7 * before.ln(), "{before} to {after}");
}

#[test]
fn an_estimate_never_falls_as_the_threshold_grows() {
    let fixture = Fixture::new(Metric::Euclidean, ROWS);
    let outside = Point::Dense([3.0; WIDTH].into());
    for model in [
        fixture.model(VectorSketchOptions::default()),
        fixture.trained(),
    ] {
        for point in (0..20)
            .map(|row| fixture.point(row))
            .chain([outside.clone()])
        {
            let rows = (-10..400).map(|step| model.search(&point, f64::from(step) / 20.0).unwrap());
            let rows: Vec<_> = rows.collect();
            assert!(rows.is_sorted_by(|a, b| *a <= b * (1.0 + 1e-5)), "{rows:?}");
            assert!(rows[0] < 1.0 && rows[409] > ROWS as f64 - 1.0);
        }
    }
}

#[test]
fn a_sketch_keeps_to_its_cap_and_takes_new_rows() {
    let fixture = Fixture::new(Metric::Euclidean, ROWS);
    let model = fixture.model(VectorSketchOptions {
        max_bytes: 60_000,
        max_share: 1.0,
    });
    assert!(
        model.sketch().bytes() < 80_000,
        "{}",
        model.sketch().bytes()
    );
    let doubled = model
        .sketch()
        .refreshed(&MemorySource::from(table(2 * ROWS)))
        .unwrap();
    let everything = model
        .on(Arc::new(doubled))
        .search(&fixture.point(0), 100.0)
        .unwrap();
    assert_eq!(everything.round(), 2.0 * ROWS as f64);
}

#[test]
fn a_filter_that_follows_the_vectors_is_not_taken_as_independent() {
    let fixture = Fixture::new(Metric::Euclidean, ROWS);
    let mut models = VectorModels::default();
    models.insert(fixture.trained());
    let search = |row| {
        let mut search = fixture.column.search(fixture.point(row), 2.3);
        search.relations[0].filters.push(in_cluster(3));
        search
    };
    let searches: Vec<_> = (3..300).step_by(10).map(search).collect();
    let join = vec![fixture.self_join(vec![in_cluster(3)], 2.0)];
    for queries in [searches, join] {
        let counts = fixture.annotator.count(&queries);
        let errors = queries.iter().zip(counts).map(|(query, rows)| {
            let estimate = models.subplans(&fixture, query)(query.all()).unwrap();
            q_error(estimate.rows, rows.unwrap(), 1.0).ln()
        });
        let error = (errors.sum::<f64>() / queries.len() as f64).exp();
        // Independence would be off by nearly ten times for the searches.
        assert!(error < 1.4, "{error}");
    }
}

#[test]
fn the_estimator_in_reverse_gives_a_distance_that_holds_about_that_many() {
    let fixture = Fixture::new(Metric::Euclidean, ROWS);
    let model = fixture.trained();
    for wanted in [10.0, 200.0] {
        let distance = model.distance_holding(wanted / ROWS as f64);
        let has_enough = |row: &usize| {
            let all = fixture.distances_from(&fixture.point(*row));
            all.iter().filter(|own| **own <= distance).count() as f64 > wanted
        };
        let satisfied = (0..100).filter(has_enough).count();
        assert!((50..98).contains(&satisfied), "{satisfied} for {wanted}");
    }
}
