//! The generated data sets, and their queries.

use std::fs;
use std::path::Path;

use datafusion::prelude::SessionContext;
use warper_files::{self as files, Storage};
use warper_imdb::{Imdb, Origin, QUERIES};
use warper_tpch::{Table, Tpcds, Tpch};

use crate::operators::{rows_of, sorted_rows};

async fn open(folder: &Path) -> SessionContext {
    let context = SessionContext::new();
    for (name, path) in files::tables_in(folder).unwrap() {
        files::register(&context, &name, path.to_str().unwrap(), Storage::Disk)
            .await
            .unwrap();
    }
    context
}

#[tokio::test]
async fn tpch_is_the_same_in_memory_and_in_parquet() {
    // `lineitem` has two parts at this scale.
    let (tpch, folder) = (Tpch::new(0.025).unwrap(), tempfile::tempdir().unwrap());
    tpch.write(folder.path()).unwrap();
    assert_eq!(
        folder.path().join("queries").read_dir().unwrap().count(),
        22
    );
    let context = open(folder.path()).await;
    for table in Table::ALL {
        let stored = rows_of(&context, &format!("SELECT * FROM {}", table.name())).await;
        assert!(
            stored == sorted_rows(&tpch.batches(table).unwrap()),
            "{table:?}"
        );
    }
    let orders = "SELECT count(DISTINCT l_orderkey) FROM lineitem";
    assert_eq!(rows_of(&context, orders).await, ["37500"]);
}

#[tokio::test]
async fn tpcds_has_each_sale_once_and_returns_only_what_was_sold() {
    // `store_sales` has two parts at this scale, and `store_returns` one.
    let folder = tempfile::tempdir().unwrap();
    Tpcds::new(0.1).unwrap().write(folder.path()).unwrap();
    assert_eq!(files::tables_in(folder.path()).unwrap().len(), 24);
    let context = open(folder.path()).await;
    let number = async |sql| rows_of(&context, sql).await[0].parse::<u64>().unwrap();
    let tickets = "SELECT count(DISTINCT ss_ticket_number) FROM store_sales";
    assert_eq!(number(tickets).await, 20_000);
    let returns = number("SELECT count(*) FROM store_returns").await;
    let sold = "SELECT count(*) FROM store_returns \
        JOIN store_sales ON sr_ticket_number = ss_ticket_number AND sr_item_sk = ss_item_sk";
    assert!(returns > 10_000);
    assert_eq!(number(sold).await, returns);
}

#[tokio::test]
async fn generated_imdb_answers_its_queries_and_is_correlated() {
    let folder = tempfile::tempdir().unwrap();
    Imdb::new(0.005, 1).unwrap().write(folder.path()).unwrap();
    assert_eq!(Origin::of(folder.path()), Some(Origin::Generated));
    let queries = folder.path().join("queries").read_dir().unwrap();
    assert_eq!(queries.count(), 12);
    let context = open(folder.path()).await;
    for sql in QUERIES.trim().split_terminator(';') {
        rows_of(&context, sql).await;
    }
    let number = async |sql| rows_of(&context, sql).await[0].parse::<f64>().unwrap();
    let cast = number("SELECT count(*) * 1.0 / count(DISTINCT movie_id) FROM cast_info").await;
    let cast_of_tagged = "SELECT count(*) * 1.0 / count(DISTINCT movie_id) FROM cast_info \
        WHERE movie_id IN (SELECT movie_id FROM movie_keyword)";
    assert!(number(cast_of_tagged).await > 1.5 * cast);
    let early_films =
        "SELECT avg(CAST(kind_id = 1 AS INT)) FROM title WHERE production_year < 1950";
    assert!(number(early_films).await > 0.75);
}

#[test]
fn a_generator_replaces_only_what_it_wrote() {
    type Generator = fn(f64, &Path) -> Result<(), String>;
    let tpch: Generator = |scale, to| {
        Tpch::new(scale)
            .unwrap()
            .write(to)
            .map_err(|e| e.to_string())
    };
    let imdb: Generator = |scale, to| {
        Imdb::new(scale, 0)
            .unwrap()
            .write(to)
            .map_err(|e| e.to_string())
    };
    for (generate, name) in [
        (tpch, "orders.parquet"),
        (tpch, "queries/q11.sql"),
        (imdb, "title.parquet"),
        (imdb, "ORIGIN"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let own = folder.path().join(name);
        fs::create_dir_all(own.parent().unwrap()).unwrap();
        let is_refused_whole = || {
            fs::write(&own, "mine").unwrap();
            let entries = || folder.path().read_dir().unwrap().count();
            let before = entries();
            let error = generate(0.001, folder.path()).unwrap_err();
            error.contains(name) && fs::read(&own).unwrap() == b"mine" && entries() == before
        };
        assert!(is_refused_whole(), "{name}");
        fs::remove_file(&own).unwrap();
        generate(0.001, folder.path()).unwrap();
        let first = fs::read(&own).unwrap();
        generate(0.002, folder.path()).unwrap();
        assert!(fs::read(&own).unwrap() != first, "{name}");
        assert!(is_refused_whole(), "{name}, once edited");
    }
}
