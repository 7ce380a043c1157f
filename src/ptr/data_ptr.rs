//! An allocation together with what frees it.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem::{self, ManuallyDrop};
use std::ptr;

use bytemuck::Pod;

use super::owner::{self, Role};
use crate::ffi::data_ptr::{Deleter, RawDataPtr};
use crate::ffi::storage as ffi;
use crate::runtime::{deleter, release, table};
use crate::{Device, Result, StorageImpl};

/// The sole owner of some bytes: their address, a context, and a deleter to call on that context.
///
/// Unlike c10's, it knows its length and whether it may be written to, so that
/// [`StoragePtr::from_data_ptr`](crate::StoragePtr::from_data_ptr) is safe. Dropping it never waits
/// for the GIL.
///
/// ```
/// use std::sync::mpsc;
/// use rtorchptr::DataPtr;
///
/// let (sender, freed) = mpsc::channel();
/// let mut bytes = DataPtr::with_deleter(vec![7u8; 16], move |vec| sender.send(vec).unwrap());
/// assert_eq!(bytes.nbytes(), 16);
/// bytes.clear();
/// assert_eq!(freed.recv().unwrap(), [7; 16]);
/// ```
///
/// # Invariants
/// `raw.data` is valid for `nbytes` bytes on `raw.device`, for writing too unless `read_only`, until
/// the deleter is called. This value owns that call, which may be made on any thread.
#[derive(Debug)]
pub struct DataPtr {
    raw: RawDataPtr,
    nbytes: usize,
    read_only: bool,
}

// SAFETY: by the invariant the deleter may be called on any thread.
unsafe impl Send for DataPtr {}
// SAFETY: `&DataPtr` gives only copies of the fields, never the owner.
unsafe impl Sync for DataPtr {}

