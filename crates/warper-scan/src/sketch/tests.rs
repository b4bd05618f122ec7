use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, DictionaryArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Int8Type, Int64Type, SchemaRef};
use warper_core::*;

use crate::*;

/// A table that notes the columns of each scan, and refuses scans of over `max_columns`.
struct Watched {
    table: MemorySource,
    scans: Mutex<Vec<Vec<usize>>>,
    max_columns: AtomicUsize,
}

impl Watched {
    fn new(columns: impl IntoIterator<Item = Vec<i64>>) -> Arc<Self> {
        let columns = columns.into_iter().enumerate();
        let columns = columns.map(|(at, values)| {
            (
                format!("c{at}"),
                Arc::new(Int64Array::from(values)) as ArrayRef,
            )
        });
        let whole = RecordBatch::try_from_iter(columns).unwrap();
        let starts = (0..whole.num_rows()).step_by(8192);
        let batches = starts.map(|at| whole.slice(at, 8192.min(whole.num_rows() - at)));
        Arc::new(Self {
            table: MemorySource::new(whole.schema(), batches.collect()),
            scans: Mutex::default(),
            max_columns: usize::MAX.into(),
        })
    }

    fn take_scans(&self) -> Vec<Vec<usize>> {
        std::mem::take(&mut self.scans.lock().unwrap())
    }
}

impl BatchSource for Watched {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn scan(&self, columns: &[usize]) -> Result<Batches<'_>> {
        self.scans.lock().unwrap().push(columns.to_vec());
        if columns.len() <= self.max_columns.load(Relaxed) {
            self.table.scan(columns)
        } else {
            Err(ScanError::Source("refused".into()))
        }
    }
}

/// Keys 0 to 9 have 5,000 rows each, and 10 to 25,009 have two. The other column is the row.
fn votes() -> Arc<Watched> {
    let key = |row: i64| {
        if row % 2 == 0 {
            row / 2 % 10
        } else {
            10 + row / 4
        }
    };
    Watched::new([(0..100_000).map(key).collect(), (0..100_000).collect()])
}

fn sources<const N: usize>(tables: [(&str, &Arc<Watched>); N]) -> Sources {
    let source = |(name, table): (&str, &Arc<Watched>)| (name.into(), Arc::clone(table) as _);
    tables.into_iter().map(source).collect()
}

/// The join of two tables on their first columns.
fn join(left: &str, right: &str) -> Query {
    let mut query = Query::single(left.into(), Vec::new());
    (query.relations).extend(Query::single(right.into(), Vec::new()).relations);
    let [left, right] = [0, 1].map(|relation| ColumnRef {
        relation,
        column: 0,
    });
    query.equate(left, right);
    query
}

fn refreshed(
    old: &Sketches,
    sources: &Sources,
    query: &Query,
    changed: &[TableId],
) -> (Sketches, Vec<TableId>) {
    let mut domains = old.domains().clone();
    domains.learn(query);
    let refreshed = old.refresh(sources, &domains, changed, &SketchOptions::default());
    let (new, failures) = refreshed.unwrap();
    (new, failures.into_iter().map(|(table, _)| table).collect())
}

#[track_caller]
fn assert_near(sketches: &Sketches, query: &Query, rows: f64, factor: f64) {
    let estimate = sketches.estimate(query).unwrap().rows;
    assert!(
        q_error(estimate, rows, 1.0) <= factor,
        "{estimate} for {rows}"
    );
}

#[test]
fn a_table_for_each_request_uses_its_partners_bins() {
    let votes = votes();
    let (mut sketches, _) = refreshed(
        &Sketches::default(),
        &sources([("votes", &votes)]),
        &Query::default(),
        &[],
    );
    votes.take_scans();
    // Light keys, some heavy ones, and half that match nothing.
    for (request, (keys, rows)) in [
        (100..300, 400.0),
        (7..207, 15_394.0),
        (24_910..25_110, 200.0),
    ]
    .into_iter()
    .enumerate()
    {
        let (name, table) = (format!("request {request}"), Watched::new([keys.collect()]));
        let (query, sources) = (
            join("votes", &name),
            sources([("votes", &votes), (&name, &table)]),
        );
        (sketches, _) = refreshed(&sketches, &sources, &query, &[]);
        let first_binning = vec![vec![0]; usize::from(request == 0)];
        assert_eq!(votes.take_scans(), first_binning);
        assert_near(&sketches, &query, rows, 1.01);
        assert_near(&sketches, &join(&name, &name), 200.0, 1.05);
        assert!(
            sketches
                .refresh(&sources, sketches.domains(), &[], &SketchOptions::default())
                .is_none()
        );
        sketches.retain(|table| table.as_str() == "votes");
    }
}

