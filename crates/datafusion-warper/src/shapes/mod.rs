//! The history of each statement shape, from which the planner learns whether planning pays.
//!
//! A shape is an optimized logical plan without its literals, together with its tables and its
//! settings. Only numbers are kept for it, and never a plan. Read the files in this order.
//!
//! | File | Job |
//! | --- | --- |
//! | `outline` | hashes a plan with and without its literals, and prints it without them |
//! | `record` | records one shape's runs, and says whether planning has paid for it |
//! | `totals` | reports the totals of all shapes to the `metrics` crate |

mod outline;
mod record;
pub mod totals;

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

pub(crate) use self::outline::Outline;
pub(crate) use self::record::{Ended, Figures, Shape};

/// The most shapes that are kept. Each holds at most [`outline::MAX_TEXT_BYTES`] of text.
const MAX_SHAPES: usize = 2048;

#[derive(Debug, Default)]
pub(crate) struct Shapes(Mutex<HashMap<u64, Arc<Shape>>>);

impl Shapes {
    pub fn get_or_add(&self, key: u64, new: impl FnOnce() -> Shape) -> Arc<Shape> {
        if let Some(shape) = self.0.lock().get(&key) {
            return Arc::clone(shape);
        }
        let new = Arc::new(new());
        let mut shapes = self.0.lock();
        if shapes.len() >= MAX_SHAPES {
            // Evict the half of the shapes that has run least often.
            let runs = shapes
                .iter()
                .map(|(key, shape)| (shape.figures().runs, *key));
            let mut runs = Vec::from_iter(runs);
            let (rarest, ..) = runs.select_nth_unstable(MAX_SHAPES / 2);
            rarest.iter().for_each(|(_, key)| drop(shapes.remove(key)));
        }
        Arc::clone(shapes.entry(key).or_insert(new))
    }

    pub fn all(&self) -> Vec<Arc<Shape>> {
        self.0.lock().values().cloned().collect()
    }
}
