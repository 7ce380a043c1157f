//! What the threads may be in the middle of, while the walk has the GIL.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use rustc_hash::FxHashSet;

/// `CO_GENERATOR`, `CO_COROUTINE` and `CO_ASYNC_GENERATOR`.
const RESUMABLE: u32 = 0x20 | 0x80 | 0x200;
/// The functions that set or delete an attribute.
const SETTERS: [&str; 6] =
    ["setattr", "delattr", "__setattr__", "__delattr__", "__set__", "__delete__"];

pub(super) struct Threads {
    /// Whether any is in `backward()` or `grad()`.
    pub(super) is_any_in_backward: bool,
    /// The addresses of objects of which another thread may be setting an attribute, whatever their counts of references say.
    pub(super) being_set: FxHashSet<usize>,
}

impl Threads {
    /// `in_variables` has what other threads' variables had a moment ago. The walk counts a reference for
    /// each, which may have gone since, and from Python 3.14 on running code uses a variable without adding one.
    ///
    /// A variable that has been set since is a reference that the walk does not see, and so shows in the count.
    /// Only a generator's are seen, so those are read again here.
    pub(super) fn now(py: Python<'_>, mut in_variables: Vec<usize>) -> PyResult<Self> {
        let ours = py.import("_thread")?.call_method0("get_ident")?;
        let opmap = py.import("opcode")?.getattr("opmap")?;
        let opcode = |name| opmap.get_item(name)?.extract::<u8>();
        let stores = [opcode("STORE_ATTR")?, opcode("DELETE_ATTR")?];
        let frames = py.import("sys")?.call_method0("_current_frames")?.cast_into::<PyDict>()?;
        let (mut is_any_in_backward, mut being_set) = (false, FxHashSet::default());
        for (thread, mut frame) in frames {
            while !frame.is_none() {
                let code = frame.getattr("f_code")?;
                is_any_in_backward |= code.getattr("co_name")?.eq("_engine_run_backward")?;
                if thread.ne(&ours)? && may_be_setting(&frame, &code, stores)? {
                    being_set.extend(in_variables.drain(..));
                    let is_resumable = code.getattr("co_flags")?.extract::<u32>()? & RESUMABLE != 0;
                    if is_resumable && py.version_info() >= (3, 14) {
                        for it in frame.getattr("f_locals")?.call_method0("values")?.try_iter()? {
                            being_set.insert(it?.as_ptr().addr());
                        }
                    }
                }
                frame = frame.getattr("f_back")?;
            }
        }
        Ok(Self { is_any_in_backward, being_set })
    }
}

/// Whether the frame is at one of the instructions in `stores`. What it is calling cannot be seen, so it is
/// enough that its code names one of the [`SETTERS`], or has the string to give them.
fn may_be_setting(
    frame: &Bound<'_, PyAny>,
    code: &Bound<'_, PyAny>,
    stores: [u8; 2],
) -> PyResult<bool> {
    if code.getattr("co_consts")?.contains("grad")? {
        return Ok(true);
    }
    let names = code.getattr("co_names")?;
    for setter in SETTERS {
        if names.contains(setter)? {
            return Ok(true);
        }
    }
    let instructions = code.getattr("co_code")?.cast_into::<PyBytes>()?;
    // It is -1 before the first.
    let offset = frame.getattr("f_lasti")?.extract::<isize>()?.cast_unsigned();
    Ok(instructions.as_bytes().get(offset).is_some_and(|it| stores.contains(it)))
}
