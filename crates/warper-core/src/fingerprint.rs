use std::hash::{Hash, Hasher};

use twox_hash::XxHash64;

/// A hash that is the same in every process, so that it can be stored.
pub fn fingerprint(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = XxHash64::with_seed(0);
    value.hash(&mut hasher);
    hasher.finish()
}
