//! What all our locks have in common.

use std::sync::{LockResult, PoisonError};

/// Our locks guard plain tables, which a panic cannot leave half changed.
pub fn unpoisoned<T>(result: LockResult<T>) -> T {
    result.unwrap_or_else(PoisonError::into_inner)
}
