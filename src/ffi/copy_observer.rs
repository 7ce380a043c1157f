//! `at::RecordFunction`, and the queries of CUDA's backend, for the checker of copies.

pub(crate) use bridge::*;

#[cxx::bridge(namespace = "rtorchptr::hooks")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/hooks/copy_observer.h");

        #[namespace = "c10"]
        type Stream = crate::ffi::stream::Stream;
        #[namespace = "c10"]
        type TensorImpl = crate::ffi::tensor::TensorImpl;
        #[namespace = "c10"]
        type StorageImpl = crate::ffi::storage::StorageImpl;

        /// Calls must not overlap, and must all give the same functions.
        /// - `pinned` is given the address and the size of each pinned buffer that torch makes.
        /// - `copying` comes before a copy between a device and a pinned tensor, with whether it writes
        ///   that and whether it is `non_blocking`.
        /// - `is_in_flight` says whether `uses` wants to hear of bytes from one address up to another.
        /// - `uses` comes before an operator touches a tensor on the host. It is given the operator's
        ///   name, whether that writes, and whether it touches only some of the elements.
        /// - The last two come after a query has said yes, also once observing has stopped.
        unsafe fn observe_copies(
            pinned: fn(usize, usize),
            copying: fn(&TensorImpl, bool, bool, Stream),
            is_in_flight: fn(usize, usize) -> bool,
            uses: fn(&TensorImpl, &str, bool, bool),
            event_has_finished: fn(usize),
            stream_has_finished: fn(Stream),
        ) -> Result<u64>;
        fn stop_observing_copies(handle: u64) -> Result<()>;

        /// Of the host's bytes from one address up to another, or 0 if the storage no longer has them.
        fn storage_digest(storage: &StorageImpl, start: usize, end: usize) -> u64;
    }
}
