//! Finding out by which protocol a Python object lends its memory.

mod arrow;
mod arrow_structs;
mod bases;
mod buffer;
mod copy;
mod cuda_array;
mod description;
mod dlpack;
mod export;
mod items;
mod ndarray;
mod reinterpret;
mod strides;

pub use description::Source;
pub use ndarray::wrap_usual_array;
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use rtorchptr_types::python::expected;
use smallvec::SmallVec;

use self::description::Owner;
use self::export::is_exporter;
use super::torch::{self, is_tensor};
use crate::access::region::Dense;
use crate::cuda::Stream;
use crate::runtime::range_lock::Access;
use crate::runtime::shutdown;
use crate::{TensorImpl, TensorPtr};

impl Source {
    /// The memory of a buffer, an array of any kind or a `torch.Tensor`.
    #[inline]
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let kinds = "a buffer, a numpy array, an Arrow array, a DLPack producer or a CUDA array";
        Self::of_any(object, kinds)
    }

    /// Whether `object` is a numpy array or one of Python's own buffers.
    pub(super) fn is_common(object: &Bound<'_, PyAny>) -> bool {
        bases::as_array(object).is_some() || buffer::is_builtin(object)
    }

    /// As [`of`](Self::of), with the `kinds` that an error says were expected.
    #[inline]
    pub(super) fn of_any(object: &Bound<'_, PyAny>, kinds: &str) -> PyResult<Self> {
        torch::get(object.py())?;
        match bases::as_array(object) {
            Some(array) => ndarray::source(array),
            None => Self::of_other(object, kinds),
        }
    }

    fn of_other(object: &Bound<'_, PyAny>, kinds: &str) -> PyResult<Self> {
        if buffer::is_builtin(object) {
            return buffer::source(object);
        } else if is_tensor(object.as_borrowed())? {
            return Self::of_tensor(&*object.extract::<TensorPtr>()?);
        } else if is_exporter(object) && !dlpack::names_a_device(object)? {
            return buffer::source(object);
        }
        // `SystemExit` ends a daemon thread in silence. One that was stopped in the middle of a
        // traceback would keep stderr locked, and Python aborts on that.
        let exiting = || PySystemExit::new_err("Python is exiting");
        shutdown::postpone(|| Self::by_protocol(object, kinds)).ok_or_else(exiting)?
    }

    /// This runs the object's own Python code, so Python's exit must wait for it.
    fn by_protocol(object: &Bound<'_, PyAny>, kinds: &str) -> PyResult<Self> {
        // Before the buffer protocol, which CuPy's and JAX's arrays have too, and refuse on a GPU.
        let device = dlpack::device(object)?;
        if device.is_none() {
            if is_exporter(object) {
                return buffer::source(object);
            } else if let Some(source) = arrow::source(object)? {
                // Before DLPack, which pyarrow also speaks, but not for every array.
                return Ok(source);
            }
        }
        match dlpack::source(object, device)? {
            Some(source) => Ok(source),
            None => {
                cuda_array::source(object)?.ok_or_else(|| expected(kinds, object.as_borrowed()))
            }
        }
    }

    /// The memory that `tensor` has now.
    pub fn of_tensor(tensor: &TensorImpl) -> PyResult<Self> {
        let dense = Dense::of(tensor)?;
        let ((data, read_only), stream, owner) = if dense.is_on_device() {
            let stream = Stream::current(dense.storage.device())?;
            let share = Box::new(dense.share_on_device()?);
            ((share.first, share.read_only), Some(stream), Owner::Device(share))
        } else {
            let region = dense.keep_alive(Access::Read)?;
            (
                (region.first(), region.is_read_only()),
                None,
                Owner::KeepAlive(Box::new(region.keep_alive)),
            )
        };
        let (geometry, owners) = (&dense.geometry, SmallVec::from_buf([owner]));
        let (shape, strides) = (geometry.shape().into(), geometry.0.byte_strides().collect());
        let (itemsize, dtype) = (geometry.dtype().size(), Ok(geometry.dtype()));
        Ok(Self { data, shape, strides, itemsize, dtype, read_only, stream, owners })
    }
}
