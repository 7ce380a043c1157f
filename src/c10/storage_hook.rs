//! The hook through which torch makes the storages of an out-of-tree device.

#![expect(unsafe_code)]

use std::pin::Pin;
use std::ptr;
use std::sync::OnceLock;

use crate::ffi::allocator::{self as ffi, Failure};
use crate::ffi::data_ptr::RawDataPtr;
use crate::runtime::callback;
use crate::tensor::allocator::check_size;
use crate::{AllocatorRef, DataPtr, Device, Error, Result, StorageImpl, StoragePtr};

type Hook = Box<dyn Fn(StorageRequest) -> Result<StoragePtr> + Send + Sync>;

/// c10 allows one, for PrivateUse1.
static HOOK: OnceLock<Hook> = OnceLock::new();

/// What torch asks a [`StorageCreate`] hook for.
#[derive(Debug)]
pub struct StorageRequest {
    nbytes: usize,
    bytes: Option<DataPtr>,
    allocator: Option<AllocatorRef>,
    resizable: bool,
}

impl StorageRequest {
    /// The size that the storage must have.
    pub fn nbytes(&self) -> usize {
        self.nbytes
    }

    /// What it should allocate and grow with.
    pub fn allocator(&self) -> Option<AllocatorRef> {
        self.allocator
    }

    /// Whether it should be able to grow.
    pub fn is_resizable(&self) -> bool {
        self.resizable
    }

    /// Calls `callback` when the bytes that the storage starts with have been freed.
    ///
    /// # Errors
    /// The allocator's, if they have yet to be allocated.
    pub fn on_free(mut self, callback: impl FnOnce() + Send + 'static) -> Result<Self> {
        self.bytes = Some(self.take_bytes()?.on_free(callback));
        Ok(self)
    }

    /// The storage that torch would have made without the hook.
    ///
    /// # Errors
    /// The allocator's.
    pub fn build(mut self) -> Result<StoragePtr> {
        StoragePtr::make(self.take_bytes()?, self.allocator, self.resizable, false)
    }

    fn take_bytes(&mut self) -> Result<DataPtr> {
        match (self.bytes.take(), self.allocator) {
            (Some(bytes), _) => Ok(bytes),
            (None, Some(allocator)) => allocator.allocate(self.nbytes),
            (None, None) => {
                Err(Error::Invalid("the request has neither bytes nor an allocator".into()))
            }
        }
    }
}

/// The function that torch calls to make a storage on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "StorageImplCreateHelper")]
pub struct StorageCreate(Device);

impl StorageCreate {
    /// The hook for this kind of device, whoever set it.
    #[doc(alias = "GetStorageImplCreate")]
    pub fn get(device: Device) -> Option<Self> {
        ffi::storage_create_is_set(device).then_some(Self(device))
    }

    /// Sets the hook, for the rest of the process. Do so before any thread uses the device.
    ///
    /// `hook` must return a new storage of the size asked for, on that device, and keep no
    /// reference to it. Otherwise torch raises an exception.
    ///
    /// # Errors
    /// Unless `device` is PrivateUse1 and has no hook yet, which is all that c10 allows.
    #[doc(alias = "SetStorageImplCreate")]
    pub fn set(
        device: Device,
        hook: impl Fn(StorageRequest) -> Result<StoragePtr> + Send + Sync + 'static,
    ) -> Result<()> {
        if !device.is_private_use() {
            return Err(Error::Invalid(format!(
                "only the PrivateUse1 device takes a storage hook, not {device}"
            )));
        }
        if Self::get(device).is_some() || HOOK.set(Box::new(hook)).is_err() {
            return Err(Error::Invalid(format!(
                "{device} has a storage hook already, and it cannot be replaced"
            )));
        }
        // SAFETY: only the thread that set `HOOK` gets here. C++ calls `create` as it requires.
        unsafe {
            let create = |bytes, nbytes, allocator, resizable, failure: Pin<&mut Failure>| {
                create(bytes, nbytes, allocator, resizable, failure)
            };
            Ok(ffi::storage_create_set(device, create)?)
        }
    }

    /// Asks the hook for a storage, as torch does.
    ///
    /// # Errors
    /// The hook's.
    pub fn call(
        self,
        nbytes: usize,
        allocator: AllocatorRef,
        resizable: bool,
    ) -> Result<StoragePtr> {
        check_size(nbytes)?;
        let allocator = allocator.started()?;
        // SAFETY: `get` saw a hook, and none is ever removed. The bridge hands its reference over.
        unsafe {
            let call = || ffi::storage_create_call(self.0, nbytes, allocator.raw(), resizable);
            StoragePtr::from_raw(callback::keeping_errors(call)?).ok_or(Error::Undefined)
        }
    }
}

/// # Safety
/// The caller gives up `bytes`, which are null or `nbytes` long. `allocator` is null or immortal.
unsafe fn create(
    bytes: RawDataPtr,
    nbytes: usize,
    allocator: *mut ffi::Allocator,
    resizable: bool,
    failure: Pin<&mut Failure>,
) -> *mut StorageImpl {
    // SAFETY: torch hands over `nbytes` bytes, and an allocator that is null or never destroyed.
    let (bytes, allocator) =
        unsafe { (DataPtr::from_ffi(bytes, nbytes), AllocatorRef::from_ptr(allocator.cast())) };
    let bytes = (!bytes.is_null()).then_some(bytes);
    let storage = callback::run("the storage hook", failure, || {
        let hook = HOOK.get().expect("it is set before c10 hears of it");
        checked(hook(StorageRequest { nbytes, bytes, allocator, resizable })?, nbytes)
    });
    // SAFETY: C++ takes the reference back.
    storage.map_or(ptr::null_mut(), |storage| unsafe { storage.into_raw() })
}

/// torch goes on to use the storage as if it had made it itself, and overwrites its counts.
fn checked(storage: StoragePtr, nbytes: usize) -> Result<StoragePtr> {
    let (counts, found) = (storage.target().counts(), storage.data_ptr()?);
    let fault = if counts.strong() > 1 || counts.weak() > 1 {
        "has another reference".into()
    } else if found.nbytes != nbytes {
        format!("has {} bytes instead of {nbytes}", found.nbytes)
    } else if !found.device.is_private_use() {
        format!("is on {}", found.device)
    } else {
        return Ok(storage);
    };
    Err(Error::Invalid(format!("the storage hook returned a storage that {fault}")))
}
