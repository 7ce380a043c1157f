//! What can be asked of a tensor, through a handle or through its Python object.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::{self, null_mut};

use rtorchptr_types::abi::{Flat, Request, Subject};
use rtorchptr_types::guard::{ANY_RANK, Guard, Item, Mode, Wanted};
use rtorchptr_types::{Access, DType, Dims, Element, Error as DataError};

use crate::guards::Loan;
use crate::{Device, Error, Result, table};

/// A tensor, for one call.
///
/// # Invariants
/// For `'a`, the subject keeps the table's rules on this thread.
#[derive(Clone, Copy)]
pub(crate) struct Tensor<'a>(pub(crate) Subject, PhantomData<&'a ()>);

impl Tensor<'_> {
    /// # Safety
    /// `subject` is a live handle, or a tensor's Python object with the GIL held, for the result's lifetime.
    #[inline]
    pub(crate) unsafe fn new(subject: Subject) -> Self {
        Self(subject, PhantomData)
    }

    #[inline]
    pub(crate) fn number(self, property: u32) -> Result<usize> {
        // SAFETY: the subject is valid on this thread, and the entry writes `out` on success.
        unsafe { table::give(|out| (table::found().number)(self.0, property, out)) }
    }

    #[inline]
    pub(crate) fn size(self, dim: isize) -> Result<usize> {
        // SAFETY: the subject is valid on this thread, and the entry writes `out` on success.
        unsafe { table::give(|out| (table::found().size_of_dim)(self.0, dim, out)) }
    }

    pub(crate) fn numbers(self, property: u32) -> Result<Dims> {
        // SAFETY: the subject is valid on this thread, and the sink for the call.
        let ask =
            |sink| unsafe { table::outcome((table::found().numbers)(self.0, property, sink)) };
        table::collect(|values| Dims::from(values), ask)
    }

    /// A number that stands for a `what`.
    pub(crate) fn coded<T>(
        self,
        property: u32,
        what: &str,
        decode: fn(i8) -> Option<T>,
    ) -> Result<T> {
        self.number(property)?.try_into().ok().and_then(decode).ok_or_else(|| Error::too_new(what))
    }

    pub(crate) fn device(self) -> Result<Device> {
        // SAFETY: the subject is valid on this thread, and the entry writes `out` on success.
        unsafe { table::give(|out| (table::found().device)(self.0, out)) }.map(Device)
    }

    #[inline]
    pub(crate) fn guard<M: Mode, T: Item>(
        self,
        is_tracked: bool,
    ) -> Result<Guard<Loan, M, T, ANY_RANK>> {
        let lend = table::found().lend;
        // SAFETY: the subject is alive (fact 2), `lend` is an entry that lends, and the package makes the
        // loan as `wanted` (8).
        unsafe {
            Guard::lent_by(|wanted| {
                Loan::new(|out| lend(self.0, Request::new(wanted, is_tracked), out))
            })
        }
    }

    pub(crate) fn to_vec<T: Element>(self) -> Result<Vec<T>> {
        let (mut values, mut len) = (Vec::<T>::new(), 0);
        let mut reserve = |numel| {
            let nbytes = numel * size_of::<T>();
            values.try_reserve_exact(numel).map_err(|_| DataError::OutOfMemory { nbytes })?;
            len = numel;
            Ok(values.as_mut_ptr().cast())
        };
        // SAFETY: there is room for `len` elements, the copy writes them all, and `T` is `Pod`.
        unsafe {
            self.copy(T::DTYPE, Access::Read, &mut reserve)?;
            values.set_len(len);
        }
        Ok(values)
    }

    /// # Safety
    /// `values` is valid to be filled, or for a write to be read.
    pub(crate) unsafe fn copy_slice<T: Element>(
        self,
        access: Access,
        values: *mut [T],
    ) -> Result<()> {
        let mut if_as_long = |expected| match values.len() {
            found if found == expected => Ok(values.cast()),
            found => Err(DataError::LengthMismatch { expected, found }),
        };
        // SAFETY: `if_as_long` gives `values` only for that many elements, and the caller vouches for it.
        unsafe { self.copy(T::DTYPE, access, &mut if_as_long) }
    }

    /// # Safety
    /// `place` does as that of a [`Flat`] must, and does not panic.
    unsafe fn copy(self, dtype: DType, access: Access, place: &mut Place<'_>) -> Result<()> {
        type State<'a, 'b> = (&'a mut Place<'b>, Option<DataError>);
        /// # Safety
        /// `context` is a `State`.
        unsafe extern "C" fn call(context: *mut c_void, numel: usize) -> *mut u8 {
            // SAFETY: the context is the `State` that was passed with this function, during that call.
            let (place, refusal) = unsafe { &mut *context.cast::<State<'_, '_>>() };
            place(numel).map_err(|error| *refusal = Some(error)).unwrap_or(null_mut())
        }
        let mut state: State<'_, '_> = (place, None);
        let flat = Flat { place: call, context: ptr::from_mut(&mut state).cast() };
        let request = Request::new(Wanted { access, dtype: Some(dtype), rank: ANY_RANK }, true);
        // SAFETY: the subject is alive (fact 2), `state` outlives the call, and the caller vouches for `place`.
        let result = unsafe { table::outcome((table::found().copy)(self.0, request, flat)) };
        state.1.map_or(result, |refusal| Err(refusal.into()))
    }
}

