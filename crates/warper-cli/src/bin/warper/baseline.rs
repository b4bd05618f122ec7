//! `bench` with a baseline.

use std::fs;
use std::num::NonZeroU16;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use warper_test::{Report, Suite};

use crate::args::Bench;
use crate::bench::{self, COLUMNS, Row};
use crate::progress::SKETCHING;

pub async fn run(mut args: Bench, file: &Path) -> Result<()> {
    for report in [&args.junit, &args.summary].into_iter().flatten() {
        let is_input = [file, &args.workload.file].map(|input| is_same_file(report, input));
        ensure!(
            !is_input.contains(&true),
            "{} is the baseline or the queries, so no report may replace it",
            report.display()
        );
    }
    // Tables that are loaded into memory take their partitions from the session.
    let pinned = u16::try_from(warper_test::pinned_partitions(file)).ok();
    let partitions = &mut args.workload.session.partitions;
    *partitions = partitions.or(pinned.and_then(NonZeroU16::new));

    let (engine, script, bar) = bench::open(&mut args).await?;
    bar.set_message(SKETCHING);
    let progress = bar.clone();
    let suite = Suite::new(&engine.ctx, file)
        .script(script)
        .partitions(engine.ctx.copied_config().target_partitions())
        .limits(args.limits.clone().unwrap_or_default())
        .timeout(args.timeout)
        .runs(args.runs.get().into())
        .on_query(move |done, name| {
            progress.set_position(done as u64);
            progress.set_message(name.to_owned());
        });
    let report = match args.save_baseline {
        Some(_) => suite.save().await,
        None => suite.check().await,
    };
    bar.finish_and_clear();
    let report = report?;
    bench::close(&engine, &args).await?;

    bench::print_sketching(report.sketching);
    eprintln!("{report}");
    // Neither a closed pipe nor a report that cannot be written may hide a regression.
    let written = write_reports(&report, &args).and_then(|()| print_rows(&report));
    if let Err(error) = &written
        && !report.passed()
    {
        eprintln!("error: {}", crate::message(error));
    }
    ensure!(
        report.passed(),
        match args.save_baseline {
            Some(_) => format!("{} was not saved, since a query failed", file.display()),
            None => format!(
                "the check failed; to accept what has changed, use --save-baseline {}",
                file.display()
            ),
        }
    );
    written
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b
        || a.canonicalize()
            .is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

fn write_reports(report: &Report, args: &Bench) -> Result<()> {
    let reports = [
        (&args.junit, report.junit()),
        (&args.summary, report.markdown()),
    ];
    for (file, text) in reports {
        let Some(file) = file else { continue };
        let folder = file.parent().map_or(Ok(()), fs::create_dir_all);
        (folder.and_then(|()| fs::write(file, text)))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

fn print_rows(report: &Report) -> Result<()> {
    bench::print_record(COLUMNS.into_iter().chain(["verdict"]))?;
    for finding in &report.findings {
        // A missing query has no number.
        let Some(query) = finding.number else {
            continue;
        };
        let row = Row {
            query,
            warper: finding.time.map(|time| time.as_secs_f64()),
            ..Row::default()
        };
        let fields = row.fields(&finding.name).into_iter();
        bench::print_record(fields.chain([finding.verdict.to_string()]))?;
    }
    Ok(())
}
