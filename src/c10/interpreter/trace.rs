//! Telling Python's GPU trace of an event. No GPU is touched, and the handles are only numbers.

#![expect(unsafe_code)]

use super::entry::enter;
use crate::ffi::{cpython, interpreter as ffi};
use crate::{Device, Error, Result};

fn trace(event: u8, device: Device, handles: &[usize]) -> Result<()> {
    let module = match device.to_string().split(':').next() {
        Some("cuda") => c"torch.cuda._gpu_trace",
        Some("xpu") => c"torch.xpu._gpu_trace",
        _ => {
            return Err(Error::Invalid(format!(
                "only cuda and xpu have a GPU trace, not {device}"
            )));
        }
    };
    let handle = |index: usize| handles.get(index).copied().unwrap_or(0);
    enter(|| {
        let api = cpython::running().ok_or(Error::NoInterpreter)?;
        // SAFETY: `enter` provides what these need. The table expects the module to be imported.
        unsafe {
            let imported = (api.import)(module.as_ptr());
            if imported.is_null() {
                return Err(Error::Unsupported(format!("this torch has no {module:?}")));
            }
            (api.decref)(imported);
            Ok(ffi::interpreter_trace(event, device, handle(0), handle(1))?)
        }
    })
}

macro_rules! events {
    ($($event:literal $name:ident($($handle:ident),*) $what:literal;)*) => {$(
        #[doc = concat!("Calls the trace's callbacks for ", $what, ". torch logs their exceptions.")]
        ///
        /// # Errors
        /// Unless `device` is of a kind that has a trace.
        pub fn $name(device: Device $(, $handle: usize)*) -> Result<()> {
            trace($event, device, &[$($handle),*])
        }
    )*};
}

events! {
    0 trace_gpu_event_creation(event) "a new event";
    1 trace_gpu_event_deletion(event) "an event that was deleted";
    2 trace_gpu_event_record(event, stream) "an event recorded on a stream";
    3 trace_gpu_event_wait(event, stream) "a stream that waits for an event";
    4 trace_gpu_event_synchronization(event) "the host waiting for an event";
    5 trace_gpu_memory_allocation(address) "an allocation";
    6 trace_gpu_memory_deallocation(address) "memory that was freed";
    7 trace_gpu_stream_creation(stream) "a new stream";
    8 trace_gpu_stream_synchronization(stream) "the host waiting for a stream";
    9 trace_gpu_device_synchronization() "the host waiting for the device";
}
