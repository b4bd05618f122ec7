//! Compares Warper's run of one case with stock's.

use std::collections::BTreeMap;

use datafusion::prelude::SessionContext;
use datafusion_warper::plan_choices;

use rand::RngExt;
use rand::rngs::StdRng;

use super::cost::{Cost, Meter};
use super::queries::Case;
use super::statement::{Form, Outcome, Statement, outline};
use super::switching::{cancel, switching};
use crate::operators::spilled_bytes;

/// How many cases had each property.
pub type Tally = BTreeMap<&'static str, u64>;

/// How a rewrite shows that it has fired.
pub enum Sign {
    Explained(&'static str),
    Node(&'static str),
    /// The joins were reordered, and the plan changes if this setting is turned off.
    Switch(&'static str),
}

pub const REWRITES: [(&str, Sign); 11] = [
    ("join order", Sign::Explained(" order=[(")),
    ("outer join order", Sign::Switch("outer_join_order")),
    ("open views", Sign::Switch("open_views")),
    ("early grouping", Sign::Explained("grouping=[")),
    ("shared sub-plans", Sign::Explained("shared=[")),
    ("key filters", Sign::Node("SendKeysExec")),
    ("spilling join", Sign::Node("SpillingJoinExec")),
    ("range join", Sign::Node("RangeJoinExec")),
    ("similarity join", Sign::Node("SimilarityJoinExec")),
    ("nearest rows", Sign::Node("NearestRowsExec")),
    ("batch top-k", Sign::Node("BatchTopKExec")),
];

/// The rewrites that only the analytic cases are written for.
pub const ANALYTIC_REWRITES: [(&str, Sign); 9] = [
    ("first rows", Sign::Node("FirstRowsExec")),
    ("sorted window", Sign::Node("SortedWindowExec")),
    ("as-of join", Sign::Explained("as_of=")),
    ("bounds", Sign::Explained("prune(")),
    ("inner joins", Sign::Explained("outer joins=[")),
    ("distinct values", Sign::Explained("distinct=[")),
    ("rollup", Sign::Explained("rollup=[")),
    ("shared scans", Sign::Explained(" scans of t")),
    ("tuple keys", Sign::Explained("sort keys=[")),
];

/// Every piece of generated SQL that can fail on some value.
const FAILING: [&str; 9] = [
    " / ",
    "% NULLIF(",
    "sqrt(",
    "substr(",
    "abs(",
    ".y < 9",
    ".t + INTERVAL",
    ".w AS INT)",
    "AS DECIMAL(3, 1))",
];

pub fn may_fail(sql: &str) -> bool {
    FAILING.iter().any(|text| sql.contains(text))
}

/// Three sessions on the same tables.
pub struct Sessions {
    /// The reference. It has nothing to misreport or prune: no declared order, no files and one
    /// partition.
    pub plain: SessionContext,
    pub stock: SessionContext,
    pub warper: SessionContext,
    /// Measures `stock` and `warper`.
    pub meter: Meter,
    pub has_finite_pool: bool,
    /// Whether Warper's estimates are its own and not falsified. Only then is its cost checked.
    pub is_honest: bool,
}

impl Sessions {
    /// Runs `case` on Warper `runs` times, and once more with forced switches of plan. The error
    /// says what was wrong.
    pub async fn compare(
        &self,
        case: &Case,
        form: Form,
        runs: usize,
        rng: &mut StdRng,
        tally: &mut Tally,
    ) -> Result<(), String> {
        let mut note = |what, holds: bool| *tally.entry(what).or_default() += u64::from(holds);
        let statement = Statement {
            sql: &case.sql,
            form,
            is_ordered: case.is_ordered,
        };
        let plainly = Statement {
            sql: &case.plain_sql,
            ..statement
        };
        let plain = plainly.run(&self.plain).await;
        let is_lucky = plain.is_err();
        let Ok(Outcome { rows: expected, .. }) = (match plain {
            Err(_) => statement.run(&self.stock).await,
            plain => plain,
        }) else {
            return Ok(());
        };
        note("compared", true);
        note("with rows", !expected.is_empty());
        note("passing only by stock's luck", is_lucky);
        note("prepared", form == Form::Prepared);
        note("inserted", form == Form::Inserted);

        let may_fail = self.has_finite_pool || may_fail(&case.sql);
        let switching = switching(&self.warper, rng).await;
        for run in 0..=runs {
            let ctx = if run < runs { &self.warper } else { &switching };
            if run == runs {
                note(
                    "cancelled",
                    rng.random_bool(0.3) && cancel(statement, ctx, rng).await,
                );
            }
            let (ours, cost) = self.meter.measure(statement.run(ctx)).await;
            let ours = match ours {
                Ok(ours) if ours.rows == expected => ours,
                Ok(ours) => {
                    let difference = self.difference(statement, &ours.rows, &expected).await;
                    return Err(format!("run {run}: {difference}"));
                }
                Err(error)
                    if !error.to_string().contains("it hangs")
                        && self.fails_at_times(statement, &expected).await =>
                {
                    note("failing on stock too", true);
                    return Ok(());
                }
                Err(error) => return Err(format!("run {run}: {error}")),
            };
            let fell_back = ours.says("fell_back=[");
            if fell_back && !may_fail {
                return Err(format!(
                    "run {run} fell back, though nothing in it can fail"
                ));
            }
            if run == runs {
                let switched = ours.says("switched=[");
                note("switched", switched);
                note(
                    "switched under a finite pool",
                    switched && self.has_finite_pool,
                );
                note("switched in a write", switched && form == Form::Inserted);
            }
            // Later runs may be trials of DataFusion's plan.
            if run == 0 {
                note("falling back", fell_back);
                self.check_cost(statement, cost).await?;
                // Stock cannot plan every query that its plain session can.
                let stock = statement.plan(&self.stock).await;
                note(
                    "with other joins",
                    !stock.is_ok_and(|stock| plan_choices(&stock) == plan_choices(&ours.plan)),
                );
                note(
                    "spilled",
                    spilled_bytes(ours.plan.as_ref(), "SpillingJoinExec") > 0,
                );
                for (rewrite, has_fired) in self.rewrites(statement, &ours).await? {
                    note(rewrite, has_fired);
                }
            }
        }
        Ok(())
    }

    async fn difference(
        &self,
        statement: Statement<'_>,
        rows: &[String],
        expected: &[String],
    ) -> String {
        let differing = rows.iter().zip(expected).find(|(a, b)| a != b);
        let stock = statement.run(&self.stock).await;
        let is_shared = stock.is_ok_and(|stock| stock.rows == rows);
        let (rows, expected) = (rows.len(), expected.len());
        let differing = format!("{differing:?}");
        format!("{rows} rows for {expected}, {differing:.300}; stock gives the same: {is_shared}")
    }

    /// Whether stock fails on `statement` in any of many runs. That can be a matter of luck: a scan
    /// can start before its dynamic filter is ready, and operators race for a finite pool. Wrong
    /// rows are a failure too, since stock can fit a pool by leaving out a sort that the right
    /// answer needs.
    async fn fails_at_times(&self, statement: Statement<'_>, expected: &[String]) -> bool {
        for _ in 0..500 {
            let answer = statement.run(&self.stock).await;
            if !answer.is_ok_and(|answer| answer.rows == expected) {
                return true;
            }
        }
        false
    }

    async fn check_cost(&self, statement: Statement<'_>, ours: Cost) -> Result<(), String> {
        // Aggregates such as `array_agg` charge the pool for a whole batch in each group that has a
        // row of it.
        let overcounts = statement.sql.contains("_agg(");
        let ours = Cost {
            bytes: if overcounts { 0 } else { ours.bytes },
            ..ours
        };
        if !self.is_honest || !ours.is_far_above(Cost::default()) {
            return Ok(());
        }
        let (answer, stock) = self.meter.measure(statement.run(&self.stock)).await;
        // Measure again, since a worker thread's time is counted when it parks, which may be during
        // the next statement.
        let (_, again) = self.meter.measure(statement.run(&self.warper)).await;
        match answer.is_ok() && ours.is_far_above(stock) && again.is_far_above(stock) {
            true => Err(format!("it takes {ours:?}, and stock {stock:?}")),
            false => Ok(()),
        }
    }

    /// Each rewrite, and whether it has fired.
    async fn rewrites(
        &self,
        statement: Statement<'_>,
        ours: &Outcome,
    ) -> Result<Vec<(&'static str, bool)>, String> {
        // EXPLAIN prints a planning error, where a query would fall back on DataFusion's plan.
        let explain = async |how| {
            let explain = Statement {
                sql: &format!("EXPLAIN {how} {}", statement.sql),
                form: Form::Query,
                is_ordered: true,
            };
            explain.run(&self.warper).await.unwrap().rows
        };
        let explained = explain("").await.concat();
        if !explained.contains("EstimateExec") {
            return Err(format!(
                "Warper did not plan it: {:?}",
                explain("VERBOSE").await.pop()
            ));
        }
        let (nodes, mut fired) = (outline(&ours.plan), Vec::new());
        for (rewrite, sign) in REWRITES.into_iter().chain(ANALYTIC_REWRITES) {
            fired.push(match sign {
                Sign::Explained(text) => (rewrite, explained.contains(text)),
                Sign::Node(name) => (rewrite, nodes.iter().any(|node| node.starts_with(name))),
                Sign::Switch(name) => (
                    rewrite,
                    fired[0] == (REWRITES[0].0, true) && self.depends_on(statement, name).await,
                ),
            });
        }
        Ok(fired)
    }

    async fn depends_on(&self, statement: Statement<'_>, switch: &str) -> bool {
        let mut outlines = Vec::new();
        for is_on in [false, true] {
            crate::workload::run(&self.warper, &format!("SET warper.{switch} = {is_on}")).await;
            outlines.push(
                statement
                    .plan(&self.warper)
                    .await
                    .ok()
                    .as_ref()
                    .map(outline),
            );
        }
        outlines[0] != outlines[1]
    }
}
