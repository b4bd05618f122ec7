use std::collections::HashMap;

use arrow::array::ArrayRef;

/// The memory that `arrays` keep alive.
///
/// Arrays that were decoded together are slices of one allocation, and Arrow's own sizes count all
/// of it for each of their buffers.
pub fn held_bytes<'a>(arrays: impl IntoIterator<Item = &'a ArrayRef>) -> usize {
    let mut left = Vec::from_iter(arrays.into_iter().map(|array| array.to_data()));
    let mut allocations = HashMap::new();
    while let Some(data) = left.pop() {
        let nulls = data.nulls().map(|nulls| nulls.buffer());
        for buffer in data.buffers().iter().chain(nulls) {
            allocations.insert(buffer.data_ptr(), buffer.capacity());
        }
        left.extend_from_slice(data.child_data());
    }
    allocations.values().sum()
}
