//! Kernels over guards, and guards that Python can hold.

use std::sync::Mutex;
use std::thread;

use pyo3::prelude::*;
use rayon::prelude::*;
use rtorchptr::{Float, ReadGuard, Result, TensorPtr, TensorRef, WriteGuard, with_float};

#[pyfunction]
pub fn axpy(py: Python<'_>, a: f32, x: ReadGuard<f32>, mut y: WriteGuard<f32>) -> PyResult<()> {
    let (x, y) = (x.as_slice()?, y.as_mut_slice()?);
    py.detach(|| y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x));
    Ok(())
}

/// Over the last dimension, in place.
#[pyfunction]
pub fn softmax_(py: Python<'_>, values: WriteGuard) -> Result<()> {
    fn kernel<T: Float>(mut values: WriteGuard<T>) -> Result<()> {
        values.par_rows_mut()?.for_each(|row| {
            let most = row.iter().map(|value| value.to_f32()).fold(f32::MIN, f32::max);
            let weight = |value: T| (value.to_f32() - most).exp();
            let total: f32 = row.iter().copied().map(weight).sum();
            row.iter_mut().for_each(|value| *value = T::from_f32(weight(*value) / total));
        });
        Ok(())
    }
    py.detach(|| with_float!(values.dtype(), T => kernel(values.typed::<T>()?)))
}

#[pyfunction]
pub fn matmul(a: ReadGuard<f32, 2>, b: ReadGuard<f32, 2>, mut out: WriteGuard<f32, 2>) {
    out.as_array_mut().assign(&a.as_array().dot(&b.as_array()));
}

#[pyfunction]
pub fn bytes_by_row(values: ReadGuard) -> Result<Vec<Vec<u8>>> {
    Ok(values.byte_rows()?.map(Vec::from).collect())
}

/// The elements by each way that takes any strides.
#[pyfunction]
pub fn every_way(values: ReadGuard<f32>) -> Result<[Vec<f32>; 3]> {
    let by_array = values.as_array().iter().copied().collect();
    Ok([values.to_vec()?, values.iter().copied().collect(), by_array])
}

/// Fills each with its number, all at once and each on a thread of its own.
#[pyfunction]
pub fn fill_each(parts: Vec<WriteGuard<f32>>) {
    thread::scope(|scope| {
        for (number, mut part) in parts.into_iter().enumerate() {
            scope.spawn(move || part.iter_mut().for_each(|value| *value = number as f32));
        }
    });
}

#[pyfunction]
pub fn fill_untracked(tensor: TensorRef<'_>, value: f32) -> Result<()> {
    tensor.write_untracked()?.iter_mut().for_each(|slot| *slot = value);
    Ok(())
}

/// Calls `callback` in inference mode, or with grad off.
#[pyfunction]
pub fn in_mode<'py>(inference: bool, callback: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let _modes = (inference.then(rtorchptr::inference_mode), (!inference).then(rtorchptr::no_grad));
    callback.call0()
}

/// What `into_bytes` gives for the result of `make`, on a thread: its address, and its bytes.
#[pyfunction]
pub fn into_bytes(py: Python<'_>, make: Bound<'_, PyAny>) -> PyResult<(usize, Vec<u8>)> {
    let tensor: TensorPtr = make.call0()?.extract()?;
    let bytes = py.detach(|| thread::spawn(|| tensor.into_bytes()).join()).expect("no panic")?;
    Ok((bytes.as_ptr().addr(), bytes.to_vec()))
}

/// Calls `step` on a thread, again and again, until Python exits.
#[pyfunction]
pub fn serve(step: Py<PyAny>) {
    thread::spawn(move || {
        while let Ok(Ok(())) = rtorchptr::python::attach(|py| step.call0(py).map(drop)) {}
    });
}

#[derive(Debug)]
enum Either {
    Reading(ReadGuard),
    Writing(WriteGuard),
}

/// A guard of any dtype, until it is closed.
#[pyclass(frozen)]
#[derive(Debug)]
pub struct Held(Mutex<Option<Either>>);

#[pyfunction]
pub fn read(guard: ReadGuard) -> Held {
    Held(Mutex::new(Some(Either::Reading(guard))))
}

#[pyfunction]
pub fn write(guard: WriteGuard) -> Held {
    Held(Mutex::new(Some(Either::Writing(guard))))
}

#[pymethods]
impl Held {
    fn bytes(&self) -> Result<Vec<u8>> {
        match self.0.lock().unwrap().as_ref().expect("it is open") {
            Either::Reading(guard) => guard.as_bytes().map(Vec::from),
            Either::Writing(guard) => guard.as_bytes().map(Vec::from),
        }
    }

    fn fill(&self, byte: u8) -> Result<()> {
        let Some(Either::Writing(guard)) = &mut *self.0.lock().unwrap() else {
            panic!("no writer")
        };
        guard.as_mut_bytes().map(|bytes| bytes.fill(byte))
    }

    fn close(&self) {
        let guard = self.0.lock().unwrap().take();
        drop(guard);
    }

    /// Waits for that thread with the GIL held.
    fn close_on_a_thread(&self) {
        thread::scope(|scope| _ = scope.spawn(|| self.close()));
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
        self.close();
    }
}

/// How many of `times` buffers are back in their pool as soon as a thread has dropped them, while
/// this one keeps the GIL.
#[pyfunction]
pub fn returns_without_the_gil(times: usize) -> Result<usize> {
    let pool = rtorchptr::Pool::<f32>::new(64, 1);
    let cycle = |len| -> Result<usize> {
        let batch = pool.take_len(len)?.into_tensor(&[len])?;
        // Either the tensor or a guard is the last user.
        let guard = batch.write::<f32>()?;
        if len % 2 == 0 {
            drop((guard, batch))
        } else {
            drop((batch, guard))
        }
        Ok(pool.idle())
    };
    let all = || (0..times).map(|at| cycle(1 + at % 64)).sum();
    thread::scope(|scope| scope.spawn(all).join()).expect("no panic")
}

#[pyfunction]
pub fn panic_while_attached() -> Result<()> {
    rtorchptr::python::attach(|_| panic!("the model is upset"))
}

#[pyfunction]
pub fn write_without_the_gil(py: Python<'_>, tensor: TensorPtr) -> Result<()> {
    py.detach(|| tensor.write::<u8>().map(drop))
}
