//! The borrows of the tensors that an operator is working on.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use rtorchptr_types::borrows::{BorrowId, Kind};
use rtorchptr_types::{Access, DType, GeometryRef};
use smallvec::SmallVec;

use super::region::{Dense, Region};
use crate::ffi::access::tensor_snapshot;
use crate::runtime::borrow_table::{self, Locked};
use crate::{Error, Result, TensorImpl};

/// They conflict with guards, copies and other threads' operators, until this is dropped.
pub(crate) struct Operands {
    group: usize,
    borrows: SmallVec<[BorrowId; 4]>,
    /// An operator may resize what it writes, and the old addresses must not be used again meanwhile.
    kept: Vec<Region>,
}

impl Operands {
    /// Those of a call, which may read and write the same elements.
    #[inline]
    pub(crate) fn of_call() -> Self {
        // SAFETY: it always succeeds.
        Self::new(unsafe { libc::pthread_self() } as usize)
    }

    /// Those that a kernel must not write to, nor have an operator write to.
    #[inline]
    pub(crate) fn of_kernel() -> Self {
        Self::new(Kind::ALONE)
    }

    #[inline]
    fn new(group: usize) -> Self {
        Self { group, borrows: SmallVec::new(), kept: Vec::new() }
    }

    /// Borrows the elements of a dense tensor, on any device. The object stands in for what has none.
    ///
    /// # Errors
    /// On a conflict, or if the tensor does not fit its storage, which torch's kernels do not check.
    #[inline]
    pub(crate) fn add(&mut self, tensor: &TensorImpl, access: Access) -> Result<()> {
        if access == Access::Read && self.add_quickly(tensor).is_some() {
            return Ok(());
        }
        self.add_thoroughly(tensor, access)
    }

    #[inline]
    fn add_quickly(&mut self, tensor: &TensorImpl) -> Option<()> {
        let (mut table, mut seen) = (borrow_table::lock(), MaybeUninit::uninit());
        // SAFETY: nothing is changing the tensor, so the snapshot is good while `table` is held.
        let (seen, [shape, strides]) = unsafe {
            (table.is_calm() && tensor_snapshot(tensor, false, seen.as_mut_ptr())).then_some(())?;
            let seen = seen.assume_init_ref();
            (seen, [seen.sizes, seen.strides].map(|it| slice::from_raw_parts(it, seen.dim)))
        };
        let geometry = GeometryRef::new(DType::from_code(seen.dtype)?, shape, strides)?;
        let start = seen.offset.checked_mul(geometry.width())?;
        let fits = start.checked_add(geometry.extent())? <= seen.nbytes && !seen.data.is_null();
        (fits && geometry.numel() > 0).then_some(())?;
        self.insert(&mut table, seen.data.addr() + start, &geometry, Access::Read).ok()
    }

    #[inline(never)]
    fn add_thoroughly(&mut self, tensor: &TensorImpl, access: Access) -> Result<()> {
        let has_elements =
            |dense: &Dense| dense.geometry.numel() > 0 && !dense.geometry.dtype().is_quantized();
        let found = match Dense::stored(tensor).map(|dense| Some(dense).filter(has_elements)) {
            Ok(Some(dense)) => {
                self.locate(&dense, access).map(|first| Some((first, dense.geometry)))
            }
            other => other.map(|_| None),
        };
        let elements = match found {
            Err(Error::NoBytes { .. } | Error::NoSuchProperty { .. } | Error::NotOnHost { .. }) => {
                None
            }
            found => found?,
        };
        let mut table = borrow_table::lock();
        if elements.is_none() || access == Access::Write {
            self.insert(&mut table, ptr::from_ref(tensor).addr(), &GeometryRef::SCALAR, access)?;
        }
        elements.map_or(Ok(()), |(first, geometry)| {
            self.insert(&mut table, first, &geometry.0.by_ref(), access)
        })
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
    fn insert(
        &mut self,
        table: &mut Locked,
        first: usize,
        geometry: &GeometryRef<'_>,
        access: Access,
    ) -> Result<()> {
        let Some(id) = table.insert(first, geometry, Kind { access, group: self.group }) else {
            return Err(Error::Borrowed);
        };
        self.borrows.push(id);
        Ok(())
    }
}

impl Drop for Operands {
    #[inline]
    fn drop(&mut self) {
        if !self.borrows.is_empty() {
            let mut table = borrow_table::lock();
            self.borrows.iter().rev().for_each(|&id| table.remove(id));
        }
    }
}
