//! The kernels in front of torch's operators that change or write a tensor. Call each of these once.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr::hooks")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/hooks/changes.h");
        include!("rtorchptr/cpp/hooks/collectives.h");
        include!("rtorchptr/cpp/hooks/writes.h");

        #[namespace = "c10"]
        type Stream = crate::ffi::stream::Stream;

        /// Has `begin` and `end` called around each `set_` and `resize_`.
        fn hook_changes(begin: fn(usize, usize, usize), end: fn()) -> Result<()>;
        /// `cpp/guarded.h` describes the two functions.
        fn hook_collectives(
            has_guard: fn(usize, usize) -> bool,
            describe: fn(usize, usize, &[i64], &[i64]) -> String,
        ) -> Result<()>;
        /// Call `hook_collectives` first, since this uses the same functions.
        fn hook_writes() -> Result<()>;
        /// So does this. `cpp/hooks/copies.h` describes the function.
        fn hook_copies(queued: fn(usize, usize, bool, Stream)) -> Result<()>;
    }
}
