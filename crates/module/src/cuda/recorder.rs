//! Collects the GPU trace for `rtorchptr.cuda.Trace`, without the GIL.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use pyo3::prelude::*;
use rtorchptr::cuda::{self, Listener, TraceEvent};
use rtorchptr_types::unpoisoned;

type Row = (&'static str, u128, u32, Option<usize>, Option<usize>, Option<usize>);

/// Keeps the first `limit` events from its making until `stop`.
#[pyclass(module = "rtorchptr.cuda._native")]
pub(super) struct Recorder {
    listener: Option<Listener>,
    /// The lock is only to make this `Sync`.
    events: Mutex<mpsc::Receiver<TraceEvent>>,
    seen: Arc<AtomicUsize>,
}

#[pymethods]
impl Recorder {
    #[new]
    fn new(limit: usize) -> PyResult<Self> {
        let ((sender, events), seen) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        let count = seen.clone();
        let listener = cuda::trace(move |&event| {
            if count.fetch_add(1, Relaxed) < limit {
                sender.send(event).ok();
            }
        })?;
        Ok(Self { listener: Some(listener), events: Mutex::new(events), seen })
    }

    /// The number of events so far, kept or not.
    #[getter]
    fn seen(&self) -> usize {
        self.seen.load(Relaxed)
    }

    /// The events since the last call.
    fn take(&mut self) -> Vec<Row> {
        let row = |TraceEvent { kind, time, thread, event, stream, address, .. }| {
            (kind.name(), time.as_nanos(), thread, event, stream, address)
        };
        unpoisoned(self.events.get_mut()).try_iter().map(row).collect()
    }

    fn stop(&mut self) {
        self.listener = None;
    }
}
