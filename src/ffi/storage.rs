//! `c10::StorageImpl`.
//!
//! Whoever reads or changes the `DataPtr` of a storage holds the runtime's lock meanwhile.

pub(crate) use bridge::*;

super::entry_points! {
    unsafe fn storage_new(
        bytes: impl Into<RawDataPtr>,
        nbytes: usize,
        needs_gil: bool,
        release: fn(RawDataPtr)
    ) -> *mut StorageImpl;
    unsafe fn storage_new_read_only(
        bytes: impl Into<RawDataPtr>,
        nbytes: usize,
        copy: fn(&StorageImpl, &mut String) -> bool,
        count: fn(usize),
        retire: fn(RawDataPtr)
    ) -> *mut StorageImpl;
}

super::opaque!(
    /// A run of bytes on some device, which tensors are views of. Reach it through a
    /// [`StoragePtr`](crate::StoragePtr).
    pub struct StorageImpl = "c10::StorageImpl"
);

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/allocator_mark.h");
        include!("rtorchptr/cpp/cow.h");
        include!("rtorchptr/cpp/mapping.h");

        #[namespace = "c10"]
        type StorageImpl = super::StorageImpl;
        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;
        type RawDataPtr = crate::ffi::data_ptr::RawDataPtr;
        type Void = crate::ffi::Void;

        /// Takes `bytes`, and at its death gives what it has to `release`. The result is fresh from
        /// `new`, with no reference yet.
        unsafe fn storage_new(
            bytes: RawDataPtr,
            nbytes: usize,
            needs_gil: bool,
            release: fn(RawDataPtr),
        ) -> *mut StorageImpl;
        fn storage_frees_without_gil(storage: &StorageImpl) -> bool;
        /// Sets what torch's own calls may do with it.
        unsafe fn storage_restrict(storage: &StorageImpl, has_readers: bool, has_writers: bool);
        unsafe fn storage_delete(storage: *mut StorageImpl);
        fn storage_nbytes(storage: &StorageImpl) -> Result<usize>;
        fn storage_is_resizable(storage: &StorageImpl) -> bool;
        /// Nobody else has the storage.
        #[allow(dead_code, reason = "only the Python module calls it")]
        unsafe fn storage_forbid_resizing(storage: &StorageImpl);
        fn storage_has_allocator(storage: &StorageImpl) -> bool;
        fn storage_is_marked(storage: &StorageImpl) -> bool;
        /// To be marked it needs an allocator. The caller holds the runtime's lock.
        unsafe fn storage_set_marked(storage: &StorageImpl, marked: bool);
        fn storage_device(storage: &StorageImpl) -> Device;
        /// Borrowed from the storage.
        fn storage_peek(storage: &StorageImpl) -> Result<RawDataPtr>;
        /// As `storage_peek`, even if torch has withdrawn access to the bytes.
        fn storage_peek_unchecked(storage: &StorageImpl) -> RawDataPtr;
        /// `bytes` are a storage's.
        fn is_from_device_allocator(bytes: RawDataPtr) -> bool;
        unsafe fn storage_exchange(storage: &StorageImpl, bytes: RawDataPtr) -> RawDataPtr;
        /// Borrowed, or null.
        fn storage_pyobject(storage: &StorageImpl) -> *mut Void;

        type CowSpare;

        /// As `storage_new`. torch calls `copy` before the first write or, where it has no such
        /// hook, copies by itself and calls `count`. `retire` is given the spare reference.
        /// If `copy` fails for another reason than memory, it leaves a message.
        unsafe fn storage_new_read_only(
            bytes: RawDataPtr,
            nbytes: usize,
            copy: fn(&StorageImpl, &mut String) -> bool,
            count: fn(usize),
            retire: fn(RawDataPtr),
        ) -> *mut StorageImpl;
        fn warn_through_torch(message: &str) -> bool;
        fn has_materializer() -> bool;
        unsafe fn cow_finish(storage: &StorageImpl);
        fn is_cow(bytes: RawDataPtr) -> bool;
        fn cow_spare(storage: &StorageImpl, bytes: RawDataPtr) -> SharedPtr<CowSpare>;
        unsafe fn cow_retain(bytes: RawDataPtr) -> RawDataPtr;
        unsafe fn cow_is_last(bytes: RawDataPtr) -> bool;

        fn is_mapping(storage: &StorageImpl) -> bool;
        /// Shared memory under torch's `file_system` strategy.
        fn is_managed_mapping(storage: &StorageImpl) -> bool;
        /// A context to use in place of `real`'s, which takes `share`.
        unsafe fn mapping_proxy(real: RawDataPtr, share: RawDataPtr) -> *mut Void;
    }
}
