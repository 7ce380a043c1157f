//! Ownership: who holds an object or an allocation.

mod counted;
pub(crate) mod cow;
mod data_ptr;
mod intrusive;
mod large_copy;
mod maybe_owned;
pub(crate) mod owner;
pub(crate) mod pyobject;
pub(crate) mod refcount;
mod weak;

pub use counted::Counted;
pub use data_ptr::{DataPtr, DataPtrInfo};
pub use intrusive::{GeneratorPtr, IntrusivePtr, StoragePtr, TensorPtr};
pub use maybe_owned::MaybeOwned;
pub use weak::{WeakPtr, WeakStoragePtr, WeakTensorPtr};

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
