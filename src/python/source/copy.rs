//! A copy of a source on the host, for when a tensor cannot share it.

#![expect(unsafe_code)]

use std::ops::Range;

use rtorchptr_types::Access;
use rtorchptr_types::strided::gather_bytes;
use smallvec::SmallVec;

use super::description::{Owner, Source};
use super::items::row_major;
use crate::runtime::copy_lock::CopyLock;
use crate::{AllocatorRef, DType, Device, Error, Geometry, Result, TensorPtr};

impl Source {
    /// The bytes that its items take in row-major order.
    pub(super) fn flat_len(&self) -> Result<usize> {
        let nbytes = self.shape.iter().try_fold(self.itemsize, |it, &size| it.checked_mul(size));
        let nbytes = nbytes.filter(|&nbytes| nbytes <= isize::MAX as usize);
        nbytes.ok_or_else(|| Error::Overflow { shape: self.shape.clone() })
    }

    /// A tensor over a copy of those bytes from `offset` on. `geometry` is contiguous, and fits them.
    ///
    /// # Panics
    /// If it does not, or the source is on a device.
    pub(super) fn copy(&self, offset: usize, geometry: &Geometry) -> Result<TensorPtr> {
        let wanted = offset..offset + geometry.byte_range().end;
        let bytes = AllocatorRef::of(Device::CPU)?.allocate(wanted.len())?;
        // SAFETY: `bytes` has room for what is wanted.
        unsafe { self.copy_to(bytes.as_ffi().data, wanted) }?;
        TensorPtr::from_data_ptr(bytes, geometry)
    }

    /// A copy of the rows of all `parts`, which are on the host and differ only in their first size.
    pub(super) fn concatenate(mut parts: Vec<Self>) -> Result<Option<Self>> {
        let (mut rows, mut nbytes) = (0usize, 0usize);
        for part in &parts {
            rows = rows.saturating_add(part.shape[0]);
            nbytes = nbytes.saturating_add(part.flat_len()?);
        }
        let bytes = AllocatorRef::of(Device::CPU)?.allocate(nbytes)?;
        let (data, mut offset) = (bytes.as_ffi().data, 0);
        for part in &parts {
            let len = part.flat_len()?;
            // SAFETY: `bytes` has room for all the parts.
            unsafe { part.copy_to(data.add(offset), 0..len) }?;
            offset += len;
        }
        Ok(parts.pop().map(|mut last| {
            last.shape[0] = rows;
            let strides = row_major(&last.shape, last.itemsize);
            let owners = SmallVec::from_buf([Owner::Managed(Box::new(bytes))]);
            Self { data, strides, read_only: false, owners, ..last }
        }))
    }

    /// # Safety
    /// `to` has room for `wanted`.
    unsafe fn copy_to(&self, to: *mut u8, wanted: Range<usize>) -> Result<()> {
        assert!(self.stream.is_none() && wanted.end <= self.flat_len()?);
        if wanted.is_empty() {
            return Ok(());
        }
        let dims = Vec::from_iter(self.dims().chain([(self.itemsize, 1)]));
        let all = self.addresses();
        let span = Geometry::contiguous(DType::U8, &[all.len()])?;
        let _lock = CopyLock::new([(&span, all.start, Access::Read)])?;
        // SAFETY: the source's items are valid while it lives, `wanted` is among them as asserted, and
        // the caller has room for it.
        unsafe { gather(self.data, &dims, self.flat_len()?, wanted, to) };
        Ok(())
    }
}

/// Copies the `wanted` part of the `nbytes` that lie from `first` along `dims`. The last of those is
/// that of an item's bytes.
///
/// # Safety
/// They are valid, `wanted` is among them, and `to` has room for it.
unsafe fn gather(
    first: *const u8,
    dims: &[(usize, isize)],
    nbytes: usize,
    wanted: Range<usize>,
    to: *mut u8,
) {
    let ((size, stride), inner) = (dims[0], &dims[1..]);
    let (each, mut done) = (nbytes / size, wanted.start);
    // At most three steps: the end of one index, some whole ones, and the start of another.
    while done < wanted.end {
        let (index, within, left) = (done / each, done % each, wanted.end - done);
        let (first, to) =
            (first.wrapping_offset(index as isize * stride), to.wrapping_add(done - wanted.start));
        // SAFETY: each step takes bytes that are wanted, from this index on, to their place in `to`.
        done += unsafe {
            if within == 0 && left >= each {
                gather_bytes(&[&[(left / each, stride)], inner].concat(), first, to);
                left / each * each
            } else {
                let len = left.min(each - within);
                gather(first, inner, each, within..within + len, to);
                len
            }
        };
    }
}
