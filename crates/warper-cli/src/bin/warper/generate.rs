use anyhow::{Result, ensure};
use warper_imdb::Imdb;
use warper_tpch::{Tpcds, Tpch};

use crate::args::{Dataset, Generate};
use crate::progress;

pub fn run(args: &Generate) -> Result<()> {
    let is_imdb = matches!(args.dataset, Dataset::Imdb);
    ensure!(
        is_imdb || args.from_dump.is_none(),
        "--from-dump is only for imdb"
    );
    let spinner = progress::writing(args.out.clone())?;
    let written = match (args.dataset, &args.from_dump) {
        (Dataset::Tpch, _) => {
            Tpch::new(args.scale.unwrap_or(1.0))?.write(&args.out)?;
            "generated tables and their queries"
        }
        (Dataset::Tpcds, _) => {
            Tpcds::new(args.scale.unwrap_or(1.0))?.write(&args.out)?;
            "generated tables"
        }
        (Dataset::Imdb, Some(dump)) => {
            warper_imdb::convert_dump(dump, &args.out)?;
            "real tables and their queries"
        }
        (Dataset::Imdb, None) => {
            Imdb::new(args.scale.unwrap_or(Imdb::DEFAULT_SCALE), args.seed)?.write(&args.out)?;
            "generated tables and their queries"
        }
    };
    drop(spinner);
    eprintln!("wrote {written} to {}", args.out.display());
    Ok(())
}
