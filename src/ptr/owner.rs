//! Any Rust value as the context of a `DataPtr`.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::ffi::data_ptr::{Deleter, RawDataPtr};
use crate::runtime::callback::contain_panic;
use crate::runtime::external::{self, External, Memory, Origin};
use crate::runtime::table::totals;
use crate::runtime::{changes, deleter, gil, release};

/// What the context says about itself, whatever the owner's type.
#[derive(Clone, Copy)]
pub(crate) struct Role {
    /// The owner lent the bytes by `&mut`, so they are initialised and nobody else has them.
    pub(crate) exclusive: bool,
    /// It is a user's owner, and not a `WithCallbacks`, so it shows in the counters.
    pub(crate) counted: bool,
    /// Dropping it could run users' code or release a Python object.
    pub(crate) needs_gil: bool,
    /// It could hold a `Py<T>`, so PyO3 must be told that we have the GIL.
    pub(crate) uses_pyo3: bool,
    /// torch may free it in the middle of a resize.
    pub(crate) is_resizable: bool,
}

impl Role {
    pub(crate) const FOREIGN: Self = Self {
        exclusive: false,
        counted: true,
        needs_gil: true,
        uses_pyo3: true,
        is_resizable: false,
    };
}

#[repr(C)]
struct Boxed<O> {
    drop: Deleter,
    role: Role,
    /// What it has added to the shared bytes.
    nbytes: usize,
    owner: O,
}

/// Boxes `owner`. Returns what releases it, with no bytes yet, and where the owner now lives.
pub(crate) fn boxed<O: Send + 'static>(owner: O, role: Role) -> (RawDataPtr, *mut O) {
    totals().owners_made.fetch_add(role.counted.into(), Relaxed);
    let context = Box::into_raw(Box::new(Boxed { drop: drop_boxed::<O>, role, nbytes: 0, owner }));
    // SAFETY: `context` is a live allocation.
    (RawDataPtr::releasing(context.cast(), release_owner), unsafe { &raw mut (*context).owner })
}

/// # Safety
/// `raw` is fresh from [`boxed`], and has been given its address and its device.
pub(super) unsafe fn count_shared(raw: &RawDataPtr, nbytes: usize) {
    // SAFETY: the head is the same for every `O`, and nothing else has it yet.
    unsafe { (*raw.context.cast::<Boxed<()>>()).nbytes = nbytes };
    totals().bytes_shared.fetch_add(nbytes as u64, Relaxed);
    if raw.device.is_cpu() {
        let (key, address) = (raw.context.addr(), raw.data.addr());
        external::added(External { key, memory: Memory::host(Origin::Wrapped), address, nbytes });
    }
}

/// # Safety
/// What `raw` owns has not been released.
unsafe fn head(raw: &RawDataPtr) -> Option<&Boxed<()>> {
    // SAFETY: only `boxed` pairs a context with this deleter, and the head is the same for every `O`.
    (raw.owns() && raw.has_deleter(release_owner)).then(|| unsafe { &*raw.context.cast() })
}

/// Whether `raw` holds an exclusive owner.
///
/// # Safety
/// What `raw` owns has not been released.
pub(crate) unsafe fn is_exclusive(raw: &RawDataPtr) -> bool {
    // SAFETY: `raw` has not been released, so its context is alive.
    unsafe { head(raw) }.is_some_and(|head| head.role.exclusive)
}

/// Whether releasing `raw` may need the GIL.
///
/// # Safety
/// What `raw` owns has not been released.
#[inline]
pub(crate) unsafe fn needs_gil(raw: &RawDataPtr) -> bool {
    // SAFETY: `raw` has not been released, so its context is alive.
    unsafe { head(raw) }.is_none_or(|head| head.role.needs_gil)
}

/// Changes the role of the owner in `raw`, if there is one.
///
/// # Safety
/// The caller owns `raw`, and the new role is true.
#[inline]
pub(super) unsafe fn recast(raw: &RawDataPtr, change: impl FnOnce(&mut Role)) {
    // SAFETY: the caller's promise. The head is the same for every `O`.
    unsafe {
        if head(raw).is_some() {
            change(&mut (*raw.context.cast::<Boxed<()>>()).role);
        }
    }
}

