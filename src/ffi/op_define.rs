//! Operators of our own. Definitions, values and sinks are those of the C table.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr::ops")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/op_define.h");

        #[namespace = "rtorchptr"]
        type Void = crate::ffi::Void;
        #[namespace = "c10"]
        type TensorImpl = crate::ffi::tensor::TensorImpl;
        #[namespace = "c10"]
        type StorageImpl = crate::ffi::storage::StorageImpl;
        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;

        /// On success `run` may be given `kernel`, `shape` or `check` for good, with so many values and
        /// a sink. The last two and `options` may be null. Calls must not overlap. It gives the schema's text if this
        /// is its first kernel, and otherwise nothing.
        ///
        /// `is_exclusive` says whether nobody else has a result's bytes. `protect` is given each
        /// argument whose storage has gained a user in a kernel, and the call fails if it returns false.
        /// `bind_context` comes before a kernel on a CUDA device, which is then the current one.
        #[allow(clippy::too_many_arguments)]
        unsafe fn op_define(
            definition: *const Void,
            options: *const Void,
            kernel: *const Void,
            shape: *const Void,
            check: *const Void,
            run: unsafe fn(*const Void, *const Void, usize, *const Void),
            is_exclusive: fn(&StorageImpl) -> bool,
            protect: fn(&TensorImpl) -> bool,
            bind_context: fn(Device),
        ) -> Result<String>;
    }
}
