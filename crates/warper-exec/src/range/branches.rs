use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::common::{JoinSide, Result};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr};
use datafusion::physical_expr::utils::split_conjunction;
use datafusion::physical_plan::joins::utils::JoinFilter;

use crate::join::{Comparison, Hashes, Key, hash_keys, on_one_input};

/// An `OR` of more alternatives is not looked up, since each needs an index.
const MAX_BRANCHES: usize = 16;

/// One way for a pair to pass a join's filter, such as one alternative of an `OR`. Its keys and row
/// tests are necessary conditions: the whole filter is still tested afterwards.
#[derive(Clone, Debug, Default)]
pub struct Branch {
    keys: Vec<Key>,
    /// Conditions that each read one input.
    row_tests: Vec<(JoinSide, PhysicalExprRef)>,
}

impl Branch {
    /// Splits `conjuncts` into branches, such that every pair that passes satisfies at least one.
    pub fn all(conjuncts: &[&PhysicalExprRef], filter: &JoinFilter) -> Vec<Self> {
        let keys = conjuncts.iter().filter_map(|part| key_of(part, filter));
        let keys = Vec::from_iter(keys);
        let alternatives = conjuncts.iter().filter_map(|conjunct| {
            let branches = Self::of_alternatives(conjunct, filter)?;
            let is_useful =
                (2..=MAX_BRANCHES).contains(&branches.len()) && branches.iter().any(Self::has_keys);
            is_useful.then_some(branches)
        });
        // A branch without keys may find many pairs.
        let best = alternatives.min_by_key(|all| all.iter().filter(|own| !own.has_keys()).count());
        let mut branches = best.unwrap_or_else(|| vec![Self::default()]);
        for branch in &mut branches {
            branch.keys.extend_from_slice(&keys);
        }
        branches
    }

    /// `None` if some alternative would have to try every pair.
    fn of_alternatives(test: &PhysicalExprRef, filter: &JoinFilter) -> Option<Vec<Self>> {
        let (mut branches, mut open) = (Vec::new(), vec![test]);
        while let Some(test) = open.pop() {
            if let Some(either) = test.downcast_ref::<BinaryExpr>()
                && *either.op() == Operator::Or
            {
                open.extend([either.right(), either.left()]);
            } else if let Some(listed) = Self::of_list(test, filter) {
                branches.extend(listed);
            } else {
                branches.push(Self::of_conjunction(test, filter)?);
            }
        }
        Some(branches)
    }

    fn of_list(test: &PhysicalExprRef, filter: &JoinFilter) -> Option<Vec<Self>> {
        let test = test
            .downcast_ref::<InListExpr>()
            .filter(|test| !test.negated())?;
        let branch = |item| {
            let equality = Comparison::between(test.expr(), Operator::Eq, item, filter)?;
            Some(Self {
                keys: vec![Key::of(equality)?],
                row_tests: Vec::new(),
            })
        };
        test.list().iter().map(branch).collect()
    }

    fn of_conjunction(test: &PhysicalExprRef, filter: &JoinFilter) -> Option<Self> {
        let conjuncts = split_conjunction(test);
        let branch = Self {
            keys: conjuncts
                .iter()
                .filter_map(|part| key_of(part, filter))
                .collect(),
            row_tests: conjuncts
                .iter()
                .filter_map(|part| on_one_input(part, filter))
                .collect(),
        };
        (branch.has_keys() || branch.row_tests.len() == conjuncts.len()).then_some(branch)
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// A hash for each row of `side` that can take this branch.
    pub fn hashes(&self, side: JoinSide, batch: &RecordBatch) -> Result<Hashes> {
        let mut hashes = hash_keys(&self.keys, side, batch)?;
        for (_, test) in self.row_tests.iter().filter(|(own, _)| *own == side) {
            // If evaluating a test fails, no row is ruled out, because the join's filter may never
            // evaluate the test on the offending row.
            let passed = test
                .evaluate(batch)
                .and_then(|own| own.into_array(batch.num_rows()));
            if let Some(passed) = passed.as_ref().ok().and_then(|own| own.as_boolean_opt()) {
                for (hash, passed) in hashes.iter_mut().zip(passed) {
                    if passed != Some(true) {
                        *hash = None;
                    }
                }
            }
        }
        Ok(hashes)
    }
}

fn key_of(part: &PhysicalExprRef, filter: &JoinFilter) -> Option<Key> {
    Key::of(Comparison::of(part, filter)?)
}
