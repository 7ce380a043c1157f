//! The tracker behind `track`.

#![expect(unsafe_code)]

use std::ffi::CString;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::{PyRuntimeError, PyRuntimeWarning};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use rtorchptr::__private::{
    External, Locate, Origin, Place, Scope, external_added, external_removed, track_with,
};
use rtorchptr::StoragePtr;
use rtorchptr::memory::{Allocation, Line, LineTotal, Report, Tracker};
use rtorchptr_types::unpoisoned;

use super::alarm::ring;
use super::offsets::Offsets;
use super::stacks::{Stacks, Tables};
use crate::release::flush;
use crate::slot::Slot;

/// A place's file is the kind of its memory, and its line is the number of a stack or of a frame.
struct Locator {
    stacks: Arc<Mutex<Stacks>>,
    /// The heap asks each recording in turn, so the others take the answer of the first.
    is_first: bool,
}

impl Locate for Locator {
    fn locate(&mut self) -> Place<'_> {
        let mut stacks = unpoisoned(self.stacks.lock());
        // SAFETY: we are inside the allocator, and `atexit` waits for that to stop every tracker.
        let number = if self.is_first { unsafe { stacks.walk() } } else { stacks.last_line() };
        Place::new("allocated", number)
    }
}

/// They end in this order, so that each is asked only while the one by stack is.
struct Recordings {
    allocations_by_line: Tracker,
    external_by_line: Tracker,
    all_by_stack: Tracker,
}

impl Recordings {
    fn start(stacks: &Arc<Mutex<Stacks>>) -> PyResult<Self> {
        let start = |is_first, has_allocations, has_external| {
            let locator = Locator { stacks: stacks.clone(), is_first };
            track_with(locator, Scope { has_allocations, has_external })
        };
        Ok(Self {
            all_by_stack: start(true, true, true)?,
            external_by_line: start(false, false, true)?,
            allocations_by_line: start(false, true, false)?,
        })
    }

    fn reports(&self) -> [Report; 3] {
        [&self.allocations_by_line, &self.external_by_line, &self.all_by_stack].map(Tracker::report)
    }
}

enum State {
    New,
    Running(Recordings),
    Ended(Box<[Report; 3]>),
}

/// A kind, a number, and a size.
type Entry<T> = (&'static str, u32, usize, T);
type Totals = Vec<Entry<usize>>;
/// The live blocks, the peak, its totals and the timeline.
type Reading = (Vec<Entry<PyAllocation>>, usize, Totals, Vec<(f64, usize, Totals)>);

fn reading(report: Report) -> Reading {
    fn entry<T>(line: Option<&Line>, nbytes: usize, rest: T) -> Entry<T> {
        let is_it = |kind: &&str| line.is_some_and(|line| *line.file == **kind);
        let kind = ["wrapped", "shared", "mapped"].into_iter().find(is_it).unwrap_or("allocated");
        (kind, line.map_or(0, |line| line.number), nbytes, rest)
    }
    let totals = |all: &[LineTotal]| {
        all.iter().map(|it| entry(it.line.as_ref(), it.nbytes, it.count)).collect()
    };
    let live =
        report.live.iter().map(|it| entry(it.line.as_ref(), it.nbytes, PyAllocation(it.clone())));
    let timeline =
        report.timeline.iter().map(|it| (it.time.as_secs_f64(), it.nbytes, totals(&it.largest)));
    (live.collect(), report.peak_bytes, totals(&report.peak), timeline.collect())
}

/// Records memory inside a `with` block. Both ends of that are native, so no interrupt can come
/// between them and leave it running.
#[pyclass(name = "Tracker", module = "rtorchptr.memory._native", frozen, weakref)]
pub(super) struct PyTracker {
    state: Slot<State>,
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
    #[new]
    fn new(
        py: Python<'_>,
        ranks: Vec<(Bound<'_, PyString>, u8)>,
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
            stacks: Arc::new(Mutex::new(stacks)),
            reporter,
            patches: Slot::new(patches),
            _module_call: call.unbind(),
        })
    }

    fn __enter__(this: &Bound<'_, Self>) -> PyResult<Py<PyAny>> {
        let Self { state, stacks, reporter, .. } = this.get();
        let report = rtorchptr::__private::park_if_ended(|| reporter.call1(this.py(), (this,)))?;
        state.with(|state| match state {
            State::New => Recordings::start(stacks).map(|new| *state = State::Running(new)),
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
            if let State::Running(recordings) = state {
                *state = State::Ended(Box::new(recordings.reports()));
            }
        });
        self.patches.close();
    }

    #[getter]
    fn is_running(&self) -> PyResult<bool> {
        self.state.with(|state| matches!(state, State::Running(_)))
    }

    /// Allocations by line, other memory by line, both by stack, and what those numbers stand for.
    fn read(&self) -> PyResult<([Reading; 3], Tables)> {
        let reports = self.state.with(|state| match state {
            State::New => Default::default(),
            State::Running(recordings) => recordings.reports(),
            State::Ended(reports) => (**reports).clone(),
        })?;
        Ok((reports.map(reading), unpoisoned(self.stacks.lock()).tables()))
    }

    /// The memory of every kind that is alive.
    #[getter]
    fn total(&self) -> PyResult<usize> {
        Ok(self.while_running(Tracker::total)?.unwrap_or(0))
    }

    /// Has the alarm ring once that passes `level`.
    fn set_alarm(&self, level: usize) -> PyResult<()> {
        self.while_running(|tracker| tracker.set_alarm(level, ring)).map(drop)
    }
}

impl PyTracker {
    fn while_running<R>(&self, ask: impl FnOnce(&Tracker) -> R) -> PyResult<Option<R>> {
        self.state.with(|state| match state {
            State::Running(recordings) => Some(ask(&recordings.all_by_stack)),
            _ => None,
        })
    }
}

/// Tells trackers of a storage that torch has shared or mapped, until `release` is given the result.
#[pyfunction]
pub(super) fn adopt(storage: StoragePtr, is_shared: bool) -> PyResult<usize> {
    let (key, bytes) = (storage.address(), storage.data_ptr()?);
    let origin = if is_shared { Origin::Shared } else { Origin::Mapped };
    external_added(External { key, origin, address: bytes.address, nbytes: bytes.nbytes });
    Ok(key)
}

/// Ends what `adopt` began.
#[pyfunction]
pub(super) fn release(key: usize) {
    external_removed(key);
}

/// The identity of an allocation.
#[pyclass(name = "Block", module = "rtorchptr.memory._native", frozen)]
pub(super) struct PyAllocation(Allocation);

#[pymethods]
impl PyAllocation {
    #[getter]
    fn address(&self) -> usize {
        self.0.address
    }

    #[getter]
    fn alive(&self) -> bool {
        self.0.is_alive()
    }
}
