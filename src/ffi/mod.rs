//! The bridge to libtorch: a file for each c10 type, and no policy.
//!
//! The C++ side of `x.rs` is `cpp/x.h`. A function that can throw returns `Result`. A raw pointer to
//! a counted object carries one reference in or out, unless its comment says that it is borrowed.

#![expect(unsafe_code)]
// cxx drops the `# Safety` sections of what it generates, and spells out lifetimes for C++.
#![allow(clippy::missing_safety_doc, clippy::needless_lifetimes)]

pub(crate) mod access;
pub(crate) mod allocator;
#[cfg(feature = "python")]
pub(crate) mod copy_observer;
pub(crate) mod counted;
pub(crate) mod cpython;
pub(crate) mod data_ptr;
pub(crate) mod device;
pub(crate) mod device_copy;
pub(crate) mod dlpack;
pub(crate) mod driver;
pub(crate) mod generator;
pub(crate) mod hooks;
pub(crate) mod interpreter;
pub(crate) mod ivalue;
pub(crate) mod libtorch;
pub(crate) mod memory;
pub(crate) mod op_call;
pub(crate) mod op_define;
#[cfg(feature = "python")]
pub(crate) mod parts;
#[cfg(feature = "python")]
pub(crate) mod python;
pub(crate) mod storage;
pub(crate) mod stream;
pub(crate) mod stream_hooks;
pub(crate) mod tensor;
pub(crate) mod twins;
pub(crate) mod variable;

/// Declares a C++ class that Rust sees only behind a pointer, and that may change behind `&`.
macro_rules! opaque {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident = $cxx_name:literal) => {
        $(#[$attribute])*
        #[repr(C)]
        $visibility struct $name {
            _cell: std::cell::UnsafeCell<[u8; 0]>,
            _foreign: std::marker::PhantomData<(*mut u8, std::marker::PhantomPinned)>,
        }

        // SAFETY: an opaque type makes no claim about the layout of the class.
        unsafe impl cxx::ExternType for $name {
            type Id = cxx::type_id!($cxx_name);
            type Kind = cxx::kind::Opaque;
        }
    };
}
pub(crate) use opaque;

/// Puts the check of [`libtorch`] in front of shims that could be the first call into it. An
/// argument is converted after the check, so what it owns is dropped if that panics.
macro_rules! entry_points {
    ($($($keyword:ident)+($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        $crate::ffi::entry_points!(@one $($keyword)+($($argument: $type),*) -> $result);
    )*};
    (@one fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        #[inline]
        pub(crate) fn $name($($argument: $type),*) -> $result {
            $crate::ffi::libtorch::require();
            bridge::$name($($argument),*)
        }
    };
    (@one unsafe fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        #[inline]
        #[allow(clippy::useless_conversion)]
        pub(crate) unsafe fn $name($($argument: $type),*) -> $result {
            $crate::ffi::libtorch::require();
            // SAFETY: this function has the contract of the shim that it wraps, and adds a check.
            unsafe { bridge::$name($($argument.into()),*) }
        }
    };
}
pub(crate) use entry_points;

opaque!(
    /// C's `void`, which cxx has no name for.
    #[derive(Debug)]
    pub struct Void = "rtorchptr::Void"
);
