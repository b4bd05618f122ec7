//! Runs the files in `tests/plans`, whose README gives the format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_warper::{Estimate, Estimator, Query, Source, Warper};

use crate::shop::{limited, prepare, text};
use crate::workload::{run, stock, with_warper};

/// Given estimates: the rows and their spread for each set of tables, whose names are in
/// alphabetical order.
struct Injected(BTreeMap<String, (f64, f64)>);

impl Estimator for Injected {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let mut tables: Vec<_> = query.relations.iter().map(|r| r.table.as_str()).collect();
        tables.sort_unstable();
        let &(rows, sigma) = self.0.get(&tables.join("+"))?;
        Some(Estimate::log_normal(rows, sigma, Source::Model))
    }
}

/// The joins of a plan and Warper's nodes, without what the tests are not about.
fn outline(explained: &str) -> String {
    let physical = explained.split_once("physical_plan|").expect(explained).1;
    let shown = [
        "Join",
        "Estimate",
        "Fallback",
        "Unordered",
        "KeyOrder",
        "StartAll",
        "Withdraw",
        "Sort",
        "Keys",
        "Materialized",
        "TopK",
        "MergeReserve",
        "FirstRows",
        "Window",
    ];
    let (mut depths, mut lines) = (Vec::new(), Vec::new());
    for line in physical.lines() {
        let (node, depth) = (line.trim_start(), line.len() - line.trim_start().len());
        depths.retain(|&above| above < depth);
        // Only a rewrite's columns have numbered names, or start with two underscores.
        let groups_early = node.starts_with("AggregateExec: mode=Partial")
            && (node.contains('#') || node.contains("gby=[__") || node.contains("gby=[(__"));
        if groups_early
            || shown
                .iter()
                .any(|name| node.split(':').next().unwrap().contains(name))
        {
            let mut node = node.to_owned();
            node.truncate(node.find(": wdw=[").unwrap_or(node.len()));
            for noise in [", projection=[", ", cost=["] {
                if let Some(start) = node.find(noise) {
                    node.replace_range(start..=start + node[start..].find(']').unwrap(), "");
                }
            }
            lines.push("  ".repeat(depths.len()) + &node);
            depths.push(depth);
        }
    }
    lines.join("\n")
}

/// Runs one block of a file, and gives the block with its actual output in place of the expected
/// output.
async fn replay(block: &str, tables: &SessionContext, folder: &Path) -> String {
    let script = block
        .split_once("\n----")
        .map_or(block, |(script, _)| script);
    let (mut rows, mut stock) = (BTreeMap::new(), tables.clone());
    let (mut settings, mut sketches) = (Vec::new(), false);
    for line in script.lines().filter(|line| !line.starts_with('#')) {
        let line = line.replace("$FOLDER", folder.to_str().unwrap());
        match line.split_once(' ').unwrap_or((&line, "")) {
            ("rows", counts) => rows.extend(counts.split(' ').map(|count| {
                let (tables, count) = count.split_once('=').unwrap();
                let (count, sigma) = count.split_once('~').unwrap_or((count, "0"));
                (
                    tables.to_owned(),
                    (count.parse().unwrap(), sigma.parse().unwrap()),
                )
            })),
            ("memory", mebibytes) => {
                stock = limited(tables, mebibytes.parse::<usize>().unwrap() << 20)
            }
            ("sketches", _) => sketches = true,
            ("SET", _) => settings.push(line),
            ("plan", sql) => {
                let builder = Warper::builder().learning(false).sketches(sketches);
                let warper = builder.estimator(Arc::new(Injected(rows))).build();
                let ctx = with_warper(&stock, &warper);
                for setting in &settings {
                    run(&ctx, setting).await;
                }
                prepare(&warper, &ctx, sql).await;
                assert_eq!(text(&ctx, sql).await, text(tables, sql).await, "{sql}");
                let explained = text(&ctx, &format!("EXPLAIN {sql}")).await;
                assert!(!explained.contains("warper_marker"), "{explained}");
                let outline = outline(&explained);
                // A sample is seeded by its table's path, so its figures differ from run to run.
                let joins = outline
                    .lines()
                    .filter(|line| !sketches || !line.contains("Estimate"));
                let mut nodes = Vec::from_iter(joins).join("\n");
                if nodes.is_empty() {
                    nodes = "None of Warper's nodes".into();
                }
                return format!("{script}\n----\n{nodes}");
            }
            _ => drop(run(tables, &line).await),
        }
    }
    script.to_owned()
}

pub fn plans_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("plans")
}

/// Checks that `file` holds `parts`, or writes them there if the environment asks for that.
pub fn expect_parts(file: &Path, parts: &[String], separator: &str) {
    if std::env::var_os("WARPER_REWRITE_PLANS").is_some() {
        return std::fs::write(file, parts.join(separator) + "\n").unwrap();
    }
    let expected = std::fs::read_to_string(file).unwrap();
    let expected = Vec::from_iter(expected.trim_end().split(separator));
    for (now, expected) in parts.iter().zip(&expected) {
        assert!(
            now == expected,
            "{} expects\n{expected}\nand now has\n{now}",
            file.display()
        );
    }
    assert_eq!(parts.len(), expected.len(), "{}", file.display());
}

#[tokio::test]
async fn plans_are_as_their_files_say() {
    let files = plans_folder().read_dir().unwrap();
    let files: Vec<_> = (files.map(|file| file.unwrap().path()))
        .filter(|file| file.extension().is_some_and(|e| e == "test"))
        .collect();
    assert!(!files.is_empty());
    for file in files {
        let (tables, folder) = (stock(), tempfile::tempdir().unwrap());
        let (script, mut blocks) = (std::fs::read_to_string(&file).unwrap(), Vec::new());
        for block in script.trim_end().split("\n\n") {
            blocks.push(replay(block, &tables, folder.path()).await);
        }
        expect_parts(&file, &blocks, "\n\n");
    }
}
