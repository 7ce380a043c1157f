//! `c10::Allocator`, and the other ways in which torch makes a storage.

pub(crate) use bridge::*;

super::entry_points! {
    fn allocator_of(device: Device) -> *mut Allocator;
    fn storage_create_is_set(device: Device) -> bool;
}

super::opaque!(
    /// A `c10::Allocator`. Storages keep plain pointers to one, so it is never destroyed.
    pub struct Allocator = "c10::Allocator"
);

/// How a callback failed, for C++ to throw. The message stays empty if it did not.
#[repr(C)]
pub struct Failure {
    pub(crate) message: String,
    pub(crate) out_of_memory: bool,
}

// SAFETY: `cpp/allocator.h` declares the same fields, and `rust::String` has `String`'s layout.
unsafe impl cxx::ExternType for Failure {
    type Id = cxx::type_id!("rtorchptr::Failure");
    type Kind = cxx::kind::Opaque;
}

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/hooks/storage_create.h");

        #[namespace = "c10"]
        type Allocator = super::Allocator;
        #[namespace = "c10"]
        type StorageImpl = crate::ffi::storage::StorageImpl;
        #[namespace = "c10"]
        type Device = crate::ffi::device::Device;
        type Failure = super::Failure;
        type RawDataPtr = crate::ffi::data_ptr::RawDataPtr;
        type Void = crate::ffi::Void;

        /// The callbacks are given `state`, which must live for ever.
        unsafe fn allocator_new(
            state: *const Void,
            allocate: unsafe fn(*const Void, usize, Pin<&mut Failure>) -> RawDataPtr,
            copy: unsafe fn(*const Void, *mut u8, *const u8, usize),
        ) -> *mut Allocator;
        /// Null if the device has none.
        fn allocator_of(device: Device) -> *mut Allocator;
        fn allocator_is_cudas(allocator: &Allocator) -> bool;
        fn allocator_allocate(
            allocator: &Allocator,
            nbytes: usize,
            out_of_memory: &mut bool,
        ) -> Result<RawDataPtr>;

        /// Takes `bytes`, or allocates if they are null. If `hooked`, their device's hook does so.
        unsafe fn storage_make(
            bytes: RawDataPtr,
            nbytes: usize,
            allocator: *mut Allocator,
            resizable: bool,
            hooked: bool,
            release: fn(RawDataPtr),
        ) -> Result<*mut StorageImpl>;
        fn storage_new_shm(nbytes: usize) -> Result<*mut StorageImpl>;
        /// Borrowed, or -1.
        fn storage_fd(storage: &StorageImpl) -> i32;

        /// Not thread-safe. `create` is given what `storage_make` is.
        unsafe fn storage_create_set(
            device: Device,
            create: unsafe fn(
                RawDataPtr,
                usize,
                *mut Allocator,
                bool,
                Pin<&mut Failure>,
            ) -> *mut StorageImpl,
        ) -> Result<()>;
        fn storage_create_is_set(device: Device) -> bool;
        /// The device must have a hook.
        unsafe fn storage_create_call(
            device: Device,
            nbytes: usize,
            allocator: *mut Allocator,
            resizable: bool,
        ) -> Result<*mut StorageImpl>;
    }
}
