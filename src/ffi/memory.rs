//! The CPU allocator that torch calls, and a listener on its CUDA allocator.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/hooks/cpu_allocator.h");
        include!("rtorchptr/cpp/hooks/cuda_allocator.h");

        /// Returns false, and does nothing, unless torch's own allocator is in place. Calls must not
        /// overlap.
        ///
        /// `take` gives a block, or null to leave the request to torch, or null and a message to
        /// refuse it. `give_back` says whether the block was one of those.
        unsafe fn forwarder_insert(
            take: fn(usize, &mut String) -> *mut u8,
            give_back: unsafe fn(*mut u8) -> bool,
        ) -> Result<bool>;

        /// `notify` gets a device, an address and a size, which is 0 when the block is freed. It runs under
        /// the allocator's lock, for good.
        #[cfg(feature = "python")]
        fn cuda_allocator_listen(notify: fn(i8, usize, usize)) -> Result<()>;
    }
}
