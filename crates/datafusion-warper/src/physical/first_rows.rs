//! Drops rows below a rank of which only the first few of each group are used.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use warper_exec::{FirstRowsExec, Wanted};

use super::choice::Chooser;
use crate::cost::MIN_GAIN;
use crate::operator::Plan;
use crate::plan::RowEstimate;

impl Chooser<'_> {
    /// `window` with fewer rows to sort, if that is cheaper. `used` and `rows` are of its input.
    pub(super) fn rank_fewer(
        &mut self,
        window: Plan,
        used: &Wanted,
        rows: Option<&RowEstimate>,
    ) -> Result<Plan> {
        let input = Arc::clone(window.children()[0]);
        // Rows that are in order need no sort, and DataFusion's own rule needs the plan as it is.
        let may_drop = self.statement.choices.windows
            && self.statement.split.is_none()
            && input.output_ordering().is_none()
            && !self.context.config_options().optimizer.enable_window_topn;
        if !may_drop {
            return Ok(window);
        }
        let first = FirstRowsExec::new(&input, used);
        let Some((first, count)) = first.zip(used.count()) else {
            return Ok(window);
        };
        // If nothing is known, the node can lose only a little, and the sort any amount.
        let known = rows.and_then(|rows| Some((rows.estimate?, rows.keys.distinct?, rows.width)));
        if let Some((rows, groups, width)) = known {
            let costs = self.statement.costs;
            let [all, first] = costs.ranking(rows.rows, width, groups, count as f64);
            let gains = first * MIN_GAIN < all;
            let [all, first] = [all, first].map(|nanos| nanos / 1e6);
            self.reasons.push(match gains {
                true => format!("rank=[first rows {first:.2} ms < full sort {all:.2} ms]"),
                false => format!(
                    "rank=[full sort: it has about {groups:.0} groups in {:.0} rows]",
                    rows.rows
                ),
            });
            if !gains {
                return Ok(window);
            }
        }
        self.replaced = true;
        replace_children_if_necessary(window, vec![Arc::new(first)])
    }
}
