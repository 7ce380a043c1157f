//! A Rust program starts Python, calls a model with its own batches from several threads, and shuts
//! Python down with tensors still alive on both sides.

use std::ffi::CStr;
use std::thread;

use pyo3::prelude::*;
use rtorchptr::{Pool, TensorPtr};

const THREADS: u8 = 4;
const BATCHES: u8 = 25;
const SHAPE: [usize; 2] = [8, 16];

const MODEL: &CStr = cr"
import torch

layer = torch.nn.Linear(16, 1, bias=False).requires_grad_(False)
layer.weight.fill_(0.5)

def predict(batch):
    global latest
    latest = batch
    return layer(batch)
";

/// Returns the last prediction.
fn serve(predict: &Py<PyAny>, pool: &Pool<f32>) -> PyResult<Option<TensorPtr>> {
    let mut last = None;
    for step in 0..BATCHES {
        // Only the call itself needs the GIL: filling, reading and dropping do not.
        let mut batch = pool.take_dirty()?;
        batch.fill(step.into());
        let batch = batch.into_tensor(&SHAPE)?;
        let scores: TensorPtr = Python::attach(|py| predict.call1(py, (batch,))?.extract(py))?;
        assert_eq!(scores.to_vec::<f32>()?, [f32::from(step) * 8.; 8]);
        last = Some(scores);
    }
    Ok(last)
}

fn with_python(py: Python<'_>, pool: &Pool<f32>) -> PyResult<Vec<TensorPtr>> {
    rtorchptr::python::init(py)?;
    py.run(MODEL, None, None)?;
    let predict = py.eval(c"predict", None, None)?.unbind();
    let kept = py.detach(|| {
        thread::scope(|scope| {
            let workers: Vec<_> =
                (0..THREADS).map(|_| scope.spawn(|| serve(&predict, pool))).collect();
            workers.into_iter().flat_map(|worker| worker.join().unwrap().transpose()).collect()
        })
    });
    rtorchptr::flush()?;
    let counters = rtorchptr::counters();
    assert_eq!(counters.owners_made - counters.owners_released, 1, "Python keeps the latest batch");
    kept
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = Pool::new(SHAPE.iter().product(), THREADS.into());
    // SAFETY: Python is started once, and no Python object outlives it. A `TensorPtr` may.
    let kept = unsafe {
        pyo3::with_embedded_python_interpreter(|py| {
            with_python(py, &pool).map_err(|error| error.to_string())
        })
    }?;
    assert_eq!(kept[0].to_vec::<f32>()?, [f32::from(BATCHES - 1) * 8.; 8]);
    println!("{} batches served; {} results outlive Python", THREADS * BATCHES, kept.len());
    Ok(())
}
