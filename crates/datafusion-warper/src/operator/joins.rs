use std::fmt;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use itertools::Itertools;
use warper_core::fingerprint;
use warper_exec::{RangeJoinExec, SimilarityJoinExec, SpillingJoinExec, Strategy};

/// A way to run a join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinAlgorithm {
    /// One hash table, which every partition probes.
    BroadcastHash,
    /// A hash table for each partition of the keys.
    PartitionedHash,
    /// A merge of sorted inputs.
    SortMerge,
    /// A test of every pair of rows.
    NestedLoop,
    /// A lookup of the pairs that a range, or the equalities of an `OR`, allow.
    Range,
    /// A SIMD measurement of the distance of every pair.
    BlockedSimilarity,
    /// Like `BlockedSimilarity`, but skips the clusters of rows that are too far apart.
    PrunedSimilarity,
}

impl JoinAlgorithm {
    pub(crate) fn of_strategy(strategy: Option<Strategy>) -> Self {
        match strategy {
            None => Self::NestedLoop,
            Some(Strategy::Blocked) => Self::BlockedSimilarity,
            Some(Strategy::Pruned) => Self::PrunedSimilarity,
        }
    }

    pub(crate) fn strategy(self) -> Option<Strategy> {
        match self {
            Self::BlockedSimilarity => Some(Strategy::Blocked),
            Self::PrunedSimilarity => Some(Strategy::Pruned),
            _ => None,
        }
    }

    pub(crate) fn of_mode(mode: PartitionMode) -> Self {
        match mode {
            PartitionMode::Partitioned => Self::PartitionedHash,
            PartitionMode::CollectLeft | PartitionMode::Auto => Self::BroadcastHash,
        }
    }
}

impl fmt::Display for JoinAlgorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BroadcastHash => "broadcast hash",
            Self::PartitionedHash => "partitioned hash",
            Self::SortMerge => "sort-merge",
            Self::NestedLoop => "nested loop",
            Self::Range => "range",
            Self::BlockedSimilarity => "blocked similarity",
            Self::PrunedSimilarity => "pruned similarity",
        })
    }
}

/// What all join operators have in common.
pub(crate) struct JoinView<'a> {
    pub join_type: JoinType,
    pub on: &'a [(PhysicalExprRef, PhysicalExprRef)],
    pub algorithm: JoinAlgorithm,
}

impl<'a> JoinView<'a> {
    pub fn of(node: &'a dyn ExecutionPlan) -> Option<Self> {
        let spilling = node.downcast_ref::<SpillingJoinExec>();
        let (join_type, on, algorithm) = if let Some(join) = spilling
            .map(SpillingJoinExec::join)
            .or(node.downcast_ref::<HashJoinExec>())
        {
            (join.join_type, join.on(), JoinAlgorithm::of_mode(join.mode))
        } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
            (join.join_type(), join.on(), JoinAlgorithm::SortMerge)
        } else if let Some(join) = node.downcast_ref::<SimilarityJoinExec>() {
            let strategy = Some(join.options().strategy);
            (
                *join.join().join_type(),
                &[][..],
                JoinAlgorithm::of_strategy(strategy),
            )
        } else if let Some(range) = node.downcast_ref::<RangeJoinExec>() {
            (*range.join().join_type(), &[][..], JoinAlgorithm::Range)
        } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            (*join.join_type(), &[][..], JoinAlgorithm::NestedLoop)
        } else {
            node.downcast_ref::<CrossJoinExec>()?;
            (JoinType::Inner, &[][..], JoinAlgorithm::NestedLoop)
        };
        Some(Self {
            join_type,
            on,
            algorithm,
        })
    }
}

/// How one join of a physical plan runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct JoinChoice {
    /// The join type, with the build side on the left.
    pub join_type: JoinType,
    /// The algorithm.
    pub algorithm: JoinAlgorithm,
    /// The key columns of the build side.
    pub build_keys: Vec<String>,
    /// The key columns of the probe side.
    pub probe_keys: Vec<String>,
    /// If the join starts on disk, how many times its memory the build side is expected to need.
    pub spill_partitions: Option<usize>,
    /// Tells apart joins whose keys have the same names: a hash of the scans, filters and
    /// repartitions below.
    inputs: u64,
}

impl fmt::Display for JoinChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.algorithm)?;
        if !self.build_keys.is_empty() {
            write!(f, ", builds on {}", self.build_keys.iter().format(" and "))?;
        }
        match self.spill_partitions {
            Some(_) => f.write_str(", starts on disk"),
            None => Ok(()),
        }
    }
}

/// The choices made for each join of a plan, lowest first. Two plans of one query on the same
/// data do the same work if their choices are equal.
pub fn plan_choices(plan: &Arc<dyn ExecutionPlan>) -> Vec<JoinChoice> {
    let mut choices = Vec::new();
    collect(plan.as_ref(), &mut choices);
    choices
}

fn collect(node: &dyn ExecutionPlan, choices: &mut Vec<JoinChoice>) -> u64 {
    let children = node.children().into_iter();
    let below: Vec<u64> = children
        .map(|child| collect(child.as_ref(), choices))
        .collect();
    let inputs = match below[..] {
        [input] if !node.is::<FilterExec>() && !node.is::<RepartitionExec>() => input,
        [] | [_] => fingerprint(&(&below, displayable(node).one_line().to_string())),
        _ => fingerprint(&below),
    };
    if let Some(join) = JoinView::of(node) {
        let name = |key: &PhysicalExprRef| match key.downcast_ref::<Column>() {
            Some(column) => column.name().to_owned(),
            None => key.to_string(),
        };
        let (build_keys, probe_keys) = join.on.iter().map(|(l, r)| (name(l), name(r))).unzip();
        let spilling = node.downcast_ref::<SpillingJoinExec>();
        choices.push(JoinChoice {
            join_type: join.join_type,
            algorithm: join.algorithm,
            build_keys,
            probe_keys,
            spill_partitions: spilling.map(SpillingJoinExec::options).and_then(|options| {
                let parts = options.expected_bytes?.div_ceil(options.budget.max(1));
                options.start_on_disk.then(|| parts.next_power_of_two())
            }),
            inputs,
        });
    }
    inputs
}
