//! The GIL, autograd's modes and deferred releases.

#![expect(unsafe_code)]

use std::any::Any;
use std::ffi::c_void;
use std::time::Duration;

use rtorchptr_types::abi::{Mode, Sink, mode};

use super::failure::{entries, too_new};
use super::values::pour;

entries! {
    fn attach(call: unsafe extern "C" fn(*mut c_void), context: *mut c_void) {
        rtorchptr::__private::attach_for_other(|| call(context))
    }

    fn enter_mode(which: u32) -> out: *mut Mode {
        let entered: Box<dyn Any> = match which {
            mode::NO_GRAD => Box::new(rtorchptr::no_grad()),
            mode::INFERENCE => Box::new(rtorchptr::inference_mode()),
            _ => return Err(too_new("mode")),
        };
        Ok(Box::into_raw(Box::new(entered)).cast())
    }

    fn flush(nanoseconds: u64) -> out: bool {
        rtorchptr::flush_timeout(Duration::from_nanos(nanoseconds))
    }
}

/// # Safety
/// The table's rules.
pub(super) unsafe extern "C" fn leave_mode(entered: *mut Mode) {
    // SAFETY: it came from `enter_mode`, on this thread.
    drop(unsafe { Box::from_raw(entered.cast::<Box<dyn Any>>()) });
}

/// # Safety
/// The table's rules.
pub(super) unsafe extern "C" fn counters(sink: Sink<u64>) {
    // SAFETY: the extension keeps its sink valid for the call.
    unsafe { pour(sink, &rtorchptr::counters().fields().map(|field| *field)) }
}

pub(super) extern "C" fn holds_gil() -> bool {
    rtorchptr::__private::holds_gil()
}
