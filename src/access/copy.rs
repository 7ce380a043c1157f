//! Shared memory, copied.

use smallvec::SmallVec;

use super::on_device;
use super::region::{Dense, Region};
use crate::ffi::data_ptr::copy_items;
use crate::ffi::tensor::tensor_bump_version;
use crate::runtime::range_lock::{Access, RangeLock};
use crate::{Element, Error, Result, TensorImpl};

/// Copies, in row-major order whatever the strides. They are safe from any number of threads: each
/// keeps the allocation alive, forms no reference to it, and excludes our other calls that conflict.
///
/// On a CUDA device they are ordered on the current stream instead, and wait for it without the GIL.
///
/// # Errors
/// Unless this is a dense tensor of `T`, on the host or on CUDA, that fits its storage.
impl TensorImpl {
    /// The elements, in a new vector.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        read_to_vec(&Dense::typed::<T>(self, Access::Read)?)
    }

    /// Copies the elements to `values`, which must have as many.
    pub fn copy_to<T: Element>(&self, values: &mut [T]) -> Result<()> {
        read_into(&Dense::typed::<T>(self, Access::Read)?, values)
    }

    /// Overwrites the elements with `values`, which must have as many. Autograd sees it as a change
    /// in place. It refuses a tensor that overlaps itself, and first copies read-only memory.
    pub fn copy_from<T: Element>(&self, values: &[T]) -> Result<()> {
        write_from(&Dense::typed::<T>(self, Access::Write)?, values)?;
        Ok(tensor_bump_version(self)?)
    }
}

pub(super) fn read_to_vec<T: Element>(dense: &Dense) -> Result<Vec<T>> {
    let len = dense.geometry.numel();
    let source = Elements::of::<T>(dense, len, Access::Read)?;
    let mut values = Vec::<T>::new();
    values
        .try_reserve_exact(len)
        .map_err(|_| Error::OutOfMemory { nbytes: len * size_of::<T>() })?;
    // SAFETY: there is room for `len` elements, the copy writes them all, and `T` is `Pod`.
    unsafe {
        source.transfer(Access::Read, values.as_mut_ptr().cast())?;
        values.set_len(len);
    }
    Ok(values)
}

pub(super) fn read_into<T: Element>(dense: &Dense, values: &mut [T]) -> Result<()> {
    let source = Elements::of::<T>(dense, values.len(), Access::Read)?;
    // SAFETY: `values` has as many elements, and `T` is `Pod`.
    unsafe { source.transfer(Access::Read, values.as_mut_ptr().cast()) }
}

pub(super) fn write_from<T: Element>(dense: &Dense, values: &[T]) -> Result<()> {
    let target = Elements::of::<T>(dense, values.len(), Access::Write)?;
    // SAFETY: `values` has as many elements, and is only read.
    unsafe { target.transfer(Access::Write, values.as_ptr().cast_mut().cast()) }
}

enum Elements<'a> {
    Host(Region),
    Device(&'a Dense),
}

impl<'a> Elements<'a> {
    /// Those of `dense`, if they take as many bytes as `found` values of `T`.
    fn of<T>(dense: &'a Dense, found: usize, access: Access) -> Result<Self> {
        assert_eq!(size_of::<T>(), dense.geometry.dtype().size());
        match dense.geometry.numel() {
            expected if expected != found => Err(Error::LengthMismatch { expected, found }),
            _ if dense.is_on_device() => Ok(Self::Device(dense)),
            _ => dense.keep_alive(access).map(Self::Host),
        }
    }

    /// # Safety
    /// As for [`transfer`].
    unsafe fn transfer(&self, access: Access, flat: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Host(region) => transfer(region, access, flat),
                Self::Device(dense) => on_device::transfer(dense, access, flat)?,
            }
        }
        Ok(())
    }
}

/// Reads `region` into `flat`, or writes it from there.
///
/// # Safety
/// `flat` is valid for that, for all the elements, and `region` was kept alive for `access`.
pub(super) unsafe fn transfer(region: &Region, access: Access, mut flat: *mut u8) {
    if region.geometry.numel() == 0 {
        return;
    }
    let width = region.geometry.dtype().size();
    // Sizes and strides in bytes, innermost first, merged wherever one continues another.
    let mut dims = SmallVec::<[(usize, usize); 5]>::new();
    for (size, stride) in region.geometry.0.steps().rev() {
        match dims.last_mut() {
            Some((inner, step)) if *inner * *step == stride * width => *inner *= size,
            _ => dims.push((size, stride * width)),
        }
    }
    let (&(count, step), outer) = dims.split_first().unwrap_or((&(1, 0), &[]));
    let mut index = SmallVec::<[usize; 5]>::from_elem(0, outer.len());
    let mut row = region.first();

    let _lock = RangeLock::new(&[region.request(access)]);
    'rows: loop {
        // SAFETY: by `Region`'s invariant each row is in its keep-alive, and `flat` has room for them all.
        unsafe {
            match access {
                Access::Read => copy_items(flat, width, row, step, count, width),
                Access::Write => copy_items(row, step, flat, width, count, width),
            }
            flat = flat.add(count * width);
        }
        for (index, &(size, step)) in index.iter_mut().zip(outer) {
            if *index + 1 < size {
                (*index, row) = (*index + 1, row.wrapping_add(step));
                continue 'rows;
            }
            (*index, row) = (0, row.wrapping_sub((size - 1) * step));
        }
        return;
    }
}
