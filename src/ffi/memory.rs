//! The CPU allocator that torch calls.

pub(crate) use bridge::*;

super::entry_points! {
    fn forwarder_table() -> *const Void;
}

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/memory.h");

        type Void = crate::ffi::Void;

        /// What the forwarder was inserted with, by any copy of this crate. Null until then.
        fn forwarder_table() -> *const Void;
        /// Does nothing unless torch's own allocator is in place. Not to be called concurrently.
        ///
        /// `take` gives a block, or null to leave the request to torch, or null and a message to
        /// refuse it. `give_back` says whether the block was one of those.
        unsafe fn forwarder_insert(
            table: *const Void,
            take: fn(usize, &mut String) -> *mut u8,
            give_back: unsafe fn(*mut u8) -> bool,
        );
    }
}
