//! A Python tensor, borrowed.

#![expect(unsafe_code)]

use std::fmt;

use pyo3::prelude::*;
use rtorchptr_types::guard::{Guard, Wanted};
use rtorchptr_types::python::expected;

use super::torch::{self, Torch};
use crate::access::lend::Claimed;
use crate::access::loan::Loan;
use crate::access::tracking::Tracking;
use crate::ffi::tensor::tensor_calls_python;
use crate::runtime::release;
use crate::{
    DType, Device, Dims, Element, Error, Item, Layout, ReadGuard, Result, StoragePtr, TensorImpl,
    TensorPtr, WriteGuard,
};

/// A `torch.Tensor` argument, borrowed: no count changes and nothing is allocated.
///
/// It reads the tensor out of the Python object afresh for each call, and never lends it, because
/// `torch.utils.swap_tensors` in any callback can replace that tensor and free it. It needs the GIL,
/// so it is not `Send`: [`to_owned`](Self::to_owned) gives a handle that is.
///
/// # Invariants
/// `object` is a tensor that is not undefined, and this thread is attached for `'a`.
#[derive(Clone, Copy)]
pub struct TensorRef<'a> {
    object: Borrowed<'a, 'a, PyAny>,
}

impl<'a, 'py: 'a> FromPyObject<'a, 'py> for TensorRef<'a> {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        Self::if_usual(object).map_or_else(|| check(object).map(|()| Self { object }), Ok)
    }
}

/// Everything but the usual case, kept apart so that that is inlined.
#[inline(never)]
fn check(object: Borrowed<'_, '_, PyAny>) -> PyResult<()> {
    release::help(object.py());
    let torch = torch::get(object.py())?;
    if !torch.tensor.is_instance(object) {
        return Err(expected("a torch.Tensor", object));
    }
    if (TensorRef { object }).is_defined(torch) { Ok(()) } else { Err(Error::Undefined.into()) }
}

macro_rules! forward {
    ($(fn $name:ident() -> $result:ty;)*) => {$(
        #[doc = concat!("See [`TensorImpl::", stringify!($name), "`].")]
        #[inline]
        pub fn $name(&self) -> $result {
            self.query(TensorImpl::$name)
        }
    )*};
}

impl<'a> TensorRef<'a> {
    /// If `object` is of torch's own class, and there is nothing else to see to.
    #[inline]
    pub(super) fn if_usual(object: Borrowed<'a, 'a, PyAny>) -> Option<Self> {
        let torch = torch::loaded(object.py()).filter(|torch| torch.tensor.is_usual(object))?;
        Some(Self { object }).filter(|new| new.is_defined(torch) && !release::is_behind())
    }

