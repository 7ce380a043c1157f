//! `record_stream`, `at::HostAllocator` and `c10::impl::GPUTrace`: where torch tells us of streams.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/hooks/streams.h");
        include!("rtorchptr/cpp/hooks/gpu_trace.h");

        #[namespace = "c10"]
        type Stream = crate::ffi::stream::Stream;
        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;
        #[namespace = "c10"]
        type TensorImpl = crate::ffi::tensor::TensorImpl;
        type Void = crate::ffi::Void;

        /// Call it once, and before `hook_allocators`.
        unsafe fn hook_record_stream(record: fn(usize, Stream) -> bool) -> Result<()>;
        /// Call it once for each kind of device.
        unsafe fn hook_allocators(
            device: Device,
            capture_starting: fn(Stream),
            capture_ended: fn(),
        ) -> Result<()>;
        fn tensor_record_stream(tensor: &TensorImpl, stream: Stream) -> Result<bool>;

        /// `forward` is to call `trace_forward`, which passes the event on.
        unsafe fn trace_listen(
            notify: fn(u8, usize, usize, usize),
            forward: unsafe fn(*const Void),
        );
        unsafe fn trace_forward(call: *const Void) -> Result<()>;
    }
}
