//! The Rust side of `cuda`, for the Python tests to drive.

use std::sync::{Arc, LazyLock, Mutex};

use pyo3::prelude::*;
use rtorchptr::cuda::{self, Listener, Stream};
use rtorchptr::{Buffer, Pool, TensorPtr, TensorRef};

#[pyfunction]
pub fn through_dlpack(tensor: TensorRef<'_>, consumer: Option<Stream>) -> PyResult<TensorPtr> {
    Ok(TensorPtr::from_dlpack(tensor.to_owned().to_dlpack(consumer)?)?)
}

/// A tensor over a buffer of `values` that was pinned in place, or the values back with the error.
#[pyfunction]
pub fn pinned_buffer(values: Vec<f32>) -> PyResult<(Option<TensorPtr>, String)> {
    let mut buffer = Buffer::zeroed(values.len())?;
    buffer.copy_from_slice(&values);
    let address = buffer.as_ptr();
    match buffer.pin() {
        Ok(pinned) => {
            assert_eq!(pinned.as_ptr(), address);
            Ok((Some(pinned.into_tensor(&[values.len()])?), String::new()))
        }
        Err(failure) => Ok((None, format!("{:?}: {failure}", &failure.buffer[..]))),
    }
}

/// Bytes of 7 from a pool, which keeps their pages mapped after they have been unpinned.
#[pyfunction]
pub fn pinned_from_a_pool() -> rtorchptr::Result<TensorPtr> {
    const LEN: usize = 4 << 20;
    static POOL: LazyLock<Pool<u8>> = LazyLock::new(|| Pool::new(LEN, 1));
    let mut buffer = POOL.take()?;
    buffer.fill(7);
    buffer.pin()?.into_tensor(&[LEN])
}

/// A listener that notes each kind, and then panics.
#[pyclass]
#[derive(Debug)]
pub struct Kinds(Arc<Mutex<Vec<&'static str>>>, #[expect(dead_code)] Listener);

#[pymethods]
impl Kinds {
    #[new]
    fn new() -> PyResult<Self> {
        let seen = Arc::<Mutex<Vec<_>>>::default();
        let kinds = seen.clone();
        let listener = cuda::trace(move |event| {
            kinds.lock().unwrap().push(event.kind.name());
            std::panic::resume_unwind(Box::new(()));
        })?;
        Ok(Self(seen, listener))
    }

    fn seen(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().clone()
    }
}
