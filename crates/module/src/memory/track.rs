//! The tracker behind `track`, which finds the user's line on Python's stack.

use std::collections::HashMap;
use std::ffi::CString;

use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;
use pyo3::types::PyString;
use rtorchptr::__private::{Locate, Place, is_shutting_down, track_with};
use rtorchptr::memory::{Allocation, Line, Share, Tracker};
use rtorchptr_types::python::expected;

use super::frames::{Frame, Lines, Offsets, find};
use crate::slot::Slot;

/// Chooses the innermost frame of the lowest rank.
struct UsersLine {
    offsets: Option<Offsets>,
    /// The first prefix that a file's name has gives its rank. With none it is the user's, 0.
    ranks: Vec<(String, u8)>,
    buffer: String,
    lines: Lines,
}

impl Locate for UsersLine {
    fn locate(&mut self) -> Place<'_> {
        let Some(offsets) = self.offsets.as_ref().filter(|_| !is_shutting_down()) else {
            return Place::UNKNOWN;
        };
        let mut best: Option<(u8, Frame<'_>)> = None;
        // SAFETY: we are inside the allocator, and `atexit` waits for that to stop every tracker.
        for frame in unsafe { offsets.frames() } {
            let file = frame.file(&mut self.buffer);
            let rule = self.ranks.iter().find(|rule| file.starts_with(&rule.0));
            let rank = rule.map_or(0, |rule| rule.1);
            if best.is_none_or(|best| rank < best.0) && !frame.is_hidden() {
                best = Some((rank, frame));
                if rank == 0 {
                    break;
                }
            }
        }
        let Some((_, frame)) = best else { return Place::UNKNOWN };
        Place::new(frame.file(&mut self.buffer), self.lines.of(frame))
    }
}

/// A file and a line, or two `None`s.
type Where<'py> = (Option<Bound<'py, PyString>>, Option<u32>);
type Shares<'py> = Vec<(Where<'py>, usize, usize)>;
type Reading<'py> =
    (Vec<(Where<'py>, usize, PyAllocation)>, usize, Shares<'py>, Vec<(f64, usize, Shares<'py>)>);

/// Records allocations until it is closed.
#[pyclass(name = "Tracker", module = "rtorchptr.memory._native", frozen)]
pub(super) struct PyTracker(Slot<Tracker>);

#[pymethods]
impl PyTracker {
    #[new]
    fn new(py: Python<'_>, ranks: Vec<(Bound<'_, PyString>, u8)>) -> PyResult<Self> {
        let offsets = Offsets::of(py);
        if offsets.is_none() {
            let message =
                format!("tracking finds no source lines on Python {}", Python::version_str());
            PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &CString::new(message)?, 1)?;
        }
        let ranks = ranks.iter().map(|(prefix, rank)| (prefix.to_string_lossy().into(), *rank));
        let locator = UsersLine {
            offsets,
            ranks: ranks.collect(),
            buffer: String::new(),
            lines: Lines::new(),
        };
        Ok(Self(Slot::new(track_with(locator)?)))
    }

    /// The live blocks, the peak, its shares and the timeline.
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Reading<'py>> {
        let report = self.0.with(|tracker| tracker.report())?;
        let mut files = HashMap::new();
        let mut place = |line: &Option<Line>| {
            let found = line.as_ref().map(|Line { file, number, .. }| {
                let name = files.entry(file.clone()).or_insert_with(|| PyString::new(py, file));
                (name.clone(), *number)
            });
            found.unzip()
        };
        let live = report.live.into_iter().map(|it| (place(&it.line), it.nbytes, PyAllocation(it)));
        let live = live.collect();
        let mut shares = |shares: &[Share]| -> Shares<'py> {
            shares.iter().map(|share| (place(&share.line), share.nbytes, share.count)).collect()
        };
        let samples = report.timeline.iter();
        let timeline = samples.map(|it| (it.time.as_secs_f64(), it.nbytes, shares(&it.largest)));
        let timeline = timeline.collect();
        Ok((live, report.peak_bytes, shares(&report.peak), timeline))
    }

    fn close(&self) {
        self.0.close();
    }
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

type Variable<'py> = (String, Bound<'py, PyAny>);

/// The variables of a function's frame, or `None` if `f_locals` is the way to them.
///
/// Before Python 3.13 that leaves a copy in the frame, which would keep a deleted tensor alive.
#[pyfunction]
pub(super) fn variables<'py>(frame: &Bound<'py, PyAny>) -> PyResult<Option<Vec<Variable<'py>>>> {
    let py = frame.py();
    if Some(frame.get_type_ptr().cast()) != find(c"PyFrame_Type") {
        return Err(expected("a frame", frame.as_borrowed()));
    }
    let Some(offsets) = Offsets::of(py).filter(|_| py.version_info() < (3, 13)) else {
        return Ok(None);
    };
    let code = frame.getattr("f_code")?;
    let name = |slot: usize| code.call_method1("_varname_from_oparg", (slot,))?.extract::<String>();
    let names: Vec<_> = (0..).map_while(|slot| name(slot).ok()).collect();
    // SAFETY: the code has a variable for each of those names.
    let values = unsafe { offsets.locals(frame, names.len()) };
    Ok(Some(
        names.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?))).collect(),
    ))
}
