//! A user's files become tables, or are refused with the cause.

use std::fs;
use std::sync::Arc;

use datafusion::datasource::listing::ListingTable;
use datafusion::prelude::SessionContext;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use tempfile::{TempDir, tempdir};
use warper_files::{self as files, Storage};
use warper_sql::script;

use crate::operators::{rows_of, sorted_rows};

const CLEAN: &str = "id,price,day,note\n1,2.5,2024-01-31,\"a, b\"\n2,1200.25,2024-02-01,\n";

/// The columns' names and types, and the rows.
async fn read(name: &str, bytes: impl AsRef<[u8]>) -> Result<(String, Vec<String>), String> {
    let folder = tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    let (schema, batches) = files::read(path.to_str().unwrap())
        .await
        .map_err(|e| e.to_string())?;
    Ok((schema.to_string(), sorted_rows(&batches)))
}

#[tokio::test]
async fn csv_as_people_save_it_gives_the_clean_files_table() {
    let clean = read("t.csv", CLEAN).await.unwrap();
    assert_eq!(
        clean.1,
        ["1|2.5|2024-01-31|a, b", "2|1200.25|2024-02-01|NULL"]
    );
    for (name, text) in [
        (
            "t.csv",
            CLEAN
                .replace("2.5", "$2.5")
                .replace(",1200.25,", ",\"$1,200.25\","),
        ),
        (
            "T [1].CSV",
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        ),
        (
            "t.csv",
            CLEAN.replace("2.5", "２．５").replace("2024", "２０２４"),
        ),
        ("t.csv", format!("Sales,,,\n\n{CLEAN},,,\n")),
        (
            "t.csv",
            "sep=;\nid;price;day;note\n1;2,5;31.01.2024;a, b\n2;1.200,25;01.02.2024;\n".into(),
        ),
        (
            "t.tsv",
            "id\t price\tday\tnote\n1\t 2.5\t1/31/2024\ta, b\n2\t1,200.25\t2/1/2024\t\n".into(),
        ),
    ] {
        assert_eq!(read(name, &text).await.as_ref(), Ok(&clean), "{text}");
    }
}

