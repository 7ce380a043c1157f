//! Ownership: who holds an object or an allocation, and where and when it is released.

pub(crate) mod claim;
mod counters;
pub(crate) mod counts;
pub(crate) mod cow;
mod data_ptr;
mod fork;
pub(crate) mod gil;
mod intrusive;
pub(crate) mod lease;
mod maybe_owned;
pub(crate) mod owner;
mod pyobject;
mod queue;
pub(crate) mod release;
pub(crate) mod runtime;
mod weak;

pub use counters::{Counters, counters};
pub use data_ptr::{DataPtr, DataPtrInfo};
pub(crate) use fork::at_fork;
pub use intrusive::{Counted, IntrusivePtr};
pub use maybe_owned::MaybeOwned;
pub use release::{flush, flush_timeout};
pub use weak::WeakPtr;

use std::sync::{LockResult, PoisonError};

/// Our locks guard plain tables, which a panic cannot leave half changed.
pub(crate) fn unpoisoned<T>(result: LockResult<T>) -> T {
    result.unwrap_or_else(PoisonError::into_inner)
}

/// Gives a pointer type `Eq`, `Ord` and `Hash` by its `address()`.
macro_rules! by_identity {
    ($pointer:ident) => {
        impl<T: Counted> PartialEq for $pointer<T> {
            fn eq(&self, other: &Self) -> bool {
                self.address() == other.address()
            }
        }

        impl<T: Counted> Eq for $pointer<T> {}

        impl<T: Counted> PartialOrd for $pointer<T> {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }

        impl<T: Counted> Ord for $pointer<T> {
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                self.address().cmp(&other.address())
            }
        }

        impl<T: Counted> std::hash::Hash for $pointer<T> {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.address().hash(state);
            }
        }
    };
}
use by_identity;
