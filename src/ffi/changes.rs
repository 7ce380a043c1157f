//! The kernels in front of `set_` and `resize_`.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr::hooks")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/hooks/changes.h");

        /// Has `begin` and `end` called around each of them from now on. Call it once.
        fn hook_changes(begin: fn(usize, usize, usize), end: fn()) -> Result<()>;
    }
}
