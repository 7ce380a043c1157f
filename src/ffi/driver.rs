//! The calls of CUDA's driver that c10 lacks, looked up at run time. Signatures are from `cuda.h`.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};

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
            /// # Safety
            /// `library` is a handle for `dlsym`, where these names, after `prefix`, have CUDA's
            /// signatures and meanings.
            pub(crate) unsafe fn find(library: Handle, prefix: &str) -> Option<Self> {
                Some(Self {$(
                    // SAFETY: the caller's promise.
                    $field: unsafe {
                        let name = CString::new([prefix, $symbol].concat()).ok()?;
                        std::mem::transmute::<Handle, Option<unsafe extern "C" fn($($parameter),*) -> Status>>(
                            libc::dlsym(library, name.as_ptr()),
                        )?
                    },
                )*})
            }
        }
    };
}

api! {
    error_string = "cuGetErrorString"(Status, &mut *const c_char),
    device = "cuDeviceGet"(&mut c_int, c_int),
    retain_context = "cuDevicePrimaryCtxRetain"(&mut Handle, c_int),
    push_context = "cuCtxPushCurrent_v2"(Handle),
    pop_context = "cuCtxPopCurrent_v2"(&mut Handle),
    exchange_capture_mode = "cuThreadExchangeStreamCaptureMode"(&mut c_int),
    is_capturing = "cuStreamIsCapturing"(Handle, &mut c_int),
    register = "cuMemHostRegister_v2"(*mut u8, usize, c_uint),
    unregister = "cuMemHostUnregister"(*mut u8),
    pointer_attribute = "cuPointerGetAttribute"(&mut c_int, c_int, u64),
    create_event = "cuEventCreate"(&mut Handle, c_uint),
    record_event = "cuEventRecord"(Handle, Handle),
    wait_for_event = "cuStreamWaitEvent"(Handle, Handle, c_uint),
    destroy_event = "cuEventDestroy_v2"(Handle),
}
