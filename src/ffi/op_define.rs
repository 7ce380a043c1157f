//! Operators of our own. Definitions, values and sinks are those of the C table.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr::ops")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/op_define.h");

        #[namespace = "rtorchptr"]
        type Void = crate::ffi::Void;

        /// On success `run` may be given `kernel` or `shape` for good, with so many values and a sink.
        /// `shape` may be null. Calls must not overlap.
        unsafe fn op_define(
            definition: *const Void,
            kernel: *const Void,
            shape: *const Void,
            run: unsafe fn(*const Void, *const Void, usize, *const Void),
        ) -> Result<()>;
    }
}