impl DataPtr {
    /// Over the memory of `owner`, which is dropped when this is.
    pub fn from_owner<T: Pod, O: AsMut<[T]> + Send + 'static>(owner: O) -> Self {
        Self::lent_by(owner, true, |owner| {
            ptr::from_mut(bytemuck::must_cast_slice_mut(owner.as_mut()))
        })
    }

    /// Over the read-only memory of `owner`, which is dropped when this is.
    pub fn from_shared<O: AsRef<[u8]> + Send + 'static>(owner: O) -> Self {
        Self::lent_by(owner, false, |owner| ptr::from_ref(O::as_ref(owner)).cast_mut())
    }

    /// As [`from_owner`](Self::from_owner), but the owner ends up in `deleter` instead of dropped.
    pub fn with_deleter<T: Pod, O>(owner: O, deleter: impl FnOnce(O) + Send + 'static) -> Self
    where
        O: AsMut<[T]> + Send + 'static,
    {
        Self::lent_by(HandBack(Some((owner, deleter))), true, |wrapper| {
            let bytes = wrapper.0.as_mut().map(|(owner, _)| owner.as_mut()).unwrap_or_default();
            ptr::from_mut(bytemuck::must_cast_slice_mut(bytes))
        })
    }

    /// Boxes the owner first and asks for its bytes once, so they may lie inside it. It is never
    /// touched again until it is dropped, so the loan lasts that long.
    fn lent_by<O: Send + 'static>(
        owner: O,
        exclusive: bool,
        lend: fn(&mut O) -> *mut [u8],
    ) -> Self {
        let (raw, owner) = owner::boxed(owner, Role { exclusive, ..Role::FOREIGN });
        // Made first so that the owner is released if `lend` panics.
        let mut new = Self { raw, nbytes: 0, read_only: !exclusive };
        // SAFETY: nothing else has the box yet.
        let bytes = lend(unsafe { &mut *owner });
        (new.raw.data, new.nbytes) = (bytes.cast(), bytes.len());
        // SAFETY: it was boxed above.
        unsafe { owner::count_shared(&new.raw, new.nbytes) };
        new
    }

    /// Over any memory that `owner` keeps alive. To free it with a closure, pass `()` and use
    /// [`on_free`](Self::on_free).
    ///
    /// # Safety
    /// `data` is valid for `nbytes` bytes on `device` until `owner` is dropped. Unless
    /// [`read_only`](Self::read_only) is called, they may be written to at any time.
    #[inline]
    pub unsafe fn from_foreign(
        data: *mut u8,
        nbytes: usize,
        device: Device,
        owner: impl Send + 'static,
    ) -> Self {
        let raw = RawDataPtr { data, device, ..owner::boxed(owner, Role::FOREIGN).0 };
        // SAFETY: it has just been boxed.
        unsafe { owner::count_shared(&raw, nbytes) };
        Self { raw, nbytes, read_only: false }
    }

    /// From c10's own parts. Without a deleter, or with a null context, it frees nothing.
    ///
    /// # Safety
    /// As for [`from_foreign`](Self::from_foreign), until `deleter(context)` is called. That call
    /// must be sound to make once, on any thread.
    pub unsafe fn from_raw_parts(
        data: *mut u8,
        nbytes: usize,
        device: Device,
        context: *mut c_void,
        deleter: Option<Deleter>,
    ) -> Self {
        Self { raw: RawDataPtr { data, context, deleter, device }, nbytes, read_only: false }
    }

    /// Marks the bytes as read-only: a storage over them copies them before its first write.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// Releases the bytes and leaves this empty, on the same device.
    pub fn clear(&mut self) {
        let taken = mem::take(self);
        self.raw.device = taken.device();
    }

    /// Whether it has neither bytes nor a context.
    #[doc(alias = "operator bool")]
    pub fn is_null(&self) -> bool {
        self.raw.data.is_null() && self.raw.context.is_null()
    }

    /// The number of bytes.
    pub fn nbytes(&self) -> usize {
        self.nbytes
    }

    /// Where the bytes are.
    pub fn device(&self) -> Device {
        self.raw.device
    }

    /// Whether the bytes must not be written to.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// The address of the bytes, as a number.
    pub fn address(&self) -> usize {
        self.raw.data.addr()
    }

    /// The bytes, for reading.
    ///
    /// # Safety
    /// The pointer is valid only until they are released.
    #[doc(alias = "get")]
    pub unsafe fn as_ptr(&self) -> *const u8 {
        self.raw.data
    }

    /// The bytes, for writing, or `None` if they are read-only.
    ///
    /// # Safety
    /// The pointer is valid only until they are released, or lent as a slice.
    #[doc(alias = "mutable_get")]
    pub unsafe fn as_mut_ptr(&mut self) -> Option<*mut u8> {
        (!self.read_only).then_some(self.raw.data)
    }

    /// What the deleter will be called with.
    ///
    /// # Safety
    /// It still belongs to this value, and must not be freed.
    #[doc(alias = "get_context")]
    pub unsafe fn context(&self) -> *mut c_void {
        self.raw.context
    }

    /// What will free the bytes.
    ///
    /// # Safety
    /// It may be called only on a context that has been taken out.
    #[doc(alias = "get_deleter")]
    pub unsafe fn deleter(&self) -> Option<Deleter> {
        self.raw.deleter
    }

    /// Takes the context out. This value keeps its address, and will not call the deleter.
    ///
    /// # Safety
    /// The caller calls the deleter, and only after the last use of the bytes through this value.
    pub unsafe fn release_context(&mut self) -> *mut c_void {
        mem::replace(&mut self.raw.context, ptr::null_mut())
    }

    /// Replaces the deleter if it is `expected`, and returns whether it was.
    ///
    /// # Safety
    /// `new` must be sound to call once with the context, on any thread.
    #[must_use]
    pub unsafe fn compare_exchange_deleter(
        &mut self,
        expected: Option<Deleter>,
        new: Deleter,
    ) -> bool {
        let matches = expected.map_or(self.raw.deleter.is_none(), |old| self.raw.has_deleter(old));
        if matches {
            self.raw.deleter = Some(new);
        }
        matches
    }

    /// Relabels the bytes without moving them. Do so before [`on_free`](Self::on_free), which goes by
    /// the label.
    ///
    /// # Safety
    /// The address must be valid on `device`.
    #[doc(alias = "unsafe_set_device")]
    pub unsafe fn set_device(&mut self, device: Device) {
        self.raw.device = device;
    }

    /// # Safety
    /// `raw` and `nbytes` uphold the invariant, and the caller gives up what `raw` owns.
    pub(crate) unsafe fn from_ffi(raw: RawDataPtr, nbytes: usize) -> Self {
        Self { raw, nbytes, read_only: false }
    }

    /// # Safety
    /// `replace` takes over what it is given, and its result upholds the invariant.
    pub(crate) unsafe fn map_ffi(self, replace: impl FnOnce(RawDataPtr) -> RawDataPtr) -> Self {
        let (nbytes, read_only) = (self.nbytes, self.read_only);
        Self { raw: replace(self.into_ffi()), nbytes, read_only }
    }

    /// For an owner that can be dropped on the spot, on any thread.
    ///
    /// # Safety
    /// Dropping it runs no code of users' and touches no Python object.
    pub(crate) unsafe fn needing_no_gil(self) -> Self {
        // SAFETY: the invariant, and the caller's promise.
        unsafe {
            owner::recast(&self.raw, |role| (role.needs_gil, role.uses_pyo3) = (false, false))
        };
        self
    }

    /// # Safety
    /// The bytes are initialised, and nobody else can reach them.
    #[cfg(feature = "python")]
    pub(crate) unsafe fn exclusive(self) -> Self {
        // SAFETY: the invariant, and the caller's promise.
        unsafe { owner::recast(&self.raw, |role| role.exclusive = true) };
        self
    }

    /// For an owner that holds no `Py<T>`.
    #[cfg(feature = "python")]
    #[inline]
    pub(crate) fn without_pyo3(self) -> Self {
        // SAFETY: the invariant. At worst, PyO3 would release an object later.
        unsafe { owner::recast(&self.raw, |role| role.uses_pyo3 = false) };
        self
    }

    /// For bytes that go into a storage that torch may resize.
    #[inline]
    pub(crate) fn resizable(self) -> Self {
        // SAFETY: the invariant. This role only ever delays a release.
        unsafe { owner::recast(&self.raw, |role| role.is_resizable = true) };
        self
    }

    pub(crate) fn into_ffi(self) -> RawDataPtr {
        ManuallyDrop::new(self).raw
    }

    pub(crate) fn as_ffi(&self) -> &RawDataPtr {
        &self.raw
    }
}