type Place<'a> = dyn FnMut(usize) -> Result<*mut u8, DataError> + 'a;

/// The public methods of a type whose `tensor()` gives a [`Tensor`].
macro_rules! queries {
    () => {
        /// The size of each dimension.
        #[doc(alias = "shape")]
        pub fn sizes(&self) -> Result<Dims> {
            self.tensor().numbers(property::SIZES)
        }

        /// The size of one dimension, counted from the end if `dim` is negative. In a composite operator,
        /// the compiler then has code for just this size.
        pub fn size(&self, dim: isize) -> Result<usize> {
            self.tensor().size(dim)
        }

        /// The step along each dimension, in elements.
        pub fn strides(&self) -> Result<Dims> {
            self.tensor().numbers(property::STRIDES)
        }

        /// Where in its storage the first element is, in elements.
        pub fn storage_offset(&self) -> Result<usize> {
            self.tensor().number(property::STORAGE_OFFSET)
        }

        /// The number of elements.
        #[inline]
        pub fn numel(&self) -> Result<usize> {
            self.tensor().number(property::NUMEL)
        }

        /// The number of dimensions.
        pub fn dim(&self) -> Result<usize> {
            self.tensor().number(property::DIM)
        }

        /// The type of the elements.
        pub fn dtype(&self) -> Result<DType> {
            self.tensor().coded(property::DTYPE, "dtype", DType::from_code)
        }

        /// Where the tensor is.
        pub fn device(&self) -> Result<Device> {
            self.tensor().device()
        }

        /// How the elements are stored.
        pub fn layout(&self) -> Result<Layout> {
            self.tensor().coded(property::LAYOUT, "layout", Layout::from_code)
        }

        /// Whether the elements are row-major, with no gaps.
        pub fn is_contiguous(&self) -> Result<bool> {
            Ok(self.tensor().number(property::IS_CONTIGUOUS)? == 1)
        }

        /// How many times the tensor or a view of it has been changed in place.
        pub fn version(&self) -> Result<u32> {
            Ok(self.tensor().number(property::VERSION)? as u32)
        }

        /// Whether autograd records operations on it.
        pub fn requires_grad(&self) -> bool {
            self.tensor().number(property::REQUIRES_GRAD).expect("every tensor can tell") == 1
        }

        /// Whether it is a nested tensor, of either layout.
        pub fn is_nested(&self) -> bool {
            self.tensor().number(property::IS_NESTED).expect("every tensor can tell") == 1
        }

        /// The address of the first element, or 0 if there is none. It never copies read-only memory.
        pub fn data_address(&self) -> Result<usize> {
            self.tensor().number(property::DATA_ADDRESS)
        }

        /// Borrows the elements for reading.
        ///
        /// # Errors
        /// Unless this is a dense tensor of `T` in host memory, and if some of its elements are
        /// [`Borrowed`](crate::Error::Borrowed).
        #[inline]
        pub fn read<T: Item>(&self) -> Result<ReadGuard<T>> {
            self.tensor().guard(true)
        }

        /// Borrows the elements for writing. Read-only memory is copied first.
        ///
        /// # Errors
        /// As for [`read`](Self::read), and for a tensor that overlaps itself, requires grad while grad
        /// is on, or is an inference tensor outside that mode. Both modes belong to a thread.
        #[inline]
        pub fn write<T: Item>(&self) -> Result<WriteGuard<T>> {
            self.tensor().guard(true)
        }

        /// As [`write`](Self::write), whatever autograd makes of the tensor. The gradient that flows
        /// back through it takes no account of such a write.
        #[inline]
        pub fn write_untracked<T: Item>(&self) -> Result<WriteGuard<T>> {
            self.tensor().guard(false)
        }

        /// The elements in row-major order, in a new vector.
        ///
        /// # Errors
        /// As for [`read`](Self::read), except that the tensor may be on CUDA.
        pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
            self.tensor().to_vec()
        }

        /// As [`to_vec`](Self::to_vec), into `values`, which must have as many.
        pub fn copy_to<T: Element>(&self, values: &mut [T]) -> Result<()> {
            // SAFETY: they may be filled.
            unsafe { self.tensor().copy_slice(Access::Read, values) }
        }

        /// Overwrites the elements with `values`, which must have as many. Autograd sees it as a
        /// `copy_`, though it accepts a leaf.
        pub fn copy_from<T: Element>(&self, values: &[T]) -> Result<()> {
            // SAFETY: they are only read.
            unsafe {
                self.tensor().copy_slice(Access::Write, std::ptr::from_ref(values).cast_mut())
            }
        }
    };
}
pub(crate) use queries;
