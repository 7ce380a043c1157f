//! The warning that a write has copied a lot of read-only memory.
//!
//! The copy is made inside an operator, on any thread, perhaps under a lock of torch's that the holder
//! of the GIL is waiting for. So the warning never takes the GIL, and Python raises it afterwards.

#![expect(unsafe_code)]

use std::ffi::{CString, c_int, c_void};
use std::io::{self, Write};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use crate::ffi::cpython;
use crate::ffi::storage::warn_through_torch;
use crate::runtime::{shutdown, table};

const LARGE: usize = 64 << 20;

/// Warns if this is the first large copy in the process.
pub(super) fn warn_once(nbytes: usize) {
    if nbytes < LARGE || table::get().has_warned_of_large_copy.swap(true, Relaxed) {
        return;
    }
    let message = message(nbytes);
    if !warn_through_torch(&message) && !warn_on_main_thread(nbytes) {
        writeln!(io::stderr(), "{message}").ok();
    }
}

fn message(nbytes: usize) -> String {
    format!(
        "rtorchptr copied {} MiB of read-only memory, because torch asked to write to a tensor over \
         it. numpy(), data_ptr() and torch.save count as writes, and a write to any view copies the \
         whole storage. To avoid the copy, read with rtorchptr.to_numpy(t), clone() the part that you \
         need, or map the file copy-on-write (mmap.ACCESS_COPY, or mode \"c\" of numpy.memmap). This \
         is said only once.",
        nbytes >> 20
    )
}

/// For a copy outside any call from Python to torch, such as one for a guard.
fn warn_on_main_thread(nbytes: usize) -> bool {
    extern "C" fn pending(nbytes: *mut c_void) -> c_int {
        if let (Some(api), Ok(message)) = (cpython::running(), CString::new(message(nbytes.addr())))
        {
            // SAFETY: Python calls this with the GIL, and `Py_DecRef` takes null.
            unsafe {
                let warnings = (api.import)(c"warnings".as_ptr());
                let result =
                    (api.call_method)(warnings, c"warn".as_ptr(), c"s".as_ptr(), message.as_ptr());
                // As an exception it would come out of whatever unrelated line is running.
                if result.is_null() {
                    (api.write_unraisable)(ptr::null_mut());
                }
                (api.decref)(result);
                (api.decref)(warnings);
            }
        }
        0
    }
    let argument = ptr::without_provenance_mut(nbytes);
    let add =
        || cpython::running().is_some_and(|api| (api.add_pending_call)(pending, argument) == 0);
    shutdown::postpone(add) == Some(true)
}
