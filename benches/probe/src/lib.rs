//! Functions for the benchmarks in Python to call, and the C++ peer of `benches/pointers.rs`.

mod loops;
mod operators;

use rtorchptr::{TensorPtr, WeakTensorPtr};

// Each pointer has the layout of its c10 twin.
unsafe extern "C" {
    /// Copies and destroys a `c10::intrusive_ptr`, `times` times.
    pub safe fn peer_clone(tensor: &TensorPtr, times: u64);
    /// Locks a `c10::weak_intrusive_ptr` and destroys the result, `times` times.
    pub safe fn peer_lock(weak: &WeakTensorPtr, times: u64);
}

#[pyo3::pymodule(gil_used = true)]
mod probe {
    use numpy::{PyReadonlyArray1, PyReadwriteArray1};
    use pyo3::exceptions::PyTypeError;
    use pyo3::prelude::*;
    use rtorchptr::{ReadGuard, TensorPtr, TensorRef, WriteGuard};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        super::loops::add_to(module)?;
        super::operators::add_to(module)
    }

    #[pyfunction]
    fn empty(_a: &Bound<'_, PyAny>, _b: &Bound<'_, PyAny>, _c: &Bound<'_, PyAny>) -> i64 {
        0
    }

    #[pyfunction]
    fn ours(a: TensorRef<'_>, b: TensorRef<'_>, c: TensorRef<'_>) -> PyResult<usize> {
        Ok(a.numel()? + b.numel()? + c.numel()?)
    }

    #[pyfunction]
    fn ours_sizes(a: TensorRef<'_>, b: TensorRef<'_>, c: TensorRef<'_>) -> PyResult<usize> {
        Ok(a.sizes()?[0] + b.sizes()?[0] + c.sizes()?[0])
    }

    /// This and the next four each set `c[0]` to `a[0] + b[0]`.
    #[pyfunction]
    fn guards(a: ReadGuard<f32>, b: ReadGuard<f32>, mut c: WriteGuard<f32>) -> PyResult<()> {
        c.as_mut_slice()?[0] = a.as_slice()?[0] + b.as_slice()?[0];
        Ok(())
    }

    #[pyfunction]
    fn ext_guards(
        a: rtorchptr_ext::ReadGuard<f32>,
        b: rtorchptr_ext::ReadGuard<f32>,
        mut c: rtorchptr_ext::WriteGuard<f32>,
    ) -> PyResult<()> {
        c.as_mut_slice()?[0] = a.as_slice()?[0] + b.as_slice()?[0];
        Ok(())
    }

    #[pyfunction]
    fn rust_numpy(
        a: PyReadonlyArray1<'_, f32>,
        b: PyReadonlyArray1<'_, f32>,
        mut c: PyReadwriteArray1<'_, f32>,
    ) -> PyResult<()> {
        c.as_slice_mut()?[0] = a.as_slice()?[0] + b.as_slice()?[0];
        Ok(())
    }

    #[pyfunction]
    fn copies(a: TensorRef<'_>, b: TensorRef<'_>, c: TensorRef<'_>) -> PyResult<()> {
        let (mut x, mut y) = ([0f32], [0f32]);
        a.copy_to(&mut x)?;
        b.copy_to(&mut y)?;
        Ok(c.copy_from(&[x[0] + y[0]])?)
    }

    #[pyfunction]
    fn addresses(a: usize, b: usize, c: usize) {
        let [a, b, c] = [a, b, c].map(std::ptr::with_exposed_provenance_mut::<f32>);
        // SAFETY: the benchmark passes the `data_ptr()` of live tensors of floats.
        unsafe { *c = *a + *b };
    }

    /// Guards that stay alive: every other one writes.
    #[pyclass]
    struct Held {
        _guards: Vec<(ReadGuard<f32>, WriteGuard<f32>)>,
    }

    #[pyfunction]
    fn hold(tensors: Vec<TensorPtr>) -> PyResult<Held> {
        let pair = |pair: &[TensorPtr]| Ok((pair[0].read()?, pair[1].write()?));
        Ok(Held { _guards: tensors.chunks_exact(2).map(pair).collect::<PyResult<_>>()? })
    }

    #[pyfunction]
    fn to_vec(tensor: TensorRef<'_>) -> PyResult<usize> {
        Ok(std::hint::black_box(tensor.to_vec::<f32>()?).len())
    }

    #[pyfunction]
    fn tch(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>, c: &Bound<'_, PyAny>) -> PyResult<usize> {
        let numel = |object: &Bound<'_, PyAny>| {
            // SAFETY: it is a live object, and we hold the GIL.
            let tensor = unsafe { ::tch::Tensor::pyobject_unpack(object.as_ptr().cast()) };
            tensor
                .ok()
                .flatten()
                .map(|it| it.numel())
                .ok_or_else(|| PyTypeError::new_err("no tensor"))
        };
        Ok(numel(a)? + numel(b)? + numel(c)?)
    }
}