    /// # Safety
    /// `object` has been extracted as one before.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn again(object: Borrowed<'a, 'a, PyAny>) -> Self {
        Self { object }
    }

    #[inline]
    fn raw(&self) -> *mut TensorImpl {
        // SAFETY: the first field of a Python tensor is an `at::Tensor`, which the GIL guards.
        unsafe { *self.object.as_ptr().add(1).cast() }
    }

    #[inline]
    fn is_defined(&self, torch: &Torch) -> bool {
        !self.raw().is_null() && self.raw().addr() != torch.undefined
    }

    /// Makes a query that runs no Python code on a plain tensor.
    #[inline]
    fn query<R>(&self, query: impl FnOnce(&TensorImpl) -> R) -> R {
        // SAFETY: the object holds the tensor, and only Python code can change that (fact 2). A query
        // that could run some has a handle first.
        let tensor = unsafe { &*self.raw() };
        let _held = tensor_calls_python(tensor).then(|| self.to_owned());
        query(tensor)
    }

    /// A handle to the tensor, which can go to any thread.
    #[inline]
    pub fn to_owned(&self) -> TensorPtr {
        // SAFETY: the object holds the tensor, and we hold the GIL (fact 2).
        unsafe { TensorPtr::from_borrowed(self.raw()) }.expect("only a dead object is undefined")
    }

    /// The Python object.
    pub fn as_any(&self) -> Borrowed<'a, 'a, PyAny> {
        self.object
    }

    /// See [`TensorImpl::sizes`].
    #[inline]
    pub fn sizes(&self) -> Result<Dims> {
        self.shape(TensorImpl::plain_sizes, TensorImpl::sizes)
    }

    /// See [`TensorImpl::size`].
    pub fn size(&self, dim: isize) -> Result<usize> {
        self.to_owned().size(dim)
    }

    /// See [`TensorImpl::numel`].
    #[inline]
    pub fn numel(&self) -> Result<usize> {
        self.shape(TensorImpl::plain_numel, TensorImpl::numel)
    }

    #[inline]
    fn shape<R>(
        &self,
        plain: impl FnOnce(&TensorImpl) -> Option<R>,
        other: fn(&TensorImpl) -> Result<R>,
    ) -> Result<R> {
        #[cold]
        fn slowly<R>(tensor: &TensorRef<'_>, query: fn(&TensorImpl) -> Result<R>) -> Result<R> {
            tensor.query(query)
        }
        // SAFETY: the object holds the tensor, and this runs no Python code that could replace it (fact 2).
        plain(unsafe { &*self.raw() }).map_or_else(|| slowly(self, other), Ok)
    }

    forward! {
        fn strides() -> Result<Dims>;
        fn storage_offset() -> Result<usize>;
        fn dim() -> Result<usize>;
        fn dtype() -> Result<DType>;
        fn device() -> Result<Device>;
        fn layout() -> Result<Layout>;
        fn is_contiguous() -> Result<bool>;
        fn version() -> Result<u32>;
        fn requires_grad() -> bool;
        fn is_nested() -> bool;
    }

    /// See [`TensorImpl::data_address`].
    pub fn data_address(&self) -> Result<usize> {
        self.to_owned().data_address()
    }

    /// See [`TensorImpl::storage`].
    pub fn storage(&self) -> Result<StoragePtr> {
        self.to_owned().storage()
    }

    /// See [`TensorImpl::read`].
    #[inline]
    pub fn read<T: Item>(&self) -> Result<ReadGuard<T>> {
        // SAFETY: `loan` checks `wanted` and borrows for its access (fact 7).
        unsafe { Guard::lent_by(|wanted| self.loan(wanted, Tracking::Checked)) }
    }

    /// See [`TensorImpl::write`].
    #[inline]
    pub fn write<T: Item>(&self) -> Result<WriteGuard<T>> {
        // SAFETY: `loan` checks `wanted` and borrows for its access (fact 7).
        unsafe { Guard::lent_by(|wanted| self.loan(wanted, Tracking::Checked)) }
    }

    /// See [`TensorImpl::write_untracked`].
    #[inline]
    pub fn write_untracked<T: Item>(&self) -> Result<WriteGuard<T>> {
        // SAFETY: `loan` checks `wanted` and borrows for its access (fact 7).
        unsafe { Guard::lent_by(|wanted| self.loan(wanted, Tracking::Skipped)) }
    }

    #[inline]
    pub(crate) fn loan(&self, wanted: Wanted, tracking: Tracking) -> Result<Loan> {
        let slow_path = || Loan::slow_path(&self.to_owned(), wanted, tracking);
        self.fast_loan(None, wanted, tracking).map_or_else(slow_path, Ok)
    }

    #[inline(always)]
    pub(super) fn fast_loan(
        &self,
        array: Option<Claimed<'_>>,
        wanted: Wanted,
        tracking: Tracking,
    ) -> Option<Loan> {
        // SAFETY: the object holds the tensor, and this runs no Python code that could replace it (fact 2).
        Loan::fast_path(unsafe { &*self.raw() }, array, wanted, tracking)
    }

    /// See [`TensorImpl::to_vec`].
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.to_owned().to_vec()
    }

    /// See [`TensorImpl::copy_to`].
    pub fn copy_to<T: Element>(&self, values: &mut [T]) -> Result<()> {
        self.to_owned().copy_to(values)
    }

    /// See [`TensorImpl::copy_from`].
    pub fn copy_from<T: Element>(&self, values: &[T]) -> Result<()> {
        self.to_owned().copy_from(values)
    }

    /// See [`TensorImpl::as_slice`].
    ///
    /// # Safety
    /// As there. Any Python code that runs meanwhile could write or move the elements.
    pub unsafe fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        // SAFETY: the Python object keeps the tensor for `'a`, since a swap would move the elements.
        unsafe { Ok(&*std::ptr::from_ref(self.to_owned().as_slice()?)) }
    }

    /// See [`TensorImpl::as_mut_slice`].
    ///
    /// # Safety
    /// As there. Any Python code that runs meanwhile could use or move the elements.
    pub unsafe fn as_mut_slice<T: Element>(&self) -> Result<&'a mut [T]> {
        // SAFETY: as in `as_slice`.
        unsafe { Ok(&mut *std::ptr::from_mut(self.to_owned().as_mut_slice()?)) }
    }
}

impl fmt::Debug for TensorRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_owned().fmt(f)
    }
}
