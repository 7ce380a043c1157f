//! Giving up this copy's own state for that of the copy that met Python first.

use super::flush::flush;
use super::range_lock::RangeLock;
use super::shared::{self, Runtime};

pub(crate) fn adopt(first: &'static Runtime) {
    if std::ptr::eq(first, shared::get()) {
        return;
    }
    // A later flush will not look at our own backlog. This fails only inside a deleter.
    flush().ok();
    let _quiet = RangeLock::everything();
    shared::switch_to(first);
}
