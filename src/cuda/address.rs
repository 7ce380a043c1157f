//! Where a device has a tensor's elements, for a kernel of your own.

use crate::access::region::Dense;
use crate::access::tracking::Tracking;
use crate::ffi::tensor::tensor_bump_version;
use crate::{Geometry, Result, TensorImpl};

/// The address of the first element on its device, and how the others lie from there.
///
/// It is good for reading until the tensor is dropped, resized or given another storage. Launch on
/// [`Stream::current`](super::Stream::current), or else call [`record_stream`](super::record_stream).
///
/// # Errors
/// Unless this is a dense tensor on a CUDA device, whose bytes are its values and fit its storage.
pub fn device_ptr(tensor: &TensorImpl) -> Result<(u64, Geometry)> {
    locate(Dense::on_device(tensor)?)
}

/// As [`device_ptr`], for writing too. It copies read-only memory first, and bumps the version.
///
/// # Errors
/// As for [`device_ptr`], and for what [`TensorImpl::write`] would refuse.
pub fn device_ptr_mut(tensor: &TensorImpl) -> Result<(u64, Geometry)> {
    let dense = Dense::on_device(tensor)?;
    dense.geometry.by_ref().check_no_overlap()?;
    Tracking::Checked.check(tensor, rtorchptr_types::Access::Write)?;
    dense.make_writable_on_device()?;
    let found = locate(dense)?;
    tensor_bump_version(tensor)?;
    Ok(found)
}

fn locate(dense: Dense) -> Result<(u64, Geometry)> {
    let (first, _) = dense.first_on_device()?;
    Ok((first.addr() as u64, dense.geometry.with_offset(0)?))
}
