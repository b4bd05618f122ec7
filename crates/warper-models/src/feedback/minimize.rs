//! Limited-memory BFGS (Nocedal and Wright, Numerical Optimization, algorithm 7.4).

use std::collections::VecDeque;

use nalgebra::DVector;

pub(super) type Vector = DVector<f32>;

/// The share of the promised decrease that a step must achieve; the textbook's value.
const SUFFICIENT_DECREASE: f64 = 1e-4;
/// A step this short is lost in rounding.
const MIN_STEP: f32 = 1e-6;
/// The steps that are remembered. Half as many converged more slowly, and twice as many no faster.
const MEMORY: usize = 8;
/// The factor by which a failed step is shortened. Arbitrary.
const BACKTRACK: f32 = 0.3;

struct Update {
    step: Vector,
    gradient_change: Vector,
    curvature: f32,
}

/// Descends from `point`, with at most `evaluations` calls of `objective`, which returns the value
/// at its first argument and writes the gradient to its second.
pub(super) fn minimize(
    mut point: Vector,
    evaluations: usize,
    mut objective: impl FnMut(&Vector, &mut Vector) -> f64,
) -> Vector {
    let mut gradient = Vector::zeros(point.len());
    let mut value = objective(&point, &mut gradient);
    let mut updates = VecDeque::new();
    let mut direction = descent(&gradient, &updates);
    for _ in 0..evaluations {
        let next = &point + &direction;
        let mut next_gradient = Vector::zeros(point.len());
        let next_value = objective(&next, &mut next_gradient);
        if next_value <= value + SUFFICIENT_DECREASE * f64::from(gradient.dot(&direction)) {
            let gradient_change = &next_gradient - &gradient;
            let curvature = direction.dot(&gradient_change);
            if curvature > 0.0 {
                updates.truncate(MEMORY - 1);
                updates.push_front(Update {
                    step: direction,
                    gradient_change,
                    curvature,
                });
            }
            (point, value, gradient) = (next, next_value, next_gradient);
            direction = descent(&gradient, &updates);
        } else if direction.norm() > MIN_STEP {
            direction *= BACKTRACK;
        } else {
            break;
        }
    }
    point
}

/// The gradient, negated and times the inverse Hessian that `updates` imply, newest first.
fn descent(gradient: &Vector, updates: &VecDeque<Update>) -> Vector {
    let mut direction = -gradient;
    let mut shares = Vec::with_capacity(updates.len());
    for update in updates {
        let share = update.step.dot(&direction) / update.curvature;
        direction.axpy(-share, &update.gradient_change, 1.0);
        shares.push(share);
    }
    direction *= match updates.front() {
        Some(last) => last.curvature / last.gradient_change.dot(&last.gradient_change),
        None => gradient.norm().max(1.0).recip(),
    };
    for (update, share) in updates.iter().zip(shares).rev() {
        let excess = update.gradient_change.dot(&direction) / update.curvature;
        direction.axpy(share - excess, &update.step, 1.0);
    }
    direction
}
