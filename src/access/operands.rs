//! The borrows of the tensors that an operator is working on.

#![expect(unsafe_code)]

use std::mem::MaybeUninit;
use std::{ptr, slice};

use rtorchptr_runtime::borrows::{BorrowId, Borrower, Kind};
use rtorchptr_types::{Access, DType, GeometryRef};
use smallvec::SmallVec;

use super::region::{Dense, Region};
use crate::ffi::access::tensor_snapshot;
use crate::ffi::op_call::{Operand, Usage};
use crate::runtime::lock::Locked;
use crate::runtime::thread_state::this_thread;
use crate::runtime::{changes, table};
use crate::{Error, Geometry, Result, TensorImpl};

/// They conflict with guards, copies and other threads' operators, until this is dropped.
pub(crate) struct Operands {
    borrower: Borrower,
    borrows: SmallVec<[BorrowId; 8]>,
    /// An operator may resize what it writes, and the old addresses must not be used again meanwhile.
    kept: Vec<Region>,
}

impl Operands {
    /// Those of a call, which may read and write the same elements.
    #[inline]
    pub(crate) fn of_call() -> Self {
        Self::new(Borrower::call_on(this_thread()))
    }

    /// Those that a kernel must not write to, nor have an operator write to.
    #[inline]
    pub(crate) fn of_kernel() -> Self {
        Self::new(Borrower::KERNEL)
    }

    #[inline]
    fn new(borrower: Borrower) -> Self {
        Self { borrower, borrows: SmallVec::new(), kept: Vec::new() }
    }

    /// Borrows each tensor itself, and its elements if it is dense and they are used, on any device.
    ///
    /// # Errors
    /// On a conflict, or if a tensor does not fit its storage, which torch's kernels do not check.
    #[inline]
    pub(crate) fn add_all(&mut self, all: &[Operand<'_>]) -> Result<()> {
        let mut locked = table::lock();
        let done = all.iter().take_while(|it| self.add_fast(&mut locked, it).is_some()).count();
        drop(locked);
        all[done..].iter().try_for_each(|it| self.add_one(it))
    }

    #[inline(never)]
    fn add_one(&mut self, operand @ Operand { tensor, usage }: &Operand<'_>) -> Result<()> {
        if self.add_fast(&mut table::lock(), operand).is_some() {
            return Ok(());
        }
        match usage {
            Usage::View => Err(Error::Borrowed),
            Usage::Read => self.add_slow(tensor, Access::Read),
            Usage::Write => self.add_slow(tensor, Access::Write),
            Usage::Resize => self.add_resizable(tensor),
        }
    }

    /// A resize can overwrite or free any of its storage.
    fn add_resizable(&mut self, tensor: &TensorImpl) -> Result<()> {
        self.add_slow(tensor, Access::Write)?;
        let Ok(Dense { storage, .. }) = Dense::stored(tensor) else { return Ok(()) };
        self.insert_object(&mut table::lock(), &*storage, Access::Write)?;
        let geometry = Geometry::contiguous(DType::U8, &[storage.nbytes()?])?;
        self.add_elements(Ok(Dense { geometry, storage }), Access::Write)
    }

    /// Ends the borrows early.
    #[inline]
    pub(crate) fn clear(&mut self) {
        if !self.borrows.is_empty() {
            let mut locked = table::lock();
            self.borrows.iter().rev().for_each(|&id| locked.remove(id));
            self.borrows.clear();
        }
    }

    #[inline(always)]
    fn add_fast(
        &mut self,
        locked: &mut Locked,
        &Operand { tensor, usage }: &Operand<'_>,
    ) -> Option<()> {
        match usage {
            // A view may be made of elements that others are writing to.
            Usage::View => return self.insert_object(locked, tensor, Access::Read).ok(),
            Usage::Read => {}
            Usage::Write | Usage::Resize => return None,
        }
        let mut seen = MaybeUninit::uninit();
        // SAFETY: nothing is changing the tensor, so the snapshot is good while `locked` is held.
        let (seen, [shape, strides]) = unsafe {
            (changes::is_hooked()
                && locked.has_no_changes()
                && tensor_snapshot(tensor, false, false, seen.as_mut_ptr()))
            .then_some(())?;
            let seen = seen.assume_init_ref();
            (seen, [seen.sizes, seen.strides].map(|it| slice::from_raw_parts(it, seen.dim)))
        };
        let geometry = GeometryRef::new(DType::from_code(seen.dtype as i8)?, shape, strides)?;
        let start = seen.offset.checked_mul(geometry.width())?;
        let fits = start.checked_add(geometry.extent())? <= seen.nbytes && !seen.data.is_null();
        (fits && geometry.numel() > 0).then_some(())?;
        // A kernel reaches its handles only through calls of ours, which look after themselves.
        if self.borrower != Borrower::KERNEL {
            self.insert_object(locked, tensor, Access::Read).ok()?;
        }
        self.insert(locked, seen.data.addr() + start, &geometry, Access::Read).ok()
    }

    #[inline(never)]
    fn add_slow(&mut self, tensor: &TensorImpl, access: Access) -> Result<()> {
        self.insert_object(&mut table::lock(), tensor, access)?;
        self.add_elements(Dense::stored(tensor), access)
    }

    fn add_elements(&mut self, dense: Result<Dense>, access: Access) -> Result<()> {
        let has_elements =
            |dense: &Dense| dense.geometry.numel() > 0 && !dense.geometry.dtype().is_quantized();
        let added = dense.and_then(|dense| {
            if !has_elements(&dense) {
                return Ok(());
            }
            let first = self.locate(&dense, access)?;
            self.insert(&mut table::lock(), first, &dense.geometry.by_ref(), access)
        });
        match added {
            Err(Error::NoBytes { .. } | Error::NoSuchProperty { .. } | Error::NotOnHost { .. }) => {
                Ok(())
            }
            added => added,
        }
    }

    /// The address of the first element.
    fn locate(&mut self, dense: &Dense, access: Access) -> Result<usize> {
        if dense.is_on_device() {
            return Ok(dense.first_on_device()?.0.addr());
        }
        let region = dense.keep_alive(access)?;
        let first = region.keep_alive.address + dense.geometry.byte_range().start;
        self.kept.push(region);
        Ok(first)
    }

    #[inline]
    fn insert_object<T>(&mut self, locked: &mut Locked, object: &T, access: Access) -> Result<()> {
        self.insert(locked, ptr::from_ref(object).addr(), &GeometryRef::SCALAR, access)
    }

    #[inline(always)]
    fn insert(
        &mut self,
        locked: &mut Locked,
        first: usize,
        geometry: &GeometryRef<'_>,
        access: Access,
    ) -> Result<()> {
        let Some(id) = locked.insert(first, geometry, Kind { access, borrower: self.borrower })
        else {
            return Err(Error::Borrowed);
        };
        self.borrows.push(id);
        Ok(())
    }
}

impl Drop for Operands {
    #[inline]
    fn drop(&mut self) {
        self.clear();
    }
}
