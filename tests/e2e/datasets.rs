//! The generated data sets, and their queries.

use std::path::Path;

use datafusion::prelude::SessionContext;
use warper_imdb::{Imdb, Origin, QUERIES};
use warper_sim::files::{self, Storage};
use warper_tpch::{Table, Tpch};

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
async fn generated_imdb_answers_its_queries_and_is_correlated() {
    let folder = tempfile::tempdir().unwrap();
    Imdb::new(0.005, 1).unwrap().write(folder.path()).unwrap();
    assert_eq!(Origin::of(folder.path()), Some(Origin::Generated));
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
