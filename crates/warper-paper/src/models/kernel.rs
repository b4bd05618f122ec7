use std::sync::Arc;

use rand::SeedableRng;
use rand::seq::{IndexedRandom, SliceRandom};
use warper_core::{Estimate, Estimator, Featurizer, LearnError, Learner, Lesson, Query, Random};

use super::training::{estimate, target};

/// The most queries to train on: the kernel matrix grows with their square.
const MAX_EXAMPLES: usize = 2000;

/// Errors within this margin cost nothing: a tenth of a natural logarithm.
const MARGIN: f32 = 0.025;

/// The bound on a coefficient, C, and each kernel's gamma: from a coarse search on PRSA.
const COST: f32 = 5.0;
const POLYNOMIAL_SCALE: f32 = 0.12;
const RADIAL_SCALE: f32 = 0.3;

/// Passes of coordinate descent. More change little.
const PASSES: usize = 25;

/// How two feature rows are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// A polynomial of degree five in their inner product: the paper's LM-ply.
    Polynomial,
    /// A Gaussian of their distance: the paper's LM-rbf.
    RadialBasis,
}

/// LM with a support vector regressor, which retrains from scratch at each update.
#[derive(Clone)]
pub struct LmKernel {
    featurizer: Arc<dyn Featurizer>,
    kernel: Kernel,
    fit: Arc<Fit>,
}

#[derive(Default)]
struct Fit {
    /// For each feature, its value in every training row, so that sums vectorise.
    columns: Vec<Vec<f32>>,
    squares: Vec<f32>,
    coefficients: Vec<f32>,
    mean: f32,
}

impl Fit {
    /// The kernel between `row` and each training row.
    fn similarities(&self, kernel: Kernel, row: &[f32]) -> Vec<f32> {
        let mut products = vec![0.0; self.squares.len()];
        for (value, column) in row.iter().zip(&self.columns).filter(|(v, _)| **v != 0.0) {
            products
                .iter_mut()
                .zip(column)
                .for_each(|(p, c)| *p += value * c);
        }
        let square: f32 = row.iter().map(|v| v * v).sum();
        let pairs = products.iter().zip(&self.squares);
        match kernel {
            Kernel::Polynomial => products
                .iter()
                .map(|p| (1.0 + POLYNOMIAL_SCALE * p).powi(5))
                .collect(),
            Kernel::RadialBasis => pairs
                .map(|(p, s)| (RADIAL_SCALE * (2.0 * p - s - square)).exp())
                .collect(),
        }
    }
}

impl LmKernel {
    /// An untrained model.
    pub fn new(featurizer: Arc<dyn Featurizer>, kernel: Kernel) -> Self {
        Self {
            featurizer,
            kernel,
            fit: Arc::default(),
        }
    }
}

impl Estimator for LmKernel {
    fn estimate(&self, query: &Query) -> Option<Estimate> {
        let similarities = self
            .fit
            .similarities(self.kernel, &self.featurizer.features(query));
        let terms = similarities.iter().zip(&self.fit.coefficients);
        estimate(self.fit.mean + terms.map(|(s, c)| s * c).sum::<f32>())
    }
}

impl Learner for LmKernel {
    /// Dual coordinate descent (Ho and Lin, JMLR 2012).
    ///
    /// History is left out: even at a hundredth of the weight, it drowns a few new examples.
    fn update(&mut self, lesson: &Lesson<'_>) -> Result<(), LearnError> {
        let mut random = Random::seed_from_u64(lesson.seed);
        let examples: Vec<_> = lesson.examples.sample(&mut random, MAX_EXAMPLES).collect();
        let rows: Vec<_> = examples
            .iter()
            .map(|e| self.featurizer.features(&e.query))
            .collect();
        let targets: Vec<_> = examples
            .iter()
            .map(|example| target(example.rows))
            .collect();
        let column = |feature: usize| rows.iter().map(|row| row[feature]).collect();
        let mut fit = Fit {
            columns: (0..self.featurizer.width()).map(column).collect(),
            squares: rows
                .iter()
                .map(|row| row.iter().map(|v| v * v).sum())
                .collect(),
            coefficients: vec![0.0; rows.len()],
            mean: targets.iter().sum::<f32>() / targets.len() as f32,
        };
        let matrix: Vec<_> = rows
            .iter()
            .map(|row| fit.similarities(self.kernel, row))
            .collect();
        let mut residuals: Vec<_> = targets.iter().map(|target| target - fit.mean).collect();
        let mut order: Vec<_> = (0..rows.len()).collect();
        for _ in 0..PASSES {
            order.shuffle(&mut random);
            for &i in &order {
                let (old, own) = (fit.coefficients[i], matrix[i][i]);
                let pull = residuals[i] + old * own;
                let new = ((pull - pull.clamp(-MARGIN, MARGIN)) / own).clamp(-COST, COST);
                if new != old {
                    fit.coefficients[i] = new;
                    residuals
                        .iter_mut()
                        .zip(&matrix[i])
                        .for_each(|(r, k)| *r -= (new - old) * k);
                }
            }
        }
        self.fit = Arc::new(fit);
        Ok(())
    }
}
