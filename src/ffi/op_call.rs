//! The dispatcher's operators. Values and sinks are those of the C table.

pub(crate) use bridge::*;

use super::tensor::TensorImpl;

/// A tensor, and what an operator does to it. `cpp/op_call.h` has the same.
#[repr(C)]
pub(crate) struct Operand<'a> {
    pub(crate) tensor: &'a TensorImpl,
    pub(crate) usage: Usage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[expect(dead_code, reason = "C++ makes them")]
pub(crate) enum Usage {
    Read,
    Write,
    /// As an `out=`.
    Resize,
    /// It makes a view, and reads no element.
    View,
}

/// What `op_call` gives. `cpp/op_call.h` has the same.
pub(crate) mod outcome {
    pub(crate) const DONE: u8 = 0;
    pub(crate) const MISFIT: u8 = 1;
    /// By `borrow`.
    pub(crate) const REFUSED: u8 = 2;
    pub(crate) const NOT_ALLOWED: u8 = 3;
}

// SAFETY: nothing changes it, and its pointers are counted atomically.
unsafe impl Send for Overloads {}
// SAFETY: as for `Send`.
unsafe impl Sync for Overloads {}

#[cxx::bridge(namespace = "rtorchptr::ops")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/op_call.h");
        include!("rtorchptr/cpp/op_threads.h");

        #[namespace = "rtorchptr"]
        type Void = crate::ffi::Void;
        type Overloads;

        /// Null if there are none.
        fn op_find(name: &str, overload: &str, takes_any: bool) -> Result<UniquePtr<Overloads>>;
        /// Those of all operators, without their overloads.
        fn op_names() -> Result<Vec<String>>;
        fn op_is_ours(overloads: &Overloads) -> bool;
        fn op_overload_names(overloads: &Overloads) -> Result<Vec<String>>;

        type Thrown;
        /// That of an `ErrorClass`, or -1.
        fn class_code(self: &Thrown) -> i8;
        /// Whether it carries a Python exception, which `rethrow` sets if this thread has the GIL.
        fn is_pythons(self: &Thrown) -> bool;
        fn rethrow(self: &Thrown) -> Result<()>;

        /// `borrow` is given `state`, and the `Operand`s to borrow in place of any earlier ones: the
        /// operator's before it runs, and none before the sink.
        ///
        /// `allowed` has a flag for each overload, or is empty for an unchecked call. Any outcome that
        /// has no name here means that it has set `thrown`.
        #[allow(clippy::too_many_arguments)]
        unsafe fn op_call(
            borrow: unsafe fn(*mut Void, *const Void, usize) -> bool,
            state: *mut Void,
            overloads: &Overloads,
            values: *const Void,
            len: usize,
            allowed: &[bool],
            thrown: &mut UniquePtr<Thrown>,
            sink: *const Void,
        ) -> Result<u8>;
        /// What follows "the arguments do not fit".
        unsafe fn op_explain(
            overloads: &Overloads,
            values: *const Void,
            len: usize,
        ) -> Result<String>;

        fn num_threads() -> Result<usize>;
        /// Shares out the indices below `count` among torch's threads. Each calls `run` with `context`,
        /// and with the start and the end of its own.
        unsafe fn parallel_for(
            count: usize,
            context: *const Void,
            run: unsafe fn(*const Void, usize, usize),
        );
    }
}
