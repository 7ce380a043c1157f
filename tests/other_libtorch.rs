//! A program that has loaded another libtorch than the one that it was built for.

use std::panic::{UnwindSafe, catch_unwind};
use std::sync::Arc;

use rtorchptr::{
    AllocatorRef, DType, Device, GeneratorPtr, IValue, StorageCreate, TORCH_VERSION, TensorPtr,
    memory,
};

/// A program's own definition comes before libtorch's.
#[unsafe(no_mangle)]
extern "C" fn aoti_torch_abi_version() -> u64 {
    2 << 56 | 9 << 48
}

#[track_caller]
fn assert_names_both(message: &str) {
    let expected = format!("built for torch {TORCH_VERSION}, but has loaded libtorch 2.9. Rebuild");
    assert!(message.contains(&expected), "{message}");
}

#[track_caller]
fn assert_refused<T>(call: impl FnOnce() -> T + UnwindSafe) {
    let panic = catch_unwind(call).err().expect("libtorch was called");
    assert_names_both(panic.downcast_ref::<String>().unwrap());
}

#[test]
fn no_object_can_be_made() {
    assert_refused(|| TensorPtr::from_owner(vec![1f32], &[1]));
    assert_refused(|| GeneratorPtr::with_seed(1));
    assert_refused(GeneratorPtr::default_cpu);
    assert_refused(IValue::undefined_tensor);
    assert_refused(IValue::default);
    assert_refused(|| IValue::from("text"));
}

#[test]
fn no_state_can_be_read() {
    assert_refused(|| AllocatorRef::of(Device::CPU));
    assert_refused(|| StorageCreate::get(Device::CPU));
    assert_refused(memory::install);
    assert_refused(rtorchptr::cuda::init);
}

#[test]
fn a_call_that_libtorch_could_fail_returns_the_error() {
    assert_names_both(&"cpu".parse::<Device>().unwrap_err().to_string());
    assert_names_both(&rtorchptr::cuda::Stream::current(Device::CUDA).unwrap_err().to_string());
}

#[test]
fn a_refused_owner_is_dropped() {
    let owner = Arc::<[u8]>::from([1]);
    assert_refused(|| TensorPtr::from_shared(owner.clone(), DType::U8, &[1]));
    assert_eq!(Arc::strong_count(&owner), 1);
}

#[cfg(feature = "tch")]
#[test]
fn a_tensor_of_tchs_is_not_taken() {
    assert_refused(|| TensorPtr::try_from(tch::Tensor::from(1f32)));
}