#[tokio::test]
async fn what_cannot_be_read_is_refused_with_its_cause() {
    for (name, bytes, cause) in [
        (
            "t.csv",
            &b"a,day\n1,01/02/2024\n"[..],
            "line 2: '01/02/2024' in day could be 2024-02-01 or 2024-01-02",
        ),
        (
            "t.csv",
            b"a,b\n1,2\n3,4\n5,6,7\n",
            "line 4 has 3 fields, but the header has 2",
        ),
        ("t.csv", b"a,b\n1,caf\xe9\n", "line 2 is not UTF-8"),
        ("t.csv", b"a,a\n1,2\n", "two columns are named 'a'"),
        ("t.csv", b"\n", "the file is empty"),
        (
            "t.xlsx",
            b"PK",
            "found no file that ends in .parquet, .csv or .tsv",
        ),
    ] {
        let error = read(name, bytes).await.unwrap_err();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_folder_is_one_table_on_disk_in_memory_or_in_a_store() {
    let (data, store) = (tempdir().unwrap(), Arc::new(InMemory::new()));
    let folder = data.path().join("Sales");
    fs::create_dir(&folder).unwrap();
    for name in ["a.csv", "b.csv", "_SUCCESS"] {
        fs::write(folder.join(name), CLEAN).unwrap();
        store
            .put(&format!("sales/{name}").into(), CLEAN.into())
            .await
            .unwrap();
    }
    assert_eq!(
        files::tables_in(data.path()).unwrap(),
        [("sales".into(), folder.clone())]
    );

    let local = folder.to_str().unwrap();
    for (location, storage) in [
        (local, Storage::Disk),
        (local, Storage::Memory),
        ("memory://bucket/sales/", Storage::Disk),
    ] {
        let context = SessionContext::new();
        context.register_object_store(&"memory://bucket".parse().unwrap(), store.clone());
        files::register(&context, "sales", location, storage)
            .await
            .unwrap();
        assert_eq!(rows_of(&context, "SELECT sum(id) FROM sales").await, ["6"]);
        let table = context.table_provider("sales").await.unwrap();
        assert_eq!(table.is::<ListingTable>(), storage == Storage::Disk);
    }
}

#[tokio::test]
async fn a_header_with_unnamed_columns_is_no_title() {
    for (text, rows) in [
        ("id,a,,,\n1,2,3,4,5\n6,7,8,9,0\n", "1|2|5\n6|7|0"),
        ("id,a,,,\n1,x,,,\n6,y,p,q,r\n", "1|x|NULL\n6|y|r"),
        ("Sales,EU,,,\nid,a,b,c,\n1,2,3,4,5\n", "1|2|5"),
    ] {
        let table = Folder::of(&[("t.csv", text)]);
        assert_eq!(
            table.ask("SELECT id, a, column_5 FROM t").await.unwrap(),
            rows
        );
    }
    let error = read("t.csv", "id,a,,,\nv,w,x,y,z\n").await.unwrap_err();
    assert!(error.contains("could be line 1 or line 2"), "{error}");
}

#[tokio::test]
async fn a_late_or_early_value_keeps_its_digits() {
    let many = |row: &str| row.repeat(100_000);
    for (before, last, expected) in [
        (String::new(), "02134", "02134"),
        ("NA,1\n".into(), "02134", "02134"),
        (String::new(), "+441632960961", "+441632960961"),
        (many("90210,1\n"), "02134", "02134"),
        (many("0.5,1\n"), "007", "007"),
        (many("7,1\n"), "2.5", "2.5"),
        (many("NA,1\n"), "3.50", "3.5"),
        (many("7,1\n"), "\"1,200.5\"", "1200.5"),
    ] {
        let table = Folder::of(&[("t.csv", &format!("v,n\n{before}{last},2\n"))]);
        assert_eq!(
            table.ask("SELECT v FROM t WHERE n = 2").await.unwrap(),
            expected
        );
    }
}

/// The files of the table `t`.
struct Folder(TempDir);

impl Folder {
    fn of(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempdir().unwrap());
        files.iter().for_each(|(name, text)| folder.add(name, text));
        folder
    }

    fn add(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    async fn copy(&self, query: &str, name: &str, options: &str) {
        let path = self.0.path().join(name);
        let copy = format!("COPY ({query}) TO '{}' {options}", path.display());
        rows_of(&SessionContext::new(), &copy).await;
    }

    async fn open(&self) -> Result<SessionContext, String> {
        let (context, path) = (SessionContext::new(), self.0.path().to_str().unwrap());
        let registered = files::register(&context, "t", path, Storage::Disk).await;
        registered
            .map(|()| context)
            .map_err(|error| error.to_string())
    }

    async fn ask(&self, sql: &str) -> Result<String, String> {
        Ok(rows_of(&self.open().await?, sql).await.join("\n"))
    }
}

#[tokio::test]
async fn partitions_are_typed_and_kept_whether_or_not_the_files_are_tidied() {
    for missing in ["", "NA", "NA\n,"] {
        for null in ["NULL", "__HIVE_DEFAULT_PARTITION__"] {
            let table = Folder::of(&[
                ("year=9/month=01/city=San%20Jose/a.csv", "id,amt\n1,2.5\n"),
                (
                    "year=2024/month=11/city=Oslo/a.csv",
                    &format!("id,amt\n2,{missing}\n"),
                ),
                (
                    &format!("year={null}/month=11/city={null}/a.csv"),
                    "id,amt\n3,1\n",
                ),
            ]);
            for (sql, rows) in [
                (
                    "SELECT max(year), count(year), count(city) FROM t",
                    "2024|2|2",
                ),
                (
                    "SELECT * FROM t WHERE year = 9 AND month = '01'",
                    "1|2.5|9|01|San Jose",
                ),
                ("SELECT id FROM t WHERE year IS NULL AND city IS NULL", "3"),
            ] {
                assert_eq!(table.ask(sql).await.unwrap(), rows, "{missing} {null}");
            }
        }
    }
    let rates = Folder::of(&[
        ("rate=2.0/a.csv", "id\n1\n"),
        ("rate=10.5/a.csv", "id\n2\n"),
    ]);
    assert_eq!(rates.ask("SELECT max(rate) FROM t").await.unwrap(), "10.5");
    assert_eq!(
        rates.ask("SELECT id FROM t WHERE rate = 2").await.unwrap(),
        "1"
    );

    let mixed = Folder::of(&[("a.csv", "id\n1\n"), ("year=9/b.csv", "id\n2\n")]);
    let error = mixed.ask("SELECT * FROM t").await.unwrap_err();
    assert!(error.contains("a.csv and year=9/b.csv differ"), "{error}");
}

#[tokio::test]
async fn a_folder_gives_every_file_below_it_but_the_hidden_ones() {
    for (extension, options) in [
        ("parquet", ""),
        ("csv", ""),
        (
            "csv.gz",
            "STORED AS CSV OPTIONS ('format.compression' gzip)",
        ),
    ] {
        let hidden = ["._a", "old/._a", "_temporary/a"].map(|name| format!("{name}.{extension}"));
        let table = Folder::of(&hidden.each_ref().map(|name| (name.as_str(), "\0junk")));
        for (name, id) in [("a", 1), ("old/a", 10), ("old/older/b", 100)] {
            let query = format!("SELECT {id} AS id");
            table
                .copy(&query, &format!("{name}.{extension}"), options)
                .await;
        }
        assert_eq!(table.ask("SELECT sum(id) FROM t").await.unwrap(), "111");
        let provider = table
            .open()
            .await
            .unwrap()
            .table_provider("t")
            .await
            .unwrap();
        assert!(provider.is::<ListingTable>());
        assert_eq!(files::tables_in(table.0.path()).unwrap()[0].0, "a");

        fs::write(
            table.0.path().join(format!("old/broken.{extension}")),
            "\0junk",
        )
        .unwrap();
        let error = table.ask("SELECT * FROM t").await.unwrap_err();
        assert!(
            error.contains(&format!("old/broken.{extension}")),
            "{error}"
        );
    }
}

#[tokio::test]
async fn folders_of_days_give_dates() {
    let table = Folder::of(&[
        ("dt=2024-06-28/a.csv", "id\n1\n"),
        ("dt=2024-07-04/a.csv", "id\n2\n"),
    ]);
    for (sql, rows) in [
        ("SELECT max(dt) - INTERVAL '7 days' FROM t", "2024-06-27"),
        ("SELECT id FROM t WHERE dt = '2024-06-28'", "1"),
        ("SELECT id FROM t WHERE dt > DATE '2024-06-30'", "2"),
    ] {
        assert_eq!(table.ask(sql).await.unwrap(), rows);
    }
    table.add("dt=NULL/a.csv", "id\n3\n");
    let days = "SELECT count(dt), arrow_typeof(min(dt)), min(dt) FROM t";
    assert_eq!(table.ask(days).await.unwrap(), "2|Date32|2024-06-28");
    table.add("dt=2024-02-30/a.csv", "id\n4\n");
    assert_eq!(table.ask(days).await.unwrap(), "3|Utf8|2024-02-30");
}

#[tokio::test]
async fn a_folder_that_datafusion_cannot_list_follows_its_files() {
    let table = Folder::of(&[("n=1/old/a.csv", "id\n1\n"), ("n=NULL/b.csv", "id\n10\n")]);
    let context = table.open().await.unwrap();
    rows_of(
        &context,
        "SET datafusion.runtime.list_files_cache_limit = '0K'",
    )
    .await;
    let total = "SELECT sum(id), max(n) FROM t";
    assert_eq!(rows_of(&context, total).await, ["11|1"]);
    table.add("n=0/new/a.csv", "id\n100\n");
    table.add("n=2/._a.csv", "junk");
    assert_eq!(rows_of(&context, total).await, ["111|1"]);
    fs::remove_file(table.0.path().join("n=1/old/a.csv")).unwrap();
    assert_eq!(rows_of(&context, total).await, ["110|0"]);

    table.add("n=007/a.csv", "id\n1000\n");
    let rows = warper_sql::sql(&context, total)
        .await
        .unwrap()
        .collect()
        .await;
    let error = rows.unwrap_err().to_string();
    assert!(error.contains("n=007 is no Int64"), "{error}");
}

#[tokio::test]
async fn the_folder_of_a_lakes_table_is_refused_with_its_format() {
    for (format, log, data) in [
        ("Delta", "_delta_log/00000000000000000000.json", "y=1"),
        ("Iceberg", "metadata/v1.metadata.json", "data/y=1"),
        ("Iceberg", "metadata/00001-a.gz.metadata.json", "data"),
        ("Hudi", ".hoodie/hoodie.properties", "y=1"),
    ] {
        let lake = Folder::of(&[("t/metadata/notes.json", "{}")]);
        let file = format!("t/{data}/a.parquet");
        lake.copy("SELECT 1 AS id", &file, "").await;
        let read = async |path: &str| files::read(lake.0.path().join(path).to_str().unwrap()).await;
        read("t").await.unwrap();

        lake.add(&format!("t/{log}"), "{}");
        for folder in ["", "t", &format!("t/{data}")] {
            let error = read(folder).await.unwrap_err().to_string();
            assert!(error.contains(format) && error.contains(log), "{error}");
        }
        read(&file).await.unwrap();
    }
    let table = Folder::of(&[("_delta_log/0.json", "{}"), ("part-0.csv", "id\n1\n")]);
    let error = files::tables_in(table.0.path()).unwrap_err().to_string();
    assert!(error.contains("Delta"), "{error}");
}

#[test]
fn sql_files_are_read_in_natural_order_whatever_their_line_ends() {
    let folder = tempdir().unwrap();
    for (name, text) in [
        ("q10.SQL", "-- old Mac\rSELECT 3;\rSELECT 4"),
        ("q2.sql", "\u{feff}-- Windows\r\nSELECT 2;\r\n"),
        ("01.sql", "SELECT 1"),
        ("._q2.sql", "not SQL"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let files = script::files(folder.path()).unwrap();
    let texts = files.iter().map(|file| script::read(file).unwrap());
    let statements = texts.flat_map(|text| script::parse(&text).unwrap());
    assert_eq!(
        Vec::from_iter(statements.map(|statement| statement.to_string())),
        ["SELECT 1", "SELECT 2", "SELECT 3", "SELECT 4"]
    );
}
