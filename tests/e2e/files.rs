//! A user's files become tables, or are refused with the cause.

use std::fs;
use std::sync::Arc;

use datafusion::datasource::listing::ListingTable;
use datafusion::prelude::SessionContext;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use tempfile::tempdir;
use warper_sim::files::{self, Storage};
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
