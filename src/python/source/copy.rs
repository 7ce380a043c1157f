//! A copy of a source on the host, for when a tensor cannot share it.

use std::ops::Range;
use std::ptr;

use rtorchptr_types::{self as types, Access};

use super::description::Source;
use crate::access::turn::Turn;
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
        assert!(self.stream.is_none() && wanted.end <= self.flat_len()?);
        let bytes = AllocatorRef::of(Device::CPU)?.allocate(wanted.len())?;
        if !wanted.is_empty() {
            // The innermost dimensions that are in order already make one run.
            let mut dims = Vec::from_iter(self.dims().filter(|&(size, _)| size > 1));
            let mut run = self.itemsize;
            while let Some((size, _)) = dims.pop_if(|(_, stride)| *stride == run as isize) {
                run *= size;
            }
            let all = self.addresses();
            let span = types::Geometry::contiguous(DType::U8, &[all.len()])?;
            let _turn = Turn::new([(&span, all.start, Access::Read)])?;
            // SAFETY: by the source's invariant, and `bytes` has room for what is wanted.
            unsafe { gather(self.data, &dims, self.flat_len()?, wanted, bytes.as_ffi().data) };
        }
        TensorPtr::from_data_ptr(bytes, geometry)
    }
}

/// Copies the `wanted` part of the `nbytes` that lie from `first` along `dims`.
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
    let Some((&(size, stride), inner)) = dims.split_first() else {
        // SAFETY: the caller's promise.
        return unsafe { ptr::copy_nonoverlapping(first.add(wanted.start), to, wanted.len()) };
    };
    let each = nbytes / size;
    for index in wanted.start / each..wanted.end.div_ceil(each) {
        let start = index * each;
        let part = wanted.start.saturating_sub(start)..each.min(wanted.end - start);
        // SAFETY: the caller's promise, for the part that lies at this index.
        unsafe {
            let to = to.add(start + part.start - wanted.start);
            gather(first.offset(index as isize * stride), inner, each, part, to);
        }
    }
}
