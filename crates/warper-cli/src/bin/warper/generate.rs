use anyhow::{Result, ensure};
use warper_imdb::Imdb;
use warper_tpch::Tpch;

use crate::args::{Dataset, Generate};

pub fn run(args: &Generate) -> Result<()> {
    let origin = match (args.dataset, &args.from_dump) {
        (Dataset::Tpch, dump) => {
            ensure!(dump.is_none(), "--from-dump is only for imdb");
            Tpch::new(args.scale.unwrap_or(1.0))?.write(&args.out)?;
            "generated"
        }
        (Dataset::Imdb, Some(dump)) => {
            warper_imdb::convert_dump(dump, &args.out)?;
            "real"
        }
        (Dataset::Imdb, None) => {
            Imdb::new(args.scale.unwrap_or(Imdb::DEFAULT_SCALE), args.seed)?.write(&args.out)?;
            "generated"
        }
    };
    let out = args.out.display();
    eprintln!("wrote {origin} tables and their queries to {out}");
    Ok(())
}
