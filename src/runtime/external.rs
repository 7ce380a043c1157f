//! Telling memory trackers of memory that tensors use, and that our allocator did not make.

use std::sync::atomic::Ordering::Relaxed;

use super::table;
pub use super::table::heap::{External, Memory, Origin};

/// Says that a tensor may now use these bytes.
#[inline]
pub fn added(bytes: External) {
    let heap = &table::get().heap;
    if heap.wants_external.load(Relaxed) {
        (heap.add_external)(bytes);
    }
}

/// Says that the owner with this key is about to go.
#[inline]
pub fn removed(key: usize) {
    let heap = &table::get().heap;
    if heap.wants_external.load(Relaxed) {
        (heap.remove_external)(key);
    }
}
