//! `c10::IValue`. A raw pointer to one owns it, and is never null.

pub(crate) use bridge::*;

super::entry_points! {
    fn ivalue_none() -> *mut IValue;
    fn ivalue_bool(value: bool) -> *mut IValue;
    fn ivalue_int(value: i64) -> *mut IValue;
    fn ivalue_float(value: f64) -> *mut IValue;
    fn ivalue_str(value: &str) -> *mut IValue;
    fn ivalue_device(value: Device) -> *mut IValue;
    fn ivalue_ints(value: &[i64]) -> *mut IValue;
    unsafe fn ivalue_tensors(addresses: &[usize]) -> *mut IValue;
}

super::opaque!(pub struct IValue = "c10::IValue");

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/ivalue.h");

        #[namespace = "c10"]
        type IValue = super::IValue;
        #[namespace = "c10"]
        type TensorImpl = crate::ffi::tensor::TensorImpl;
        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;

        fn ivalue_none() -> *mut IValue;
        fn ivalue_bool(value: bool) -> *mut IValue;
        fn ivalue_int(value: i64) -> *mut IValue;
        fn ivalue_float(value: f64) -> *mut IValue;
        fn ivalue_str(value: &str) -> *mut IValue;
        fn ivalue_device(value: Device) -> *mut IValue;
        unsafe fn ivalue_tensor(tensor: *mut TensorImpl) -> *mut IValue;
        fn ivalue_ints(values: &[i64]) -> *mut IValue;
        /// The addresses are of live tensors, borrowed.
        unsafe fn ivalue_tensors(addresses: &[usize]) -> *mut IValue;
        fn ivalue_copy(value: &IValue) -> *mut IValue;
        unsafe fn ivalue_delete(value: *mut IValue);

        fn ivalue_tag(value: &IValue) -> String;
        // Each fails on a value of another kind.
        fn ivalue_to_bool(value: &IValue) -> Result<bool>;
        fn ivalue_to_int(value: &IValue) -> Result<i64>;
        fn ivalue_to_float(value: &IValue) -> Result<f64>;
        fn ivalue_to_str(value: &IValue) -> Result<String>;
        fn ivalue_to_device(value: &IValue) -> Result<Device>;
        fn ivalue_len(list: &IValue) -> Result<usize>;
        fn ivalue_item(list: &IValue, index: usize) -> Result<*mut IValue>;
        fn ivalue_symbol(value: &IValue) -> Result<String>;
        /// Borrowed. c10 does not check that the value is a tensor.
        unsafe fn ivalue_to_tensor(value: &IValue) -> *mut TensorImpl;
    }
}
