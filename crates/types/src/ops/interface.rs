//! What a crate must provide, to have operators.

#![expect(unsafe_code)]

use std::any::Any;

use super::failure::Failure;
use crate::Error;
use crate::abi::{self, Definition, Sink};
use crate::guard::{Loan, Wanted};

/// The engine, or the C table that leads to it.
///
/// # Safety
/// Each function does as the table's entry of that name.
#[expect(missing_docs, clippy::missing_safety_doc, reason = "see those entries")]
pub unsafe trait Interface: 'static {
    type Tensor: Clone + std::fmt::Debug + 'static;
    type Device: Copy + std::fmt::Debug;
    type Stream: Copy + std::fmt::Debug;
    type Loan: Loan<Error = Self::Error>;
    type Error: From<Error>;
    type Overloads: Send + Sync;

    fn handle(tensor: &Self::Tensor) -> *mut abi::Tensor;
    /// Takes a strong reference.
    unsafe fn take_over(handle: *mut abi::Tensor) -> Self::Tensor;
    unsafe fn lend(handle: *mut abi::Tensor, wanted: Wanted) -> Result<Self::Loan, Self::Error>;
    unsafe fn lend_on_device(
        handle: *mut abi::Tensor,
        wanted: Wanted,
        is_argument: bool,
    ) -> Result<(Self::Loan, Self::Stream), Self::Error>;
    fn device_record(device: Self::Device) -> abi::Device;
    unsafe fn device_of(record: abi::Device) -> Self::Device;

    unsafe fn define_op_with(
        definition: &Definition,
        options: &abi::Value,
    ) -> Result<(), Self::Error>;
    fn find_op(name: &str) -> Result<Self::Overloads, Self::Error>;
    unsafe fn call_op(
        op: &Self::Overloads,
        arguments: &[abi::Value],
        is_checked: bool,
        sink: Sink<abi::Value>,
    ) -> Result<(), Self::Error>;
    fn num_threads() -> Result<usize, Self::Error>;
    /// It comes after a `num_threads` that has succeeded, and `task` does not panic.
    fn fan_out(count: usize, task: &(dyn Fn(usize) + Sync));

    /// Runs `f` on this thread without the GIL, and tells the crate's PyO3.
    fn detached<R: Send>(f: impl FnOnce() -> R + Send) -> R;

    /// Runs `f` with the GIL on a thread of Python's, where PyO3 may think that it has that already.
    /// Elsewhere it just runs it. While Python exits it may not.
    fn resumed(f: &mut dyn FnMut());

    fn failure(error: Self::Error) -> Failure;
    /// Takes the error out of an `Option`, if it is of a type that the crate knows, or a box of one.
    fn recognise(error: &mut dyn Any) -> Option<Self::Error>;
}
