use std::sync::Arc;

use rand::SeedableRng;
use rand::seq::{IndexedRandom, index};
use warper_core::{
    Estimate, Estimator, Example, Featurizer, LearnError, Learner, Lesson, Query, Random,
};

use super::training::{estimate, target};

/// Common defaults for boosting. The paper's rate of 0.01 would need ten times the trees.
const TREES: usize = 150;
const DEPTH: usize = 6;
const SHRINKAGE: f32 = 0.15;

/// Shrinks the value of a leaf with few examples, as if it had this many more with no error.
/// Arbitrary.
const DAMPING: f32 = 5.0;

/// The most examples that one tree sees, and the most history that is kept. Arbitrary.
const PER_TREE: usize = 5000;
const MAX_HISTORY: usize = 8000;

/// While the present examples are outnumbered, each weighs up to this many earlier ones. This did
/// better than 8.
const MAX_WEIGHT: f32 = 30.0;

/// Each feature is cut at this many quantiles of its positive values.
const BINS: usize = 64;

/// LM with gradient-boosted trees, which retrains from scratch at each update.
#[derive(Clone)]
pub struct LmGbt {
    featurizer: Arc<dyn Featurizer>,
    trees: Arc<[Tree]>,
}

enum Tree {
    Leaf(f32),
    /// A feature, a threshold, and the trees for rows at or below it and above it.
    Split(usize, f32, Box<[Tree; 2]>),
}

impl Tree {
    fn predict(&self, features: &[f32]) -> f32 {
        let mut tree = self;
        loop {
            match tree {
                Self::Leaf(value) => return *value,
                Self::Split(feature, cut, sides) => {
                    tree = &sides[usize::from(features[*feature] > *cut)]
                }
            }
        }
    }
}

struct Row {
    features: Vec<f32>,
    /// The histogram cells of the positive features. Most features are zero, so this is short.
    cells: Vec<usize>,
    weight: f32,
    residual: f32,
}

impl LmGbt {
    /// An untrained model.
    pub fn new(featurizer: Arc<dyn Featurizer>) -> Self {
        Self {
            featurizer,
            trees: Arc::new([]),
        }
    }

    fn row(&self, example: &Example, weight: f32) -> Row {
        Row {
            features: self.featurizer.features(&example.query),
            cells: Vec::new(),
            weight,
            residual: target(example.rows),
        }
    }
}

impl Estimator for LmGbt {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let features = self.featurizer.features(query);
        estimate(self.trees.iter().map(|tree| tree.predict(&features)).sum())
    }
}

impl Learner for LmGbt {
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError> {
        let mut random = Random::seed_from_u64(lesson.seed);
        // Generated examples vary only as much as a few arrivals do, so they never replace history.
        let history = lesson.history.sample(&mut random, MAX_HISTORY);
        let weight = (history.len() as f32 / lesson.examples.len() as f32).clamp(1.0, MAX_WEIGHT);
        let mut rows: Vec<_> = history.map(|example| self.row(example, 1.0)).collect();
        rows.extend(
            lesson
                .examples
                .iter()
                .map(|example| self.row(example, weight)),
        );
        let cuts: Vec<_> = (0..self.featurizer.width())
            .map(|f| bin(&mut rows, f))
            .collect();
        let boost = |_| {
            let drawn = index::sample(&mut random, rows.len(), PER_TREE.min(rows.len()));
            let tree = grow(drawn.iter().map(|i| &rows[i]).collect(), &cuts, DEPTH);
            rows.iter_mut()
                .for_each(|row| row.residual -= tree.predict(&row.features));
            tree
        };
        self.trees = (0..TREES).map(boost).collect();
        Ok(())
    }
}

/// Chooses where to cut `feature`, and notes in each row the last cut that it lies above.
fn bin(rows: &mut [Row], feature: usize) -> Vec<f32> {
    let mut values: Vec<_> = rows
        .iter()
        .map(|r| r.features[feature])
        .filter(|v| *v > 0.0)
        .collect();
    values.sort_by(f32::total_cmp);
    let mut cuts = vec![0.0];
    cuts.extend((1..BINS).filter_map(|i| values.get(i * values.len() / BINS)));
    cuts.dedup();
    for row in rows {
        let below = cuts.partition_point(|cut| *cut < row.features[feature]);
        row.cells
            .extend(below.checked_sub(1).map(|cut| feature * BINS + cut));
    }
    cuts
}

fn grow(rows: Vec<&Row>, cuts: &[Vec<f32>], depth: usize) -> Tree {
    let add = |(sum, weight): (f32, f32), row: &Row| {
        (sum + row.weight * row.residual, weight + row.weight)
    };
    let total = rows.iter().fold((0.0, 0.0), |sums, row| add(sums, row));
    let leaf = Tree::Leaf(SHRINKAGE * total.0 / (total.1 + DAMPING));
    if depth == 0 || total.1 < 2.0 * DAMPING {
        return leaf;
    }
    let mut histogram = vec![(0.0, 0.0); cuts.len() * BINS];
    for row in &rows {
        row.cells
            .iter()
            .for_each(|cell| histogram[*cell] = add(histogram[*cell], row));
    }
    let score = |(sum, weight): (f32, f32)| sum * sum / (weight + DAMPING);
    let mut best = (score(total), None);
    for (feature, (cuts, cells)) in cuts.iter().zip(histogram.chunks(BINS)).enumerate() {
        let mut above = (0.0, 0.0);
        for (cut, cell) in cuts
            .iter()
            .zip(cells)
            .rev()
            .filter(|(_, cell)| cell.1 > 0.0)
        {
            above = (above.0 + cell.0, above.1 + cell.1);
            let split = score(above) + score((total.0 - above.0, total.1 - above.1));
            if split > best.0 {
                best = (split, Some((feature, *cut)));
            }
        }
    }
    let Some((feature, cut)) = best.1 else {
        return leaf;
    };
    let (above, below) = rows
        .into_iter()
        .partition(|row| row.features[feature] > cut);
    Tree::Split(
        feature,
        cut,
        Box::new([below, above].map(|side| grow(side, cuts, depth - 1))),
    )
}
