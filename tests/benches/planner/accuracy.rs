//! These read queries of the form `SELECT COUNT(*) FROM t AS a, ... WHERE x AND y ...`.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion_warper::{Source, Warper};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use warper_core::q_error;

use crate::quantile;
use crate::workload::{counted, labelled, stock_on};

const FOLDS: usize = 5;
const SEEDS: u64 = 3;

#[derive(Default)]
struct Errors {
    q_errors: Vec<f64>,
    in_range: usize,
    observed: usize,
}

impl Errors {
    fn add(
        &mut self,
        warper: &Warper,
        ctx: &SessionContext,
        plan: &LogicalPlan,
        rows: f64,
    ) -> Result<()> {
        let estimate = warper
            .estimate(&ctx.state(), plan)?
            .context("no estimate")?;
        self.observed += usize::from(estimate.source == Source::Observed);
        self.q_errors.push(q_error(estimate.rows, rows, 1.0));
        self.in_range += usize::from((estimate.low.floor()..=estimate.high.ceil()).contains(&rows));
        Ok(())
    }

    fn print(&mut self, name: &str) {
        let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|share| quantile(&mut self.q_errors, share));
        let (count, coverage) = (
            self.q_errors.len(),
            self.in_range as f64 / self.q_errors.len() as f64,
        );
        println!(
            "{name}: {count} queries, q-error {p50:.3} / {p90:.2} / {p99:.2}, ranges cover {coverage:.2}, {} answered by a stored count",
            self.observed
        );
    }
}

/// A query's tables, joins and filters, as text.
struct Parts<'a> {
    tables: BTreeSet<&'a str>,
    joins: Vec<(&'a str, &'a str)>,
    filters: BTreeSet<&'a str>,
}

fn alias(text: &str) -> &str {
    text.split('.')
        .next()
        .and_then(|head| head.rsplit(' ').next())
        .unwrap_or(text)
}

impl<'a> Parts<'a> {
    fn of(sql: &'a str) -> Option<Self> {
        let (tables, conditions) = sql.split_once(" FROM ")?.1.split_once(" WHERE ")?;
        let as_join = |condition: &'a str| {
            condition
                .split_once(" = ")
                .filter(|(_, right)| right.starts_with(char::is_lowercase))
        };
        Some(Self {
            tables: tables.split(", ").collect(),
            joins: conditions.split(" AND ").filter_map(as_join).collect(),
            filters: conditions
                .split(" AND ")
                .filter(|c| as_join(c).is_none())
                .collect(),
        })
    }

    fn is_part_of(&self, parent: &Self) -> bool {
        let on_own_table = |filter: &&&str| self.tables.iter().any(|t| alias(t) == alias(filter));
        self.tables.is_subset(&parent.tables)
            && parent.filters.iter().filter(on_own_table).eq(&self.filters)
    }
}

/// Learns from the sub-plans of four fifths of the queries, and estimates those of the rest.
pub async fn folds(data: &str, subplans: &str, queries: &str) -> Result<()> {
    let ctx = stock_on(data).await;
    let (subplans, queries) = (labelled(subplans), labelled(queries));
    let parents: Vec<_> = queries
        .iter()
        .filter_map(|(sql, _)| Parts::of(sql))
        .collect();
    let mut cases = Vec::new();
    for (sql, rows) in &subplans {
        let parts = Parts::of(sql).context("not a join")?;
        let parent = parents.iter().position(|parent| parts.is_part_of(parent));
        cases.push((
            parent.context("no parent")? % FOLDS,
            counted(&ctx, sql).await,
            *rows,
        ));
    }
    let all: Vec<_> = cases.iter().map(|case| case.1.clone()).collect();
    let mut pooled = [Errors::default(), Errors::default()];
    for seed in 0..SEEDS {
        let mut errors = [Errors::default(), Errors::default()];
        cases.shuffle(&mut StdRng::seed_from_u64(seed));
        for fold in 0..FOLDS {
            let warper = Warper::builder().sample_rows(4096).seed(seed).build();
            warper.prepare(&ctx.state(), &all).await?;
            let (test, train): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.0 == fold);
            for stage in 0..2 {
                for (_, plan, rows) in &test {
                    errors[stage].add(&warper, &ctx, plan, *rows)?;
                    pooled[stage].add(&warper, &ctx, plan, *rows)?;
                }
                if stage == 0 {
                    let plans: Vec<_> = train.iter().map(|case| case.1.clone()).collect();
                    warper.learn(&ctx.state(), &plans).await?;
                }
            }
        }
        errors[0].print(&format!("seed {seed}, sketch"));
        errors[1].print(&format!("seed {seed}, hybrid"));
    }
    pooled[0].print("all seeds, sketch");
    pooled[1].print("all seeds, hybrid");
    Ok(())
}

/// Random trees of 2 to 5 tables, each with up to two filters drawn from those of `file`.
pub async fn random(data: &str, file: &str) -> Result<()> {
    let ctx = stock_on(data).await;
    let queries = labelled(file);
    let parts: Vec<_> = queries
        .iter()
        .filter_map(|(sql, _)| Parts::of(sql))
        .collect();
    let tables: BTreeSet<_> = parts
        .iter()
        .flat_map(|p| p.tables.iter().copied())
        .collect();
    let filters: BTreeSet<_> = parts
        .iter()
        .flat_map(|p| p.filters.iter().copied())
        .collect();
    let joins = parts
        .iter()
        .flat_map(|p| &p.joins)
        .flat_map(|&(a, b)| [(a, b), (b, a)]);
    let joins: Vec<_> = joins.collect::<BTreeSet<_>>().into_iter().collect();

    let mut rng = StdRng::seed_from_u64(0);
    let mut plans = Vec::new();
    while plans.len() < 500 {
        let mut aliases = vec![alias(joins.choose(&mut rng).context("no joins")?.0)];
        let mut conditions = Vec::new();
        for _ in 1..rng.random_range(2..=5) {
            let reach = joins
                .iter()
                .filter(|(a, b)| aliases.contains(&alias(a)) && !aliases.contains(&alias(b)));
            if let Some((old, new)) = reach.collect::<Vec<_>>().choose(&mut rng) {
                aliases.push(alias(new));
                conditions.push(format!("{old} = {new}"));
            }
        }
        for name in &aliases {
            let own: Vec<_> = filters.iter().filter(|f| alias(f) == *name).collect();
            let count = rng.random_range(0..=2);
            conditions.extend(own.sample(&mut rng, count).map(ToString::to_string));
        }
        let from: Vec<_> = tables
            .iter()
            .copied()
            .filter(|t| aliases.contains(&alias(t)))
            .collect();
        let sql = format!(
            "SELECT 1 FROM {} WHERE {}",
            from.join(", "),
            conditions.join(" AND ")
        );
        plans.push(crate::workload::optimized(&ctx, &sql).await);
    }
    let warper = Warper::new();
    warper.prepare(&ctx.state(), &plans).await?;
    let mut errors = Errors::default();
    for (plan, rows) in plans.iter().zip(warper.count(&ctx.state(), &plans).await?) {
        rows.map(|rows| errors.add(&warper, &ctx, plan, rows as f64))
            .transpose()?;
    }
    errors.print("random joins");
    Ok(())
}