#[test]
fn a_guest_of_more_keys_than_are_listed_still_finds_the_heavy_ones() {
    let large = Watched::new([(0..400_000).map(|row| row.max(20_000)).collect()]);
    let (sketches, _) = refreshed(
        &Sketches::default(),
        &sources([("large", &large)]),
        &join("large", "large"),
        &[],
    );
    for (keys, rows) in [(20_000..20_100, 20_100.0), (30_000..30_100, 100.0)] {
        let (small, query) = (Watched::new([keys.collect()]), join("large", "small"));
        let (new, _) = refreshed(
            &sketches,
            &sources([("large", &large), ("small", &small)]),
            &query,
            &[],
        );
        assert_near(&new, &query, rows, 1.01);
    }
}

#[test]
fn a_guest_that_is_often_joined_gets_bins_of_its_own() {
    let (votes, small) = (votes(), Watched::new([(100..300).collect()]));
    let (sketches, _) = refreshed(
        &Sketches::default(),
        &sources([("votes", &votes)]),
        &Query::default(),
        &[],
    );
    let (query, sources) = (
        join("votes", "small"),
        sources([("votes", &votes), ("small", &small)]),
    );
    let (sketches, _) = refreshed(&sketches, &sources, &query, &[]);
    let options = SketchOptions::default();
    assert!(sketches.refocus(&sources, &[&query; 2], &options).is_none());
    let (new, _) = sketches.refocus(&sources, &[&query; 10], &options).unwrap();
    // The sample now has all the rows that the small table joins.
    let mut filtered = query.clone();
    filtered.relations[0].filters = vec![Filter::between(1, Value::Int(0), Value::Int(759))];
    assert_near(&new, &filtered, 200.0, 1.01);
    assert!(new.refocus(&sources, &[&query; 10], &options).is_none());
}

#[test]
fn a_failed_rescan_keeps_the_old_sketch_and_its_bins() {
    let (votes, posts) = (votes(), Watched::new([(5..20_005).collect()]));
    let (query, sources) = (
        join("votes", "posts"),
        sources([("votes", &votes), ("posts", &posts)]),
    );
    let (old, _) = refreshed(&Sketches::default(), &sources, &query, &[]);
    // Neither the key nor the rest can be read, and then only the key.
    for max_columns in [0, 1] {
        votes.max_columns.store(max_columns, Relaxed);
        let (new, failed) = refreshed(&old, &sources, &query, &["votes".into()]);
        assert_eq!(failed, ["votes".into()]);
        assert_eq!(new.estimate(&query), old.estimate(&query));
        assert_near(&new, &query, 64_990.0, 1.01);
    }
}

#[test]
fn a_wide_table_is_read_a_few_columns_at_a_time_into_the_same_sketch() {
    let column = |at: i64| (0..50_000).map(|row| row * (at + 1) % 1009).collect();
    let wide = Watched::new((0..24).rev().map(column));
    let mut domains = KeyDomains::default();
    let key = JoinKey {
        table: "wide".into(),
        columns: vec![20],
    };
    domains.link(key.clone(), key);
    let build = |working_bytes| {
        let options = SketchOptions {
            working_bytes,
            ..SketchOptions::default()
        };
        let sketches = Sketches::build(&sources([("wide", &wide)]), &domains, &options).unwrap();
        let widest = wide.take_scans().iter().map(Vec::len).max().unwrap();
        (sketches.table(&"wide".into()).unwrap().clone(), widest)
    };
    let ((at_once, all), (in_passes, few)) = (build(usize::MAX), build(16 << 20));
    assert_eq!((all, few), (24, 5));
    assert_eq!(in_passes.sample, at_once.sample);
    assert_eq!(
        format!("{:?}", in_passes.columns),
        format!("{:?}", at_once.columns)
    );
    assert!(build(4 << 20).0.sample.get_array_memory_size() < (1 << 20) + 10_000);
}

/// Passes the rows whose first column is a multiple of three, and counts those that it is given.
struct Thirds {
    nanos: f64,
    rows: Arc<AtomicUsize>,
}

impl RowFilter for Thirds {
    fn mask(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        self.rows.fetch_add(rows, Relaxed);
        let values = columns[0].as_primitive::<Int64Type>().values();
        Ok(values.iter().map(|value| value % 3 == 0).collect())
    }

    fn nanos_per_row(&self, _: &[f64]) -> f64 {
        self.nanos
    }
}

fn thirds<C>(column: C, nanos: f64, rows: &Arc<AtomicUsize>) -> Opaque<C> {
    let rows = Arc::clone(rows);
    Opaque {
        key: nanos as u64,
        columns: vec![column],
        evaluator: evaluator(Thirds { nanos, rows }),
    }
}

