//! Drops rows before the sort of a ranking window, if only the first few rows of each window
//! partition are used, as in `WHERE rank <= 3`.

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
    /// Puts a `FirstRowsExec` below `window`, if that is cheaper than sorting all rows. `used` and
    /// `rows` describe the window's input.
    pub(super) fn rank_fewer(
        &mut self,
        window: Plan,
        used: &Wanted,
        rows: Option<&RowEstimate>,
    ) -> Result<Plan> {
        let input = Arc::clone(window.children()[0]);
        // An ordered input needs no sort. DataFusion's own rule for this case,
        // `enable_window_topn`, needs the plan unchanged.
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
        // Without estimates, the node is always added. It can waste only a little time, while a
        // full sort can waste any amount.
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
