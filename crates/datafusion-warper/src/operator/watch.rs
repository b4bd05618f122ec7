use datafusion::arrow::array::RecordBatch;
use futures::StreamExt;

use super::Batches;

/// Shows each batch to `seen`, and calls `ended` if the stream reaches its end without an error.
pub(crate) fn watched(
    mut batches: Batches,
    seen: impl Fn(&RecordBatch) + Send + 'static,
    ended: impl FnOnce() + Send + 'static,
) -> Batches {
    let mut ended = Some(ended);
    let watched = futures::stream::poll_fn(move |cx| {
        let next = std::task::ready!(batches.poll_next_unpin(cx));
        match &next {
            Some(Ok(batch)) => seen(batch),
            Some(Err(_)) => ended = None,
            None => {
                if let Some(ended) = ended.take() {
                    ended();
                }
            }
        }
        next.into()
    });
    watched.boxed()
}
