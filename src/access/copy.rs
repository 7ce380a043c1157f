//! Shared memory, copied.

#![expect(unsafe_code)]

use rtorchptr_types::strided;

use super::on_device;
use super::region::{Dense, Region};
use super::tracking::record_write;
use crate::runtime::copy_lock::CopyLock;
use crate::{Element, Error, Geometry, Result, TensorImpl};
use rtorchptr_types::Access;

/// Copies, in row-major order whatever the strides. They are safe from any number of threads: each
/// keeps the allocation alive, forms no reference to it, and waits for other copies that conflict.
///
/// On a CUDA device they are ordered on the current stream instead, and wait for it without the GIL.
///
/// # Errors
/// Unless this is a dense tensor of `T`, on the host or on CUDA, that fits its storage. Also if
/// a guard that conflicts has [`Borrowed`](Error::Borrowed) some of the elements.
impl TensorImpl {
    /// The elements, in a new vector.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        read_to_vec(&Dense::typed::<T>(self, Access::Read)?)
    }

    /// Copies the elements to `values`, which must have as many.
    pub fn copy_to<T: Element>(&self, values: &mut [T]) -> Result<()> {
        read_into(&Dense::typed::<T>(self, Access::Read)?, values)
    }

    /// Overwrites the elements with `values`, which must have as many. Autograd sees it as a `copy_`,
    /// though it accepts a leaf. It refuses a tensor that overlaps itself, and first copies read-only memory.
    pub fn copy_from<T: Element>(&self, values: &[T]) -> Result<()> {
        write_from(&Dense::typed::<T>(self, Access::Write)?, values)?;
        record_write(self)
    }
}

/// One of those copies, for elements that are held as `dtype`. `place` is given their number, and
/// gives the flat side.
///
/// # Safety
/// That is aligned, and valid for so many elements: to be filled, or for a write to be read.
#[cfg(feature = "python")]
pub unsafe fn copy_as(
    tensor: &TensorImpl,
    dtype: crate::DType,
    access: Access,
    place: impl FnOnce(usize) -> Result<*mut u8>,
) -> Result<()> {
    let dense = Dense::held_as(tensor, dtype, access)?;
    let flat = place(dense.geometry.numel())?;
    // SAFETY: `place` was given the number of elements, and the caller vouches for its answer.
    unsafe { Elements::any(&dense, access)?.transfer(access, flat) }?;
    if access == Access::Write { record_write(tensor) } else { Ok(()) }
}

pub(super) fn read_to_vec<T: Element>(dense: &Dense) -> Result<Vec<T>> {
    let len = dense.geometry.numel();
    // SAFETY: `of` checks that they take as many bytes.
    unsafe { collect(&Elements::of::<T>(dense, len, Access::Read)?, len) }
}

/// The bytes of the elements, whatever their type.
pub(super) fn read_bytes(dense: &Dense) -> Result<Vec<u8>> {
    // SAFETY: that is how many they take.
    unsafe { collect(&Elements::any(dense, Access::Read)?, nbytes(&dense.geometry)) }
}

/// As [`read_bytes`].
pub(super) fn region_bytes(region: Region) -> Result<Vec<u8>> {
    let len = nbytes(&region.geometry);
    // SAFETY: that is how many they take.
    unsafe { collect(&Elements::Host(region), len) }
}

fn nbytes(geometry: &Geometry) -> usize {
    geometry.numel() * geometry.dtype().size()
}

/// # Safety
/// The elements of `source` take as many bytes as `len` values of `T`.
unsafe fn collect<T: Element>(source: &Elements<'_>, len: usize) -> Result<Vec<T>> {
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

#[expect(clippy::large_enum_variant, reason = "it lives on the stack, for one call")]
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
            _ => Self::any(dense, access),
        }
    }

    fn any(dense: &'a Dense, access: Access) -> Result<Self> {
        match dense.is_on_device() {
            true => Ok(Self::Device(dense)),
            false => dense.keep_alive(access).map(Self::Host),
        }
    }

    /// # Safety
    /// As for [`transfer`].
    unsafe fn transfer(&self, access: Access, flat: *mut u8) -> Result<()> {
        // SAFETY: the caller vouches for `flat`, and `any` kept the region alive for this access.
        unsafe {
            match self {
                Self::Host(region) => transfer(region, access, flat),
                Self::Device(dense) => on_device::transfer(dense, access, flat),
            }
        }
    }
}

/// Reads `region` into `flat`, or writes it from there.
///
/// # Safety
/// `flat` is valid for that, for all the elements, and `region` was kept alive for `access`.
pub(super) unsafe fn transfer(region: &Region, access: Access, flat: *mut u8) -> Result<()> {
    let _lock = CopyLock::new([region.part(access)])?;
    // SAFETY: the region lies within bytes that it keeps in place (facts 4 and 5), no guard or copy
    // conflicts while `_lock` lives (6), and the caller vouches for `flat`.
    unsafe {
        match access {
            Access::Read => strided::gather(&region.geometry.by_ref(), region.first(), flat),
            Access::Write => strided::scatter(&region.geometry.by_ref(), region.first(), flat),
        }
    }
    Ok(())
}
