//! Runs the generated queries with small column caches, while files are added, replaced and deleted
//! between the runs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use datafusion::arrow::datatypes::DataType;
use datafusion::datasource::MemTable;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::displayable;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_warper::Warper;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use super::sessions::{Tally, may_fail};
use super::settings::{config, materializing, setting};
use super::statement::{Form, Statement};
use super::{QUERIES_PER_SCHEMA, groupings, queries, tables, typed, typed_tables};
use crate::beliefs::Says;
use crate::cache::total;
use crate::workload::{run, with_warper};

/// Each query runs this often: on an empty cache, to fill the cache, and to use it.
const RUNS: usize = 3;

/// A table whose files each hold some of a fixed set of rows.
struct Changing {
    name: String,
    folder: PathBuf,
    rows: RecordBatch,
    /// The file that has each row, if any does.
    places: Vec<Option<u64>>,
    changes: u64,
}

impl Changing {
    /// Replaces the table `name` in `ctx` by a changing table.
    async fn new([ctx, plain]: [&SessionContext; 2], name: &str, folder: &Path) -> Self {
        let batches = run(plain, &format!("SELECT * FROM {name}")).await;
        let schema = plain.table_provider(name).await.unwrap().schema();
        let rows = concat_batches(&schema, &batches).unwrap();
        let folder = folder.join(format!("changing_{name}"));
        fs::create_dir(&folder).unwrap();
        ctx.deregister_table(name).unwrap();
        let options = ParquetReadOptions::default().schema(&schema);
        let location = format!("{}/", folder.display());
        ctx.register_parquet(name, location, options).await.unwrap();
        Self {
            name: name.into(),
            folder,
            places: vec![None; rows.num_rows()],
            rows,
            changes: 0,
        }
    }

    fn rows_where(&self, is_taken: impl Fn(Option<u64>) -> bool) -> RecordBatch {
        let taken = self.places.iter().map(|&place| Some(is_taken(place)));
        filter_record_batch(&self.rows, &BooleanArray::from_iter(taken)).unwrap()
    }

    /// Adds, replaces or deletes a file, and says which. `plain` gets the table's new rows.
    fn change(&mut self, plain: &SessionContext, rng: &mut StdRng) -> &'static str {
        self.changes += 1;
        let (what, file) = match self.places.iter().flatten().choose(rng) {
            Some(&file) if self.changes > 3 && rng.random_bool(0.2) => ("deleted", file),
            Some(&file) if self.changes > 3 && rng.random_bool(0.6) => ("replaced", file),
            _ => ("added", self.changes),
        };
        for place in &mut self.places {
            if place.is_none_or(|own| own == file) {
                *place = (what != "deleted" && rng.random_bool(0.6)).then_some(file);
            }
        }
        let path = self.folder.join(format!("{file}.parquet"));
        match what {
            "deleted" => fs::remove_file(path).unwrap(),
            _ => self.write(&self.rows_where(|place| place == Some(file)), &path, rng),
        }
        let rows = self.rows_where(|place| place.is_some());
        let table = MemTable::try_new(rows.schema(), vec![vec![rows]]).unwrap();
        plain.deregister_table(&self.name).unwrap();
        plain.register_table(&self.name, Arc::new(table)).unwrap();
        what
    }

    fn write(&self, rows: &RecordBatch, path: &Path, rng: &mut StdRng) {
        let group = (rows.num_rows() / [1, 1, 2, 5].choose(rng).unwrap()).max(4);
        // Stock cannot cast an Arrow dictionary that has a NULL and is stored without one.
        let mut types = rows.columns().iter().map(|column| column.data_type());
        let is_coded = types.any(|own| matches!(own, DataType::Dictionary(..)));
        let layout = WriterProperties::builder()
            .set_max_row_group_row_count(Some(group))
            .set_write_batch_size(group / 4)
            .set_data_page_row_count_limit(group / 4)
            .set_dictionary_enabled(rng.random_bool(0.7) || is_coded);
        let file = File::create(path).unwrap();
        let mut writer = ArrowWriter::try_new(&file, rows.schema(), Some(layout.build())).unwrap();
        writer.write(rows).unwrap();
        writer.close().unwrap();
        // Backdate most files, since the cache does not keep the columns of a recent file.
        if rng.random_bool(0.9) {
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(self.changes))
                .unwrap();
        }
    }
}

fn backdate(path: &Path) {
    match path.read_dir() {
        Ok(entries) => entries.for_each(|entry| backdate(&entry.unwrap().path())),
        Err(_) => File::open(path)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap(),
    }
}

