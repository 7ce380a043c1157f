//! What a guard adds under strict borrows.

use crate::StoragePtr;
use crate::runtime::borrow_table;
use crate::runtime::range_lock::{Access, RangeLock};

/// While this lives, torch refuses what a guard on the storage rules out.
pub(super) struct Restriction(StoragePtr, Access);

impl Restriction {
    pub(super) fn new(storage: StoragePtr, access: Access) -> Self {
        let new = Self(storage, access);
        new.count(1);
        new
    }

    fn count(&self, change: isize) {
        let _lock = RangeLock::object(&*self.0, Access::Write);
        borrow_table::lock().restrict(&self.0, self.1, change);
    }
}

impl Drop for Restriction {
    fn drop(&mut self) {
        self.count(-1);
    }
}
