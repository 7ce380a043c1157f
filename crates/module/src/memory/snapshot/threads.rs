//! What the threads may be in the middle of, while the walk has the GIL.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rustc_hash::FxHashSet;

/// `CO_GENERATOR`, `CO_COROUTINE` and `CO_ASYNC_GENERATOR`.
const RESUMABLE: u32 = 0x20 | 0x80 | 0x200;

pub(super) struct Threads {
    /// Whether any is in `backward()` or `grad()`.
    pub(super) is_any_in_backward: bool,
    /// The addresses of objects that another thread may be using, whatever their counts of references say.
    pub(super) in_use: FxHashSet<usize>,
}

impl Threads {
    /// `in_variables` has what other threads' variables had a moment ago. The walk counts a reference for
    /// each, which may have gone since, and from Python 3.14 on running code uses a variable without adding one.
    ///
    /// A variable that has been set since is a reference that the walk does not see, and so shows in the count.
    /// Only a generator's are seen, so those are read again here.
    pub(super) fn now(py: Python<'_>, in_variables: Vec<usize>) -> PyResult<Self> {
        let ours = py.import("_thread")?.call_method0("get_ident")?;
        let frames = py.import("sys")?.call_method0("_current_frames")?.cast_into::<PyDict>()?;
        let (mut is_any_in_backward, mut in_use) = (false, FxHashSet::from_iter(in_variables));
        for (thread, mut frame) in frames {
            let borrows = py.version_info() >= (3, 14) && thread.ne(&ours)?;
            while !frame.is_none() {
                let code = frame.getattr("f_code")?;
                is_any_in_backward |= code.getattr("co_name")?.eq("_engine_run_backward")?;
                if borrows && code.getattr("co_flags")?.extract::<u32>()? & RESUMABLE != 0 {
                    for value in frame.getattr("f_locals")?.call_method0("values")?.try_iter()? {
                        in_use.insert(value?.as_ptr().addr());
                    }
                }
                frame = frame.getattr("f_back")?;
            }
        }
        Ok(Self { is_any_in_backward, in_use })
    }
}
