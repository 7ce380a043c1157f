//! The calls of CUDA's driver that c10 lacks, looked up at run time. Signatures are from `cuda.h`.

use std::ffi::{c_char, c_int, c_uint, c_void};

pub(crate) type Handle = *mut c_void;
/// `CUresult`, which is 0 for success.
pub(crate) type Status = c_int;

pub(crate) const ERROR_STREAM_CAPTURE_IMPLICIT: Status = 906;
pub(crate) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(crate) const MEMHOSTREGISTER_PORTABLE: c_uint = 1;
pub(crate) const POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
pub(crate) const STREAM_CAPTURE_MODE_RELAXED: c_int = 2;

macro_rules! api {
    ($($field:ident = $symbol:literal($($parameter:ty),*),)*) => {
        pub(crate) struct Api {
            $(pub(crate) $field: unsafe extern "C" fn($($parameter),*) -> Status,)*
        }

        impl Api {
            pub(crate) fn find() -> Option<Self> {
                // SAFETY: this is NVIDIA's library, and loading it starts nothing.
                let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY) };
                (!library.is_null()).then_some(())?;
                Some(Self {$(
                    // SAFETY: it gives that name that signature.
                    $field: unsafe {
                        std::mem::transmute::<Handle, Option<unsafe extern "C" fn($($parameter),*) -> Status>>(
                            libc::dlsym(library, $symbol.as_ptr()),
                        )?
                    },
                )*})
            }
        }
    };
}

api! {
    error_string = c"cuGetErrorString"(Status, &mut *const c_char),
    device = c"cuDeviceGet"(&mut c_int, c_int),
    retain_context = c"cuDevicePrimaryCtxRetain"(&mut Handle, c_int),
    current_context = c"cuCtxGetCurrent"(&mut Handle),
    set_context = c"cuCtxSetCurrent"(Handle),
    push_context = c"cuCtxPushCurrent_v2"(Handle),
    pop_context = c"cuCtxPopCurrent_v2"(&mut Handle),
    exchange_capture_mode = c"cuThreadExchangeStreamCaptureMode"(&mut c_int),
    is_capturing = c"cuStreamIsCapturing"(Handle, &mut c_int),
    register = c"cuMemHostRegister_v2"(*mut u8, usize, c_uint),
    unregister = c"cuMemHostUnregister"(*mut u8),
    pointer_attribute = c"cuPointerGetAttribute"(&mut c_int, c_int, u64),
    create_event = c"cuEventCreate"(&mut Handle, c_uint),
    record_event = c"cuEventRecord"(Handle, Handle),
    wait_for_event = c"cuStreamWaitEvent"(Handle, Handle, c_uint),
    destroy_event = c"cuEventDestroy_v2"(Handle),
}
