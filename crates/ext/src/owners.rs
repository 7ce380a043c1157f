//! Tensors over memory that Rust owns.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use pyo3::prelude::*;
use rtorchptr_types::abi::{Memory, Stream};
use rtorchptr_types::{Aligned, bytemuck, contain_panic};

use crate::{DType, Element, ElementOrBool, Error, Geometry, Result, TensorPtr, table};

rtorchptr_types::buffers! {
    /// Elements that start zeroed and are aligned to 64 bytes. Fill it as a slice, then hand it over.
    Buffer;

    /// Buffers of one length, each of which comes back for reuse when it or its tensor dies.
    ///
    /// It never blocks: with none idle it allocates, and with no room it frees. Clones share the pool.
    Pool;
}

impl<T: ElementOrBool> Buffer<T> {
    /// As [`TensorPtr::from_owner`]. If Python never sees the tensor, its last user frees the buffer
    /// on the spot, with or without the GIL.
    ///
    /// # Errors
    /// If `shape` does not take exactly this many elements.
    pub fn into_tensor(self, shape: &[usize]) -> Result<TensorPtr> {
        filling(
            self.0.into_bytes(),
            writable,
            T::TENSOR_DTYPE,
            shape,
            Memory::EXCLUSIVE | Memory::NEEDS_NO_GIL,
        )
    }
}

impl TensorPtr {
    /// A contiguous tensor over the memory of `owner`: a `Vec`, a boxed slice, a writable map. The
    /// owner is dropped once, with the GIL, after its last user.
    ///
    /// ```no_run
    /// # use pyo3::prelude::*;
    /// # use rtorchptr_ext::TensorPtr;
    /// #[pyfunction]
    /// fn ones(len: usize) -> PyResult<TensorPtr> {
    ///     Ok(TensorPtr::from_owner(vec![1f32; len], &[len])?)
    /// }
    /// ```
    ///
    /// # Errors
    /// If `shape` does not take exactly the elements that the owner has. The owner is then dropped, on
    /// this thread.
    pub fn from_owner<T: Element>(
        owner: impl AsMut<[T]> + Send + 'static,
        shape: &[usize],
    ) -> Result<Self> {
        filling(owner, writable, T::DTYPE, shape, Memory::EXCLUSIVE)
    }

    /// A contiguous tensor over the read-only memory of `owner`: an `Arc<[u8]>`, `Bytes`, a map. The
    /// first write copies it, so the owner's bytes never change.
    ///
    /// # Errors
    /// As for [`from_owner`](Self::from_owner), and if the bytes are not aligned for `dtype`.
    pub fn from_shared<O: AsRef<[u8]> + Send + 'static>(
        owner: O,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        let lend = |owner: &mut O| ptr::from_ref(O::as_ref(owner)).cast_mut();
        filling(owner, lend, dtype, shape, Memory::READ_ONLY)
    }

    /// As [`from_shared`](Self::from_shared), but bytes that are not aligned for `dtype` are copied,
    /// and the owner is then dropped at once. The tensors of some checkpoints are not.
    ///
    /// # Errors
    /// As for [`from_owner`](Self::from_owner), and if the copy cannot be allocated.
    pub fn from_shared_or_copy(
        owner: impl AsRef<[u8]> + Send + 'static,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        match Aligned::new(owner, dtype)? {
            Aligned::Shared(owner) => Self::from_shared(owner, dtype, shape),
            Aligned::Copied(bytes) => filling(bytes, writable, dtype, shape, Memory::EXCLUSIVE),
        }
    }
}

fn writable<T: Element>(owner: &mut impl AsMut<[T]>) -> *mut [u8] {
    bytemuck::must_cast_slice_mut(owner.as_mut())
}

/// Boxes the owner first and asks for its bytes once, so they may lie inside it. `flags` are true of
/// what `lend` gives.
fn filling<O: Send + 'static>(
    owner: O,
    lend: fn(&mut O) -> *mut [u8],
    dtype: DType,
    shape: &[usize],
    flags: u32,
) -> Result<TensorPtr> {
    let (geometry, owner) = (Geometry::contiguous(dtype, shape)?, Owner::new(owner));
    // SAFETY: nothing else has the box yet, and it is not touched again until it is dropped.
    let bytes = lend(unsafe { &mut *owner.0 });
    geometry.check_fills(bytes.len())?;
    let free = if flags & Memory::NEEDS_NO_GIL == 0 { drop_attached::<O> } else { drop_here::<O> };
    // SAFETY: the owner has lent those bytes, and is freed as the flags say.
    unsafe { owner.hand_over(bytes, free, flags, &geometry, None) }
}

/// A boxed owner that is still ours to drop. A `Box` would claim to be the only way to its bytes.
pub(crate) struct Owner<O>(*mut O);

impl<O: Send + 'static> Owner<O> {
    pub(crate) fn new(owner: O) -> Self {
        Self(Box::into_raw(Box::new(owner)))
    }

    /// # Safety
    /// `bytes` are as `flags` say until `free` is given the box. They are on the device of `stream`.
    pub(crate) unsafe fn hand_over(
        self,
        bytes: *mut [u8],
        free: unsafe extern "C" fn(*mut c_void),
        flags: u32,
        geometry: &Geometry,
        stream: Option<&Stream>,
    ) -> Result<TensorPtr> {
        let (make, stream) = (table::get()?.from_memory, stream.map_or(ptr::null(), ptr::from_ref));
        let context = std::mem::ManuallyDrop::new(self).0.cast();
        let memory = Memory { data: bytes.cast(), nbytes: bytes.len(), free, context, flags };
        // SAFETY: the caller vouches for `bytes` until `free` is called, and the entry takes the owner
        // over.
        unsafe {
            TensorPtr::given_by(|out| {
                make(&memory, &geometry.by_ref(), geometry.offset(), stream, out)
            })
        }
    }
}

impl<O> Drop for Owner<O> {
    fn drop(&mut self) {
        // SAFETY: it has not been handed over.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

/// # Safety
/// `context` is the box of an `Owner<O>`, and is not used again.
unsafe extern "C" fn drop_here<O>(context: *mut c_void) {
    contain_panic(|| drop(Owner::<O>(context.cast())));
}

/// We hold the GIL. Telling PyO3 so lets it release a `Py<T>` in the owner now, and not some day.
///
/// # Safety
/// As for [`drop_here`].
unsafe extern "C" fn drop_attached<O>(context: *mut c_void) {
    let owner = Owner::<O>(context.cast());
    contain_panic(|| Python::try_attach(|_| drop(owner)));
}

/// For an owner whose drop may take long. It is our PyO3 that must let go of the GIL, or it would go
/// on releasing objects without.
///
/// # Safety
/// As for [`drop_here`].
pub(crate) unsafe extern "C" fn drop_detached<O: Send>(context: *mut c_void) {
    // SAFETY: `Owner::new` leaked this box for this `O`, and the package frees it once.
    let owner = unsafe { Box::from_raw(context.cast::<O>()) };
    contain_panic(|| Python::try_attach(|py| py.detach(|| drop(owner))));
}
