//! Finding out by which protocol a Python object lends its memory.

mod array_like;
mod arrow;
mod bases;
mod buffer;
mod classes;
mod conversion;
mod copy;
mod cuda_array;
mod description;
mod dlpack;
mod export;
mod items;
mod missing;
mod ndarray;
mod protocols;
mod refusal;
mod reinterpret;
mod tables;

pub use description::Source;
pub(super) use ndarray::lend_usual_array;
pub use ndarray::wrap_usual_array;
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use rtorchptr_runtime::park_if_ended;
use rtorchptr_types::python::name;
use smallvec::SmallVec;

use self::conversion::Converted;
use self::description::Owner;
use self::export::is_exporter;
use self::missing::is_plain;
use self::refusal::{Refusal, ignoring_failure};
use super::torch::{self, is_tensor};
use crate::access::region::Dense;
use crate::cuda::Stream;
use crate::runtime::shutdown;
use crate::{DType, TensorImpl, TensorPtr};
use rtorchptr_types::Access;

const KINDS: &str = "a buffer, a numpy array, an Arrow array, a DLPack producer, a CUDA array or an \
                     object with __array__";

impl Source {
    /// The memory of a buffer, an array of any kind or a `torch.Tensor`.
    #[inline]
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::of_any(object, KINDS)
    }

    /// As [`of`](Self::of), or else a copy of its values, to be read as `dtype` from `offset` on.
    pub fn of_or_converted(
        object: &Bound<'_, PyAny>,
        dtype: Option<DType>,
        offset: usize,
    ) -> PyResult<Converted> {
        let shared = |source| Converted { source, is_fresh: false };
        let convert = |refusal| conversion::convert(object, refusal, dtype, offset);
        if is_tensor(object.as_borrowed())? {
            Self::of(object).map(shared)
        } else if buffer::is_builtin(object) || bases::as_array(object).is_some_and(is_plain) {
            Self::of(object).map(shared).or_else(|error| running_python(|| convert(error.into())))
        } else {
            running_python(|| protocols::find(object, KINDS).map(shared).or_else(convert))
        }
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
            Some(array) if is_plain(array) => ndarray::source(array),
            _ => park_if_ended(|| Self::of_other(object, kinds)),
        }
    }

    fn of_other(object: &Bound<'_, PyAny>, kinds: &str) -> PyResult<Self> {
        if buffer::is_builtin(object) {
            return buffer::source(object);
        } else if is_tensor(object.as_borrowed())? {
            return Self::of_tensor(object.py(), &*object.extract::<TensorPtr>()?);
        } else if is_exporter(object)
            && bases::as_array(object).is_none()
            && !classes::has_attribute(object, name!(object.py(), "__dlpack_device__"))?
            && !classes::is_numpy_scalar(object)
            && let Some(source) =
                ignoring_failure(object.py(), buffer::attempt(object)).map_err(|it| it.error)?
            && !(buffer::is_untyped(&source) && protocols::has_typed_one(object)?)
        {
            return Ok(source);
        }
        running_python(|| protocols::find(object, kinds))
    }

    /// The memory that `tensor` has now.
    pub fn of_tensor(py: Python<'_>, tensor: &TensorImpl) -> PyResult<Self> {
        let (dense, mut array) = (Dense::of(tensor)?, None);
        let ((data, read_only), stream, owner) = if dense.is_on_device() {
            let stream = Stream::current(dense.storage.device())?;
            let share = Box::new(dense.share_on_device()?);
            ((share.first, share.read_only), Some(stream), Owner::Device(share))
        } else {
            let region = dense.keep_alive(Access::Read)?;
            array = bases::array_behind(py, &region.keep_alive);
            (
                (region.first(), region.is_read_only()),
                None,
                Owner::KeepAlive(Box::new(region.keep_alive)),
            )
        };
        let (geometry, owners) = (&dense.geometry, SmallVec::from_buf([owner]));
        let (shape, strides) = (geometry.shape().into(), geometry.byte_strides().collect());
        let (itemsize, dtype) = (geometry.dtype().size(), Ok(geometry.dtype()));
        let mut source = Self { data, shape, strides, itemsize, dtype, read_only, stream, owners };
        array.map(|array| bases::keep(&mut source, array.into_any())).transpose()?;
        Ok(source)
    }
}

/// Runs `f`, which runs an object's own Python code, so Python's exit must wait for it.
fn running_python<T>(f: impl FnOnce() -> Result<T, Refusal>) -> PyResult<T> {
    // `SystemExit` ends a daemon thread in silence. One that was stopped in the middle of a
    // traceback would keep stderr locked, and Python aborts on that.
    let exiting = || PySystemExit::new_err("Python is exiting");
    // Exit goes on as soon as this ends, and torch aborts if it is then freeing the new tensor.
    let unless_exiting = |answer| shutdown::postpone(|| answer);
    let answer = shutdown::postpone(|| unless_exiting(f())).flatten();
    answer.ok_or_else(exiting)?.map_err(|refusal| refusal.error)
}
