//! The dispatcher's part in the borrow table.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/changes.h");

        /// The address that the first caller in the process gave. That caller's `begin` and `end`
        /// are called around every `set_` and `resize_`. Calls must not overlap.
        unsafe fn meet(ours: usize, begin: fn(usize, usize, usize), end: fn()) -> usize;
    }
}
