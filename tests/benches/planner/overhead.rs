//! Physical planning time with and without Warper, with learning on as in an app.

use std::time::Instant;

use anyhow::Result;
use datafusion_warper::Warper;

use crate::quantile;
use crate::workload::{optimized, run as query, stock, with_warper};

pub async fn run() -> Result<()> {
    let (stock, warper) = (stock(), Warper::new());
    let columns = "value AS id, value % 1000 AS a, value % 7 AS b, 'n' || value AS name";
    query(
        &stock,
        &format!("CREATE TABLE t AS SELECT {columns} FROM generate_series(1, 100000)"),
    )
    .await;
    let ctx = with_warper(&stock, &warper);

    let joins = |tables: usize, partner: fn(usize) -> usize| {
        let joins = (1..tables).map(|at| {
            format!(
                "JOIN t t{at} ON t{at}.id = t{}.a AND t{at}.b < {}",
                partner(at),
                at % 7 + 1
            )
        });
        format!(
            "SELECT count(*) FROM t t0 {}",
            joins.collect::<Vec<_>>().join(" ")
        )
    };
    let list: Vec<_> = (0..10_000).map(|n| (n * 3).to_string()).collect();
    let cases = [
        (
            "one filter",
            "SELECT name FROM t WHERE id = 7".to_owned(),
            2001,
        ),
        (
            "filters and groups",
            "SELECT b, sum(a) FROM t WHERE a BETWEEN 5 AND 80 AND name LIKE '%1%' GROUP BY b"
                .into(),
            2001,
        ),
        ("chain of 4 tables", joins(4, |at| at - 1), 301),
        ("chain of 60 tables", joins(60, |at| at - 1), 3),
        ("star of 60 tables", joins(60, |_| 0), 3),
        (
            "IN list of 10,000",
            format!(
                "SELECT count(*) FROM t x JOIN t y ON x.a = y.id WHERE x.id IN ({})",
                list.join(",")
            ),
            5,
        ),
    ];
    println!("query,stock_us,added_us");
    for (name, sql, runs) in cases {
        let (plan, states) = (optimized(&stock, &sql).await, [stock.state(), ctx.state()]);
        warper
            .prepare(&states[1], std::slice::from_ref(&plan))
            .await?;
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..runs {
            for (state, times) in states.iter().zip(&mut times) {
                let started = Instant::now();
                let _physical = state
                    .query_planner()
                    .create_physical_plan(&plan, state)
                    .await?;
                times.push(started.elapsed().as_secs_f64() * 1e6);
            }
        }
        let [stock, ours] = times.map(|mut times| quantile(&mut times, 0.5));
        println!("\"{name}\",{stock:.0},{:.0}", ours - stock);
    }
    Ok(())
}
