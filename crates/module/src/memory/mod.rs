//! `rtorchptr.memory._native`.

mod alarm;
mod frames;
mod lines;
mod offsets;
mod reading;
mod snapshot;
mod stacks;
mod termination;
mod track;
pub(crate) mod variables;

use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rtorchptr::Size;
use rtorchptr::memory::{self, Cache, Limit, Stats};

use crate::slot::Slot;

#[pyo3::pymodule(name = "_native", module = "rtorchptr.memory", submodule, gil_used = true)]
pub(super) mod native {
    #[pymodule_export]
    use super::{
        PyLimit, PyStats,
        alarm::{await_alarm, resume, wake},
        format_size, install,
        offsets::has_lines,
        parse_size, reset_peak, set_limit,
        snapshot::Heap,
        stats,
        termination::{delay_termination, is_terminating, terminate},
        track::{PyTracker, adopt, allocated_at, is_live, release, track_devices},
        trim, uninstall,
    };
}

/// Makes this torch's CPU allocator. Calling it again only changes the settings.
///
/// Up to `cache` bytes of freed memory are kept for reuse, by default a quarter of the machine's or
/// the cgroup's. They go back to the system when unused for `idle` seconds, by default 2.
#[pyfunction]
#[pyo3(signature = (*, cache=None, idle=None))]
fn install(cache: Option<Size>, idle: Option<f64>) -> PyResult<()> {
    let mut settings = Cache::default();
    settings.cap = cache.map_or(settings.cap, |size| size.0);
    match idle {
        Some(seconds) if seconds >= 0. => {
            settings.idle = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        }
        Some(bad) => {
            return Err(PyValueError::new_err(format!("idle must be 0 or more, not {bad}")));
        }
        None => {}
    }
    Ok(memory::install_with(settings)?)
}

/// Leaves new allocations to torch and empties the cache, once no limit or `track` is left.
///
/// Tensors made meanwhile stay valid.
#[pyfunction]
fn uninstall() {
    memory::uninstall();
}

/// Gives the cache back to the system, and returns how many bytes it held.
#[pyfunction]
fn trim(py: Python<'_>) -> usize {
    py.detach(memory::trim)
}

/// Makes `stats().peak_bytes` start again from what is live.
#[pyfunction]
fn reset_peak() {
    memory::reset_peak();
}

/// As `limit`, but lasting until the next call, which replaces both limits. `None` lifts one.
#[pyfunction]
#[pyo3(signature = (size=None, *, resident=None))]
fn set_limit(size: Option<Size>, resident: Option<Size>) -> PyResult<()> {
    Ok(memory::set_limit(size.map(|size| size.0), resident.map(|size| size.0))?)
}

/// Limits that hold until this is closed.
#[pyclass(name = "Limit", module = "rtorchptr.memory._native", frozen)]
struct PyLimit(Slot<[Option<Limit>; 2]>);

#[pymethods]
impl PyLimit {
    #[new]
    fn new(live: Option<usize>, resident: Option<usize>) -> PyResult<Self> {
        let resident = resident.map(memory::limit_resident).transpose()?;
        Ok(Self(Slot::new([live.map(memory::limit).transpose()?, resident])))
    }

    fn close(&self) {
        self.0.close();
    }
}

/// The number of bytes in a size. A unit with an `i` is a power of 1024, and others of 1000.
///
/// >>> rp.memory.parse_size("1.5 GB"), rp.memory.parse_size("2kib")
/// (1500000000, 2048)
#[pyfunction]
#[pyo3(signature = (size, /))]
fn parse_size(size: Size) -> usize {
    size.0
}

/// A size as people read it.
///
/// >>> rp.memory.format_size(3 << 29)
/// '1.5 GiB'
#[pyfunction]
#[pyo3(signature = (size, /))]
fn format_size(size: Size) -> String {
    size.to_string()
}

/// What `stats` returns.
#[pyclass(name = "Stats", module = "rtorchptr.memory", frozen, eq)]
#[derive(PartialEq)]
struct PyStats(Stats);

macro_rules! stats_methods {
    ($($field:ident: $type:ty,)*) => {
        #[pymethods]
        impl PyStats {
            $(
                #[getter]
                fn $field(&self) -> $type {
                    self.0.$field
                }
            )*

            fn __repr__(&self) -> String {
                self.0.to_string()
            }
        }
    };
}

stats_methods! {
    installed: bool,
    live_bytes: usize,
    live_count: usize,
    peak_bytes: usize,
    cached_bytes: usize,
    foreign_bytes: usize,
    foreign_count: usize,
    pending_releases: usize,
    copied_bytes: usize,
    resident_bytes: usize,
    total_bytes: usize,
    available_bytes: usize,
    limit_bytes: Option<usize>,
    resident_limit_bytes: Option<usize>,
}

/// The figures of this moment, over this package and every extension built on the crate.
#[pyfunction]
fn stats() -> PyResult<PyStats> {
    Ok(PyStats(memory::stats()?))
}