#[doc(hidden)]
impl From<DataPtr> for RawDataPtr {
    fn from(bytes: DataPtr) -> Self {
        bytes.into_ffi()
    }
}

impl Default for DataPtr {
    /// No bytes, on the CPU.
    fn default() -> Self {
        Self { raw: RawDataPtr::EMPTY, nbytes: 0, read_only: false }
    }
}

impl Drop for DataPtr {
    fn drop(&mut self) {
        // SAFETY: by the invariant we own the call, on any thread.
        unsafe {
            if !owner::needs_gil(&self.raw) {
                deleter::run(self.raw);
            } else if self.raw.owns() {
                release::without_waiting(self.raw);
            }
        }
    }
}

/// Passes a value to a closure instead of dropping it.
struct HandBack<O, F: FnOnce(O)>(Option<(O, F)>);

impl<O, F: FnOnce(O)> Drop for HandBack<O, F> {
    fn drop(&mut self) {
        if let Some((value, closure)) = self.0.take() {
            closure(value);
        }
    }
}

/// A storage's [`DataPtr`] as it was at one moment. It owns nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DataPtrInfo {
    /// The address of the bytes, or 0.
    pub address: usize,
    /// The number of bytes.
    pub nbytes: usize,
    /// Where the bytes are.
    pub device: Device,
    /// Whether they will be copied before the next write.
    pub read_only: bool,
}

impl StorageImpl {
    /// What its `DataPtr` is now. Unlike torch's `data_ptr()`, this never copies read-only memory.
    ///
    /// # Errors
    /// If the size is symbolic, or torch has withdrawn access to the bytes.
    pub fn data_ptr(&self) -> Result<DataPtrInfo> {
        let nbytes = ffi::storage_nbytes(self)?;
        let bytes = table::lock().bytes_of(self);
        let bytes = bytes?;
        let read_only = ffi::is_cow(bytes);
        Ok(DataPtrInfo { address: bytes.data.addr(), nbytes, device: bytes.device, read_only })
    }
}
