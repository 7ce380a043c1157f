//! The tracker behind `track`.

#![expect(unsafe_code)]

use std::ffi::CString;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::exceptions::{PyRuntimeError, PyRuntimeWarning};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use rtorchptr::__private::{
    self as engine, External, Locate, MemoryKind, Origin, Place, Scope, external_added,
    external_removed, track_with,
};
use rtorchptr::StoragePtr;
use rtorchptr::memory::Tracker;
use rtorchptr_types::unpoisoned;

use super::alarm::ring;
use super::offsets::Offsets;
use super::reading::Reading;
use super::stacks::{Stacks, Tables};
use crate::release::flush;
use crate::slot::Slot;

/// A place has no file. Its line is the number of a frame, and its stack that of a stack.
struct Locator(Arc<Mutex<Stacks>>);

impl Locate for Locator {
    fn locate(&mut self) -> Place<'_> {
        // SAFETY: we are inside an allocator, and `atexit` waits for that to stop every tracker.
        let (stack, line) = unsafe { unpoisoned(self.0.lock()).walk() };
        Place::new("", line).in_stack(stack)
    }
}

enum State {
    New,
    Running(Tracker),
    Ended(Box<Reading>),
}

/// Records memory inside a `with` block. Both ends of that are native, so no interrupt can come
/// between them and leave it running.
#[pyclass(name = "Tracker", module = "rtorchptr.memory._native", frozen, weakref)]
pub(super) struct PyTracker {
    state: Slot<State>,
    scope: Scope,
    stacks: Arc<Mutex<Stacks>>,
    /// Given this, it makes what the block gets.
    reporter: Py<PyAny>,
    /// The patches of torch that it needs, which it lets go of when it stops.
    patches: Slot<Py<PyAny>>,
    /// Kept so that its address stays its own.
    _module_call: Py<PyAny>,
}

#[pymethods]
impl PyTracker {
    /// `origins` has a bit for each kind of memory that is wanted.
    #[new]
    fn new(
        py: Python<'_>,
        ranks: Vec<(Bound<'_, PyString>, u8)>,
        origins: u8,
        reporter: Py<PyAny>,
        patches: Py<PyAny>,
    ) -> PyResult<Self> {
        let offsets = Offsets::of(py);
        if offsets.is_none() {
            let (major, minor) = (py.version_info().major, py.version_info().minor);
            let message = format!(
                "source lines are unavailable on Python {major}.{minor}, \
                 whose frames this rtorchptr cannot read. Sizes and holders are still tracked"
            );
            PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &CString::new(message)?, 1)?;
        }
        let call = py
            .import("torch.nn")?
            .getattr("Module")?
            .getattr("_wrapped_call_impl")?
            .getattr("__code__")?;
        let has_receiver = call.getattr("co_argcount")?.is_truthy()?
            && !call.getattr("co_cellvars")?.is_truthy()?;
        let ranks = ranks.iter().map(|(prefix, rank)| (prefix.to_string_lossy().into(), *rank));
        let stacks = Stacks::new(
            offsets,
            ranks.collect(),
            if has_receiver { call.as_ptr().addr() } else { 0 },
        );
        Ok(Self {
            state: Slot::new(State::New),
            scope: Scope { origins, has_devices: true },
            stacks: Arc::new(Mutex::new(stacks)),
            reporter,
            patches: Slot::new(patches),
            _module_call: call.unbind(),
        })
    }

    fn __enter__(this: &Bound<'_, Self>) -> PyResult<Py<PyAny>> {
        let Self { state, scope, stacks, reporter, .. } = this.get();
        let report = rtorchptr::__private::park_if_ended(|| reporter.call1(this.py(), (this,)))?;
        state.with(|state| match state {
            State::New => {
                *state = State::Running(track_with(Locator(stacks.clone()), *scope)?);
                Ok(())
            }
            _ => Err(PyRuntimeError::new_err("this tracker has been used. Call track() again")),
        })??;
        Ok(report)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        // What a Rust thread has dropped is not alive, though its release may still be queued.
        let flushed = flush(py, Some(1.));
        self.close();
        flushed.or_else(|it| {
            if it.is_instance_of::<pyo3::exceptions::PyException>(py) { Ok(()) } else { Err(it) }
        })
    }

    /// Stops it. What it has found can still be read.
    fn close(&self) {
        self.state.if_open(|state| {
            if let State::Running(tracker) = state {
                *state = State::Ended(Box::new(Reading::of(tracker)));
            }
        });
        self.patches.close();
    }

    #[getter]
    fn is_running(&self) -> PyResult<bool> {
        self.state.with(|state| matches!(state, State::Running(_)))
    }

    /// What it has found, and the frames and the stacks that the numbers there stand for.
    fn read(&self) -> PyResult<(Reading, Tables)> {
        let reading = self.state.with(|state| match state {
            State::New => Reading::default(),
            State::Running(tracker) => Reading::of(tracker),
            State::Ended(reading) => (**reading).clone(),
        })?;
        Ok((reading, unpoisoned(self.stacks.lock()).tables()))
    }

    /// The bytes that are alive, on the host alone or else everywhere.
    #[pyo3(signature = (*, on_host = false))]
    fn total(&self, on_host: bool) -> PyResult<usize> {
        Ok(self.while_running(|tracker| tracker.total(on_host))?.unwrap_or(0))
    }

    /// Leaves so many recent seconds out of the timeline.
    fn skip(&self, seconds: f64) -> PyResult<()> {
        let pause = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        self.while_running(|tracker| tracker.skip(pause)).map(drop)
    }

    /// Has the alarm ring once the total passes `level`.
    fn set_alarm(&self, level: usize) -> PyResult<()> {
        self.while_running(|tracker| tracker.set_alarm(level, ring)).map(drop)
    }
}

impl PyTracker {
    fn while_running<R>(&self, ask: impl FnOnce(&Tracker) -> R) -> PyResult<Option<R>> {
        self.state.with(|state| match state {
            State::Running(tracker) => Some(ask(tracker)),
            _ => None,
        })
    }
}

/// Tells trackers of a storage that torch has shared or mapped, until `release` is given the result.
#[pyfunction]
pub(super) fn adopt(storage: StoragePtr, is_shared: bool) -> PyResult<usize> {
    let (key, bytes) = (storage.address(), storage.data_ptr()?);
    let memory = MemoryKind::host(if is_shared { Origin::Shared } else { Origin::Mapped });
    external_added(External { key, memory, address: bytes.address, nbytes: bytes.nbytes });
    Ok(key)
}

/// Ends what `adopt` began.
#[pyfunction]
pub(super) fn release(key: usize) {
    external_removed(key);
}

/// Has trackers hear of torch's CUDA allocator from now on. Call it once, after CUDA has started.
#[pyfunction]
pub(super) fn track_devices() -> PyResult<()> {
    Ok(engine::track_devices()?)
}

/// Whether a block that a tracker has recorded is still there.
#[pyfunction]
pub(super) fn is_live(address: usize, serial: u64) -> bool {
    engine::is_live(address, serial)
}

/// How many bytes and blocks our allocator has handed out at these addresses.
#[pyfunction]
pub(super) fn allocated_at(addresses: Vec<usize>) -> (usize, usize) {
    let sizes = Vec::from_iter(addresses.into_iter().map(engine::block_size).filter(|&it| it > 0));
    (sizes.iter().sum(), sizes.len())
}