async fn compare_schema(seed: u64, tally: &mut Tally) {
    let (mut rng, large) = (StdRng::seed_from_u64(seed), seed % 7 == 6);
    let is_typed = seed % 3 == 2;
    let plain = SessionContext::new_with_config(materializing().with_target_partitions(1));
    // The table `series` must stay in one partition.
    let config = config(large, &mut rng).with_repartition_file_scans(!is_typed);
    // If DataFusion cached its file listings, it would not see the changes at all.
    let runtime = RuntimeEnvBuilder::new().with_object_list_cache_limit(0);
    let stock = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
    let (both, folder) = ([&stock, &plain], tempfile::tempdir().unwrap());
    let names = match is_typed {
        true => {
            typed_tables::register(both, folder.path(), &mut rng).await;
            typed_tables::TABLES.map(String::from)
        }
        false => {
            tables::register(both, folder.path(), large, &mut rng).await;
            std::array::from_fn(|table| format!("t{table}"))
        }
    };
    backdate(folder.path());
    // Only some tables change. The others keep their partitions, differing schemas and declared
    // orders.
    let (count, mut changing) = (rng.random_range(1..=3), Vec::new());
    for name in names.sample(&mut rng, count) {
        let mut table = Changing::new(both, name, folder.path()).await;
        for _ in 0..3 {
            table.change(&plain, &mut rng);
        }
        changing.push(table);
    }

    let size = *[4 << 10, 32 << 10, 256 << 10, 4 << 20]
        .choose(&mut rng)
        .unwrap();
    let mut builder = Warper::builder().cache_bytes(size).cpu_share(1.0);
    if seed.is_multiple_of(2) {
        // Large tables and small joins make key filters seem to pay.
        let model = |query: &datafusion_warper::Query| match &query.relations[..] {
            [only] => Some(10f64.powi((warper_core::fingerprint(only) % 8) as i32)),
            _ => Some(1.0),
        };
        builder = builder.estimator(Arc::new(Says(model)));
    }
    let ctx = with_warper(&stock, &builder.build());
    run(
        &ctx,
        &format!("SET warper.replan = {}", rng.random_bool(0.3)),
    )
    .await;
    for _ in 0..QUERIES_PER_SCHEMA {
        let case = match seed % 3 {
            0 => queries::case(large, &mut rng),
            1 => groupings::case(large, &mut rng),
            _ => typed::case(&mut rng),
        };
        // The generator assumes that each id is its row's position, but here the ids have gaps.
        let plain_sql = changing
            .iter()
            .fold(case.plain_sql, |sql, Changing { name, .. }| {
                let first = format!("SELECT id FROM {name} ORDER BY id LIMIT 20 OFFSET 1");
                let by_place = format!("{name} WHERE id IN ({first})");
                sql.replace(&format!("{name} WHERE id BETWEEN 1 AND 20"), &by_place)
            });
        let statement = |sql| Statement {
            sql,
            form: Form::Query,
            is_ordered: case.is_ordered,
        };
        let mut note = |what, holds: bool| *tally.entry(what).or_default() += u64::from(holds);
        for run in 0..=RUNS {
            if run == RUNS {
                let table = rng.random_range(0..changing.len());
                note(changing[table].change(&plain, &mut rng), true);
            }
            let Ok(expected) = statement(&plain_sql).run(&plain).await else {
                continue;
            };
            let fault = match statement(&case.sql).run(&ctx).await {
                Ok(ours) if ours.rows != expected.rows => {
                    let theirs = statement(&case.sql)
                        .run(&stock)
                        .await
                        .map(|own| own.rows == ours.rows);
                    Some(format!("the rows differ; stock gives the same: {theirs:?}"))
                }
                Ok(ours) if ours.says("fell_back=[") && !may_fail(&case.sql) => {
                    let shown = displayable(ours.plan.as_ref()).indent(false).to_string();
                    let note = shown.lines().find(|line| line.contains("fell_back=["));
                    Some(format!("nothing in it can fail, but {note:?}"))
                }
                Ok(ours) if run == RUNS => {
                    let [hits, misses] =
                        ["cache_hits", "cache_misses"].map(|own| total(&ours.plan, own));
                    note("compared", true);
                    note("with hits", hits > 0);
                    note("with hits and misses", hits > 0 && misses > 0);
                    note(
                        "with hits and key filters",
                        hits > 0 && ours.says(" IN keys("),
                    );
                    None
                }
                Ok(_) => None,
                Err(error) => {
                    let is_shared = statement(&case.sql).run(&stock).await.is_err();
                    note("failing on stock too", is_shared && run == RUNS);
                    (!is_shared).then(|| error.to_string())
                }
            };
            note("faults", fault.is_some());
            if let Some(fault) = fault {
                println!("seed {seed}, run {run}: {}\n  {fault}", case.sql);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_changes_no_result_while_files_change() {
    let (first, cases) = (
        setting("WARPER_FIRST_SEED", 0),
        setting("WARPER_CASES", 300),
    );
    let mut tally = Tally::new();
    for seed in first..first + cases / QUERIES_PER_SCHEMA {
        compare_schema(seed, &mut tally).await;
    }
    println!("of {cases} cases: {tally:?}");
    assert_eq!(tally["faults"], 0);
    for (what, percent) in [
        ("compared", 80),
        ("with hits", 40),
        ("with hits and misses", 20),
        ("with hits and key filters", 2),
        ("added", 10),
        ("replaced", 10),
        ("deleted", 10),
    ] {
        assert!(100 * tally[what] >= percent * cases, "{what}");
    }
}
