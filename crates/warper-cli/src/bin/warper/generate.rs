use anyhow::{Context, Result, ensure};
use warper_imdb::Imdb;
use warper_tpch::Tpch;

use crate::args::{Dataset, Generate};

pub fn run(args: &Generate) -> Result<()> {
    let (queries, origin) = match (args.dataset, &args.from_dump) {
        (Dataset::Tpch, dump) => {
            ensure!(dump.is_none(), "--from-dump is only for imdb");
            let tpch = Tpch::new(args.scale.unwrap_or(1.0))?;
            tpch.write(&args.out)?;
            (tpch.queries(), "generated")
        }
        (Dataset::Imdb, Some(dump)) => {
            warper_imdb::convert_dump(dump, &args.out)?;
            (imdb_queries(), "real")
        }
        (Dataset::Imdb, None) => {
            Imdb::new(args.scale.unwrap_or(Imdb::DEFAULT_SCALE), args.seed)?.write(&args.out)?;
            (imdb_queries(), "generated")
        }
    };
    let folder = args.out.join("queries");
    let failed = || format!("cannot write {}", folder.display());
    std::fs::create_dir_all(&folder).with_context(failed)?;
    for (sql, number) in queries.iter().zip(1..) {
        let sql = format!("{};\n", sql.trim().trim_end_matches(';'));
        std::fs::write(folder.join(format!("q{number:02}.sql")), sql).with_context(failed)?;
    }
    eprintln!(
        "wrote {origin} tables and {} queries to {}",
        queries.len(),
        args.out.display()
    );
    Ok(())
}

fn imdb_queries() -> Vec<String> {
    let queries = warper_imdb::QUERIES.split_terminator(";\n");
    queries.map(str::to_owned).collect()
}
