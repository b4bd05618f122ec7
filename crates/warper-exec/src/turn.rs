use std::time::{Duration, Instant};

use futures::stream::{self, StreamExt};

use crate::batches::Batches;
use crate::give_way;

/// The longest that an operator keeps its thread, and so delays its cancellation.
const LONGEST: Duration = Duration::from_millis(5);

/// The time since an operator last yielded. Yielding after every small step would cost too much.
pub struct Turn(Instant);

impl Turn {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub async fn give_way_if_over(&mut self) {
        if self.0.elapsed() > LONGEST {
            give_way().await;
            *self = Self::start();
        }
    }
}

/// Makes a stream yield to the runtime at intervals, which one that is always ready never does.
pub fn in_turns(batches: Batches) -> Batches {
    let next = |(mut batches, mut turn): (Batches, Turn)| async move {
        turn.give_way_if_over().await;
        Some((batches.next().await?, (batches, turn)))
    };
    stream::unfold((batches, Turn::start()), next).boxed()
}
