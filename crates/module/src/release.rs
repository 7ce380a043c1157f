//! `flush` and `counters`.

use std::time::{Duration, Instant};

use pyo3::exceptions::{PyTimeoutError, PyValueError};
use pyo3::prelude::*;
use rtorchptr::__private::Flush;
use rtorchptr::Counters;

/// How long Ctrl-C may go unanswered.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Waits, without the GIL, for the releases that Rust threads have deferred so far.
///
/// Raises `TimeoutError` after `timeout` seconds, and `RuntimeError` inside a deleter.
#[pyfunction]
#[pyo3(signature = (timeout=None))]
pub(super) fn flush(py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
    let seconds = timeout.unwrap_or(f64::INFINITY);
    if seconds.is_nan() || seconds < 0. {
        return Err(PyValueError::new_err(format!("timeout must be 0 or more, not {seconds}")));
    }
    let timeout = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    let (start, mut flush) = (Instant::now(), Flush::start()?);
    while !flush.wait(timeout.saturating_sub(start.elapsed()).min(SIGNAL_INTERVAL))? {
        py.check_signals()?;
        if start.elapsed() >= timeout {
            let pending = rtorchptr::counters().pending_releases;
            return Err(PyTimeoutError::new_err(format!(
                "after {seconds} s, releases pending: {pending}"
            )));
        }
    }
    Ok(())
}

/// What `counters` returns.
#[pyclass(name = "Counters", module = "rtorchptr", frozen, eq, get_all)]
#[derive(PartialEq)]
pub(super) struct PyCounters {
    /// Objects whose memory was wrapped, from Python or from Rust.
    owners_made: u64,
    /// Those of them that have been let go.
    owners_released: u64,
    /// The size of all that memory.
    bytes_shared: u64,
    /// Read-only memory that was copied because something wrote to it, or asked to.
    bytes_copied: u64,
    /// Deferred releases that have not finished yet.
    pending_releases: u64,
}

#[pymethods]
impl PyCounters {
    fn __repr__(&self) -> String {
        let Self { owners_made, owners_released, bytes_shared, bytes_copied, pending_releases } =
            self;
        format!(
            "Counters(owners_made={owners_made}, owners_released={owners_released}, \
             bytes_shared={bytes_shared}, bytes_copied={bytes_copied}, \
             pending_releases={pending_releases})"
        )
    }
}

/// Totals since the process started, over this package and every extension built on the crate.
#[pyfunction]
pub(super) fn counters() -> PyCounters {
    let Counters {
        owners_made, owners_released, bytes_shared, bytes_copied, pending_releases, ..
    } = rtorchptr::counters();
    PyCounters { owners_made, owners_released, bytes_shared, bytes_copied, pending_releases }
}
