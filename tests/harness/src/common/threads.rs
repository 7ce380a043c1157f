//! Handles on threads that Python knows nothing of.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use pyo3::prelude::*;
use rtorchptr::TensorPtr;

/// Takes every tensor out of `tensors`, so that Rust has the last references. Then clones and drops
/// them, their storages and weak pointers on a thread, and waits for that with the GIL held.
/// Returns the number of releases that were left pending.
#[pyfunction]
pub fn drop_while_holding_the_gil(tensors: Bound<'_, PyAny>) -> PyResult<u64> {
    let handles: Vec<TensorPtr> = tensors.extract()?;
    tensors.call_method0("clear")?;
    let work = move || {
        for tensor in handles {
            let storage = crate::storage_of(&tensor);
            drop((tensor.clone(), tensor.downgrade(), storage.clone(), tensor, storage));
        }
    };
    thread::spawn(work).join().expect("dropping does not panic");
    Ok(rtorchptr::counters().pending_releases)
}

/// Upgrades, on a thread, a weak pointer to a tensor that only its Python object holds.
#[pyfunction]
pub fn upgrade_on_thread(py: Python<'_>, tensor: TensorPtr) -> Option<TensorPtr> {
    let weak = tensor.downgrade();
    drop(tensor);
    py.detach(|| thread::spawn(move || weak.upgrade()).join().expect("upgrading does not panic"))
}

/// A thread that drops whatever it is sent.
#[pyclass(frozen)]
#[derive(Debug)]
pub struct Sink(Sender<TensorPtr>);

#[pymethods]
impl Sink {
    #[new]
    fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || receiver.into_iter().for_each(drop));
        Self(sender)
    }

    fn send(&self, tensor: TensorPtr) {
        self.0.send(tensor).expect("the thread runs until the sender is dropped");
    }
}

/// Copies `tensor` on a thread, or reads it through guards, for as long as `meanwhile` runs. Gives
/// how many times its floats were all alike, and how many times not.
#[pyfunction]
pub fn read_during(
    tensor: TensorPtr,
    guarded: bool,
    meanwhile: Bound<'_, PyAny>,
) -> PyResult<[u64; 2]> {
    let stop = Arc::new(AtomicBool::new(false));
    let stopped = stop.clone();
    let thread = thread::spawn(move || {
        let mut counts = [0, 0];
        while !stopped.load(Relaxed) {
            let values: Vec<f32> =
                if guarded { tensor.read()?.to_vec()? } else { tensor.to_vec()? };
            counts[usize::from(values.windows(2).any(|pair| pair[0] != pair[1]))] += 1;
        }
        Ok(counts)
    });
    let result = meanwhile.call0();
    stop.store(true, Relaxed);
    let counts = meanwhile.py().detach(|| thread.join().expect("the thread does not panic"));
    result.and(counts)
}

/// A thread that keeps upgrading, copying and dropping a tensor of floats, and making others.
#[pyclass(frozen)]
#[derive(Debug)]
pub struct Churn {
    stop: Arc<AtomicBool>,
    thread: Mutex<Option<JoinHandle<u64>>>,
}

#[pymethods]
impl Churn {
    /// Returns once the thread has done one round.
    #[new]
    fn new(py: Python<'_>, tensor: TensorPtr) -> Self {
        let (weak, stop) = (tensor.downgrade(), Arc::new(AtomicBool::new(false)));
        drop(tensor);
        let (stopped, (started, wait)) = (stop.clone(), mpsc::sync_channel(1));
        let thread = thread::spawn(move || {
            let mut copies = 0;
            while !stopped.load(Relaxed) {
                if let Some(tensor) = weak.upgrade() {
                    let values = tensor.to_vec::<f32>().expect("it is a tensor of floats");
                    tensor.copy_from(&values).expect("it does not overlap");
                    copies += 1;
                }
                drop(TensorPtr::from_owner(vec![0u8; 8], &[8]));
                started.try_send(()).ok();
            }
            copies
        });
        py.detach(move || wait.recv().ok());
        Self { stop, thread: Mutex::new(Some(thread)) }
    }

    /// Returns how many times the tensor was copied.
    fn stop(&self, py: Python<'_>) -> u64 {
        self.stop.store(true, Relaxed);
        let thread = self.thread.lock().unwrap().take().expect("it is stopped once");
        py.detach(|| thread.join().expect("the thread does not panic"))
    }
}
