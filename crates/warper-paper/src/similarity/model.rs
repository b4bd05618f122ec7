use std::fmt;

use warper_core::Point;

use super::inputs::{Encoder, Input, Standardiser};
use super::search_estimator::SearchEstimator;
use super::tower::{QuerySet, Tower};

/// The learned estimators that the paper compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Design {
    /// The basic model.
    Mlp,
    /// The basic model with query segmentation.
    Qes,
    /// A tuned model for each data segment. All of them are summed.
    LocalPlus,
    /// A global model that picks which local models to sum, with MLP embeddings.
    GlMlp,
    /// [`Self::GlMlp`] with query segmentation.
    GlCnn,
    /// [`Self::GlCnn`] with each local model tuned.
    GlPlus,
    /// [`Self::Qes`] with sum pooling, for joins.
    CnnJoin,
    /// [`Self::GlMlp`] with mask routing and sum pooling, for joins.
    GlJoin,
    /// [`Self::GlPlus`] with mask routing and sum pooling, for joins.
    GlJoinPlus,
}

impl Design {
    /// Every design.
    pub const ALL: [Self; 9] = [
        Self::Mlp,
        Self::Qes,
        Self::LocalPlus,
        Self::GlMlp,
        Self::GlCnn,
        Self::GlPlus,
        Self::CnnJoin,
        Self::GlJoin,
        Self::GlJoinPlus,
    ];

    /// Whether a join's points are pooled, and not estimated one by one.
    pub fn pools(self) -> bool {
        matches!(self, Self::CnnJoin | Self::GlJoin | Self::GlJoinPlus)
    }

    pub(super) fn segments_data(self) -> bool {
        !matches!(self, Self::Mlp | Self::Qes | Self::CnnJoin)
    }

    pub(super) fn segments_queries(self) -> bool {
        !matches!(self, Self::Mlp | Self::GlMlp | Self::GlJoin)
    }

    pub(super) fn routes(self) -> bool {
        self.segments_data() && self != Self::LocalPlus
    }

    pub(super) fn is_tuned(self) -> bool {
        matches!(self, Self::LocalPlus | Self::GlPlus | Self::GlJoinPlus)
    }
}

impl fmt::Display for Design {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mlp => "MLP",
            Self::Qes => "QES",
            Self::LocalPlus => "Local+",
            Self::GlMlp => "GL-MLP",
            Self::GlCnn => "GL-CNN",
            Self::GlPlus => "GL+",
            Self::CnnJoin => "CNNJoin",
            Self::GlJoin => "GLJoin",
            Self::GlJoinPlus => "GLJoin+",
        })
    }
}

/// One of the paper's estimators, trained for one column.
#[derive(Clone, Debug)]
pub struct PaperModel {
    pub(super) design: Design,
    pub(super) encoder: Encoder,
    pub(super) thresholds: Standardiser,
    /// For each segment, the logit that it holds a match.
    pub(super) global: Option<Tower>,
    /// For each segment, the logarithm of one more than its matches for each point.
    pub(super) locals: Vec<Tower>,
}

impl PaperModel {
    /// For each of `segments`, the members that the global model sends to it.
    pub(super) fn route<'a>(
        &self,
        members: &[&'a Input],
        threshold: f32,
        segments: usize,
    ) -> Vec<QuerySet<'a>> {
        let mut sets: Vec<_> = (0..segments)
            .map(|_| QuerySet {
                members: Vec::new(),
                threshold,
            })
            .collect();
        for &member in members {
            let logits = match &self.global {
                Some(global) => global.infer(&QuerySet {
                    members: vec![member],
                    threshold,
                }),
                None => vec![0.0; segments],
            };
            // Route to each segment with a probability of at least a half, or else to the likeliest
            // one.
            let cut = logits.iter().copied().fold(f32::MIN, f32::max).min(0.0);
            for (set, _) in sets
                .iter_mut()
                .zip(logits)
                .filter(|(_, logit)| *logit >= cut)
            {
                set.members.push(member);
            }
        }
        sets
    }

    fn estimate(&self, points: &[Point], threshold: f64) -> Option<f64> {
        let mut queries = self.encoder.like.clone();
        if !points.iter().all(|point| queries.push(point)) {
            return None;
        }
        let inputs: Vec<_> = queries
            .all()
            .map(|q| self.encoder.input(&queries, q))
            .collect();
        let threshold = self.thresholds.apply(threshold as f32);
        let sets = self.route(&Vec::from_iter(&inputs), threshold, self.locals.len());
        let used = sets
            .iter()
            .zip(&self.locals)
            .filter(|(set, _)| !set.members.is_empty());
        let rows = used
            .map(|(set, local)| local.infer(set)[0].exp_m1().max(0.0) * set.members.len() as f32);
        Some(rows.sum::<f32>().into())
    }
}

impl SearchEstimator for PaperModel {
    fn search(&self, point: &Point, threshold: f64) -> Option<f64> {
        self.estimate(std::slice::from_ref(point), threshold)
    }

    fn join(&self, points: &[Point], threshold: f64) -> Option<f64> {
        if self.design.pools() {
            self.estimate(points, threshold)
        } else {
            points
                .iter()
                .map(|point| self.search(point, threshold))
                .sum()
        }
    }

    fn bytes(&self) -> usize {
        let towers = self.global.iter().chain(&self.locals);
        self.encoder.bytes() + towers.map(Tower::bytes).sum::<usize>()
    }
}