#[test]
fn a_costly_filter_runs_on_a_share_of_the_rows_that_the_query_gives_it() {
    let sources = sources([("votes", &votes())]);
    let build =
        || Sketches::build(&sources, &KeyDomains::default(), &SketchOptions::default()).unwrap();
    let (sketches, calls) = (build(), Arc::default());
    let query = |last: i128, nanos| {
        let reaching = Filter::between(1, Value::Int(0), Value::Int(last));
        Query::single(
            "votes".into(),
            vec![Filter::Opaque(thirds(1, nanos, &calls)), reaching],
        )
    };
    for (last, nanos, rows, factor) in [
        (59, 1e5, 0..=17, 2.0),
        (29_999, 1e5, 2900..=3100, 1.1),
        (29_999, 10.0, 4800..=5000, 1.1),
    ] {
        let query = query(last, nanos);
        assert_near(&sketches, &query, (last + 1) as f64 / 3.0, factor);
        let called = calls.swap(0, Relaxed);
        assert!(rows.contains(&called), "{called} rows");
        let repeat = sketches.estimate(&query);
        assert_eq!(calls.load(Relaxed), 0);
        assert_eq!(repeat, build().estimate(&query));
        calls.store(0, Relaxed);
    }

    // The costly filter is not run on the whole table as a rare filter either.
    let never = Filter::Opaque(Opaque {
        key: 0,
        ..thirds(0, 1e5, &calls)
    });
    let ones = self::sources([("ones", &Watched::new([vec![1; 50_000]]))]);
    let options = SketchOptions::default();
    let sketches = Sketches::build(&ones, &KeyDomains::default(), &options).unwrap();
    let query = Query::single("ones".into(), vec![never]);
    assert!(sketches.refocus(&ones, &[&query], &options).is_none());
}

#[test]
fn a_costly_join_condition_is_tried_on_few_pairs() {
    let sources = sources([
        ("votes", &votes()),
        ("few", &Watched::new([(0..200).collect()])),
    ]);
    let (mut query, calls) = (join("votes", "few"), Arc::default());
    let (sketches, _) = refreshed(&Sketches::default(), &sources, &query, &[]);
    let mut condition = thirds(
        ColumnRef {
            relation: 0,
            column: 1,
        },
        1e5,
        &calls,
    );
    condition.columns.push(ColumnRef {
        relation: 1,
        column: 0,
    });
    query.residuals.push(Residual::Opaque(condition));
    assert_near(&sketches, &query, 50_380.0 / 3.0, 2.0);
    assert_eq!(calls.load(Relaxed), 30);
}

/// Takes nothing but the column's own type, as an engine's compiled expression does.
struct EndsInSeven;

impl RowFilter for EndsInSeven {
    fn mask(&self, columns: &[ArrayRef], _: usize) -> Result<BooleanBuffer> {
        let column = columns[0].as_dictionary::<Int8Type>();
        let words = column.values().as_string::<i32>();
        Ok(column
            .keys_iter()
            .map(|key| words.value(key.unwrap()).ends_with('7'))
            .collect())
    }
}

#[test]
fn dictionaries_that_differ_by_file_are_sampled_and_filtered() {
    let file = |file| {
        let words = Vec::from_iter((0..1000).map(|row| format!("{file}: {}", row % 100)));
        let column = DictionaryArray::<Int8Type>::from_iter(words.iter().map(String::as_str));
        RecordBatch::try_from_iter([("c", Arc::new(column) as ArrayRef)]).unwrap()
    };
    let table = Arc::new(MemorySource::new(
        file(0).schema(),
        (0..12).map(file).collect(),
    ));
    let sources = Sources::from_iter([("t".into(), Arc::clone(&table) as _)]);
    let sketches =
        Sketches::build(&sources, &KeyDomains::default(), &SketchOptions::default()).unwrap();

    let typed = vec![Filter::In {
        column: 0,
        values: vec![Value::Text("3: 7".into())],
    }];
    let opaque = Filter::Opaque(Opaque {
        key: 0,
        columns: vec![0],
        evaluator: evaluator(EndsInSeven),
    });
    assert_near(
        &sketches,
        &Query::single("t".into(), typed.clone()),
        10.0,
        1.001,
    );
    assert_near(
        &sketches,
        &Query::single("t".into(), vec![opaque]),
        1200.0,
        1.001,
    );
    assert_eq!(
        PreparedTable::new(table, &[0])
            .unwrap()
            .count(&[&typed])
            .unwrap(),
        [10]
    );
}