type Callback = Box<dyn FnOnce() + Send>;

/// Some bytes, and what to call after them. They are one release, so no part can be deferred alone.
struct WithCallbacks(RawDataPtr, Vec<Callback>);

// SAFETY: the bytes come from a `DataPtr`, which may be released on any thread.
unsafe impl Send for WithCallbacks {}

impl Drop for WithCallbacks {
    fn drop(&mut self) {
        // SAFETY: we own the bytes. As an owner we are dropped with the GIL, as theirs must be.
        unsafe {
            let drop = head(&self.0).map(|head| head.drop).or(self.0.deleter);
            deleter::run(RawDataPtr { deleter: drop, ..self.0 });
        }
        for callback in self.1.drain(..) {
            contain_panic(callback);
        }
    }
}

/// `raw`, with `callback` to be called after its release.
///
/// # Safety
/// The caller gives up what `raw` owns.
pub(crate) unsafe fn then_call(raw: RawDataPtr, callback: Callback) -> RawDataPtr {
    // SAFETY: we own `raw` now, so its context is alive.
    let role = unsafe { head(&raw) }.map(|head| head.role);
    if role.is_some_and(|role| !role.counted) {
        // SAFETY: nothing else is boxed uncounted.
        unsafe { (*raw.context.cast::<Boxed<WithCallbacks>>()).owner.1.push(callback) };
        return raw;
    }
    let role =
        Role { counted: false, needs_gil: true, uses_pyo3: true, ..role.unwrap_or(Role::FOREIGN) };
    let (RawDataPtr { context, deleter, .. }, _) = boxed(WithCallbacks(raw, vec![callback]), role);
    RawDataPtr { context, deleter, ..raw }
}

/// The one deleter of every owner. It is never inlined, so that its address identifies it.
///
/// # Safety
/// `context` came from [`boxed`], and is not used again.
#[inline(never)]
unsafe extern "C" fn release_owner(context: *mut c_void) {
    // SAFETY: the head is the same for every `O`, and `O` is `Send`.
    unsafe {
        let Boxed::<()> { drop, role, .. } = *context.cast();
        if !role.needs_gil {
            drop(context);
        } else if role.is_resizable && !deleter::is_deliberate(context) {
            changes::postpone(RawDataPtr::releasing(context, release_owner));
        } else {
            release::with_gil(RawDataPtr::releasing(context, drop));
        }
    }
}

/// # Safety
/// `context` came from [`boxed`] with this `O`, and is not used again.
unsafe extern "C" fn drop_boxed<O>(context: *mut c_void) {
    // SAFETY: `boxed` leaked this box for this `O`, and a deleter is called once.
    let boxed = unsafe { Box::from_raw(context.cast::<Boxed<O>>()) };
    let (Role { counted, uses_pyo3, .. }, nbytes) = (boxed.role, boxed.nbytes);
    external::removed(context.addr());
    contain_panic(|| if uses_pyo3 { drop_attached(boxed) } else { drop(boxed) });
    totals().bytes_released.fetch_add(nbytes as u64, Release);
    totals().owners_released.fetch_add(counted.into(), Release);
}

/// We hold the GIL. Telling PyO3 so lets it release a `Py<T>` in the owner now, and not some day.
#[cfg(feature = "python")]
fn drop_attached<T>(owner: T) {
    pyo3::Python::try_attach(|_| drop(owner));
}

#[cfg(not(feature = "python"))]
use drop as drop_attached;

/// An owner that is dropped without the GIL, because that may take long.
pub(crate) struct Detached<O: Send>(Option<O>);

impl<O: Send> Detached<O> {
    pub(crate) fn new(owner: O) -> Self {
        Self(Some(owner))
    }
}

impl<O: Send> Drop for Detached<O> {
    fn drop(&mut self) {
        let owner = self.0.take();
        // PyO3 must know, or it would release a `Py<T>` in the owner on the spot.
        #[cfg(feature = "python")]
        if gil::is_held() {
            pyo3::Python::try_attach(|py| py.detach(|| drop(owner)));
            return;
        }
        gil::detach(|| drop(owner));
    }
}
