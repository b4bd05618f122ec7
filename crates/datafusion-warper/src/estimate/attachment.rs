use datafusion::common::JoinType;
use itertools::Itertools;
use warper_core::{Estimate, RelationSet, Source};

use super::RegionEstimates;
use super::outer::Side;
use super::profile::ColumnProfile;
use super::region::AttachmentProfile;
use crate::bind::Attachment;
use crate::plan::RowKey;

impl RegionEstimates<'_> {
    pub(super) fn attachment(&self, leaf: usize, join: &Attachment) -> AttachmentProfile {
        let column = |expr| self.slot_expr(expr);
        let keys = join.on.iter().unique_by(|key| &key.right);
        let (left_keys, right_keys) = keys
            .map(|key| (self.key_expr(&key.left), self.key_expr(&key.right)))
            .unzip();
        let exprs = join.on.iter().flat_map(|key| [&key.left, &key.right]);
        let ids = exprs.chain(&join.filter).map(|expr| column(expr).id);
        let key = RowKey::combine(&join.join_type.to_string(), ids);

        let rows = self.leaves[leaf].rows.estimate;
        let keyed = join
            .on
            .iter()
            .flat_map(|key| self.bound.region.leaves_read(&key.left));
        let left_rows = keyed
            .filter_map(|leaf| self.unfiltered_rows(leaf))
            .reduce(f64::max);
        let sides = [
            Side {
                keys: left_keys,
                nulls_match: false,
                rows: match left_rows {
                    Some(rows) if join.pads() => rows,
                    _ => f64::INFINITY,
                },
            },
            Side {
                keys: right_keys,
                nulls_match: false,
                rows: rows.map_or(0.0, |estimate| estimate.rows),
            },
        ];
        self.knowledge.want_bins(&sides[0], &sides[1]);
        AttachmentProfile {
            key: key.map(|key| key.0),
            factor: rows.map(|rows| self.factor(join, &sides, rows)),
            sides,
        }
    }

    fn factor(&self, join: &Attachment, sides: &[Side; 2], rows: Estimate) -> Estimate {
        let filter = join.filter.as_ref();
        if join.pads() {
            let one = Estimate::point(1.0, Source::Observed);
            let fanout = (self.knowledge).join_rows(JoinType::Left, filter, sides, [one, rows]);
            return Estimate::log_normal(fanout.rows.max(1.0), fanout.sigma(), fanout.source);
        }
        let matched = join.join_type == JoinType::LeftSemi;
        let share = (self.knowledge).kept_share(&sides[0], &sides[1], filter, matched);
        let sigma = share.sigma().hypot(rows.sigma());
        Estimate::log_normal(share.rows, sigma, share.source.max(rows.source))
    }

    /// If `probe` is just the padded side of an outer join, gives that join's key pairs, each with
    /// the preserved side's key first.
    pub(super) fn outer_keys(
        &self,
        probe: RelationSet,
    ) -> impl Iterator<Item = (&ColumnProfile, &ColumnProfile)> {
        let padded =
            probe.filter(move |&leaf| probe.len() == 1 && self.bound.region.is_padded(leaf));
        let joins = padded.flat_map(|leaf| &self.attachments[leaf]);
        joins.flat_map(|join| join.sides[0].keys.iter().zip(&join.sides[1].keys))
    }
}
