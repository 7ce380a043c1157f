//! The classes that libtorch counts.

#![expect(unsafe_code)]

use crate::ffi::Void;
use crate::ffi::generator::{self, GeneratorImpl};
use crate::ffi::storage::{self, StorageImpl};
use crate::ffi::tensor::{self, TensorImpl};

/// A libtorch class that counts its references in the object: [`TensorImpl`], [`StorageImpl`] or
/// [`GeneratorImpl`].
///
/// # Safety
/// The class starts with a `c10::intrusive_ptr_target`, and may be released on any thread. A `&Self`
/// exists only while a strong reference does that is not the Python object's own.
pub unsafe trait Counted: Sync + Sized + sealed::Class {}

mod sealed {
    use crate::ffi::Void;

    pub trait Class: Sized {
        /// What c10 uses in place of null.
        fn sentinel() -> *mut Self {
            std::ptr::null_mut()
        }

        /// Its Python object, borrowed, or null. It may be asked of an object that has expired.
        fn pyobject(&self) -> *mut Void;

        /// Whether destroying it, once nobody else can reach it, could need no GIL.
        fn frees_without_gil(&self) -> bool;

        /// Its storage and the base of a view, if it is a tensor that holds nothing else.
        fn only_parts(&self) -> Option<super::Parts<'_>>;

        /// # Safety
        /// `raw` came from C++'s `new`, and nothing uses it any more.
        unsafe fn delete(raw: *mut Self);
    }
}

type Parts<'a> = (&'a StorageImpl, Option<&'a TensorImpl>);

#[inline]
fn only_parts(tensor: &TensorImpl) -> Option<Parts<'_>> {
    let mut base = std::ptr::null_mut();
    // SAFETY: `base` has room for a pointer. Each result is null, or an object that `tensor` holds.
    unsafe { Some((tensor::tensor_only_parts(tensor, &mut base).as_ref()?, base.as_ref())) }
}

macro_rules! counted {
    ($class:ty, $pyobject:path, $delete:path, $frees:expr, $part:expr $(, $sentinel:path)?) => {
        // SAFETY: our safe calls change it only through atomics, under the runtime's lock or under its own lock.
        unsafe impl Sync for $class {}
        // SAFETY: it derives from `intrusive_ptr_target` alone, and is lent only from a reference.
        unsafe impl Counted for $class {}

        impl sealed::Class for $class {
            $(#[inline]
            fn sentinel() -> *mut Self {
                $sentinel()
            })?

            #[inline]
            fn pyobject(&self) -> *mut Void {
                $pyobject(self)
            }

            #[inline]
            fn frees_without_gil(&self) -> bool {
                $frees(self)
            }

            #[inline]
            fn only_parts(&self) -> Option<Parts<'_>> {
                $part(self)
            }

            unsafe fn delete(raw: *mut Self) {
                // SAFETY: `raw` came from C++'s `new`, and the caller has finished with it.
                unsafe { $delete(raw) }
            }
        }
    };
}

counted!(
    TensorImpl,
    tensor::tensor_pyobject,
    tensor::tensor_delete,
    |_| false,
    only_parts,
    tensor::tensor_undefined
);
counted!(
    StorageImpl,
    storage::storage_pyobject,
    storage::storage_delete,
    storage::storage_frees_without_gil,
    |_| None
);
counted!(
    GeneratorImpl,
    generator::generator_pyobject,
    generator::generator_delete,
    |_| false,
    |_| None
);
