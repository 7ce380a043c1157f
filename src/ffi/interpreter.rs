//! `c10::impl::PyInterpreterVTable`, and the operator calls that it takes.
//!
//! Each `unsafe fn` needs the GIL, and torch to have been imported.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/interpreter.h");

        #[namespace = "c10"]
        type TensorImpl = crate::ffi::tensor::TensorImpl;
        #[namespace = "c10"]
        type IValue = crate::ffi::ivalue::IValue;
        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;
        type Void = crate::ffi::Void;

        fn dispatch_key(name: &str) -> Result<u16>;
        fn tensor_is_python_dispatch(tensor: &TensorImpl) -> bool;

        unsafe fn interpreter_name() -> Result<String>;
        unsafe fn interpreter_decref(object: *mut Void) -> Result<()>;
        unsafe fn interpreter_reset_backward_hooks(tensor: &TensorImpl) -> Result<()>;
        #[allow(dead_code, reason = "it needs PyO3")]
        unsafe fn interpreter_report_error(callback: *mut Void, key: u16) -> Result<()>;
        unsafe fn interpreter_trace(
            event: u8,
            device: Device,
            first: usize,
            second: usize,
        ) -> Result<()>;

        // These also need a tensor with Python dispatch.
        unsafe fn interpreter_detach(tensor: &TensorImpl) -> Result<*mut TensorImpl>;
        unsafe fn interpreter_is_contiguous(tensor: &TensorImpl, format: i8) -> Result<bool>;
        unsafe fn interpreter_is_strides_like(tensor: &TensorImpl, format: i8) -> Result<bool>;
        unsafe fn interpreter_is_non_overlapping_and_dense(tensor: &TensorImpl) -> Result<bool>;
        unsafe fn interpreter_device(tensor: &TensorImpl) -> Result<Device>;
        unsafe fn interpreter_dim(tensor: &TensorImpl) -> Result<i64>;
        unsafe fn interpreter_layout(tensor: &TensorImpl) -> Result<i8>;
        unsafe fn interpreter_sizes<'a>(tensor: &'a TensorImpl) -> Result<&'a [i64]>;
        unsafe fn interpreter_strides<'a>(tensor: &'a TensorImpl) -> Result<&'a [i64]>;
        unsafe fn interpreter_sym_sizes(tensor: &TensorImpl) -> Result<*mut IValue>;
        unsafe fn interpreter_sym_strides(tensor: &TensorImpl) -> Result<*mut IValue>;
        unsafe fn interpreter_sym_numel(tensor: &TensorImpl) -> Result<*mut IValue>;
        unsafe fn interpreter_sym_storage_offset(tensor: &TensorImpl) -> Result<*mut IValue>;

        /// It must be dropped with the GIL held.
        type Call;

        /// Null if there is no such operator.
        unsafe fn call_new(name: &str, overload: &str) -> Result<UniquePtr<Call>>;
        fn call_schema(call: &Call) -> Result<String>;
        fn call_arity(call: &Call) -> usize;
        fn call_push(call: Pin<&mut Call>, value: &IValue) -> Result<()>;
        fn call_check(call: Pin<&mut Call>) -> Result<()>;
        fn call_has_python_dispatch(call: &Call) -> bool;
        fn call_has_kernel(call: &Call, key: u16) -> bool;
        // These also need the call to have passed `call_check`.
        unsafe fn call_dispatch(call: Pin<&mut Call>) -> Result<()>;
        unsafe fn call_python_dispatcher(call: Pin<&mut Call>) -> Result<()>;
        unsafe fn call_trampoline(
            call: Pin<&mut Call>,
            key: u16,
            with_keyset: bool,
            with_op: bool,
        ) -> Result<()>;
        /// As one list.
        fn call_results(call: Pin<&mut Call>) -> Result<*mut IValue>;

        /// Converts `object` to the type of the next argument.
        #[cfg(feature = "python")]
        unsafe fn call_push_python(call: Pin<&mut Call>, object: *mut Void) -> Result<()>;
        /// A new reference.
        #[cfg(feature = "python")]
        unsafe fn ivalue_into_python(value: &IValue) -> Result<*mut Void>;
    }
}
