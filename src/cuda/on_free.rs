//! Callbacks, which for memory that a GPU uses come after its streams.

use std::convert::Infallible;

use super::foreign::ready_if_pinned;
use super::order::{Ready, behind_streams};
use super::{Stream, pending};
use crate::ffi::libtorch;
use crate::ptr::owner;
use crate::{DataPtr, Device, Result};

impl DataPtr {
    /// Adds `callback`, to be called once, just after the bytes have been freed.
    ///
    /// On a GPU or in pinned memory, that is after the work that uses them: it is as if this also
    /// called [`used_on`](Self::used_on) with the current stream, or
    /// [`watching_copies`](Self::watching_copies).
    #[doc(alias = "compare_exchange_deleter")]
    #[must_use]
    pub fn on_free(self, callback: impl FnOnce() + Send + 'static) -> Self {
        let users = Users::of(self.device(), self.address());
        let bytes = users.then_call(self, callback);
        let Ok(()) = users.wait_for_room(|| Ok::<_, Infallible>(()));
        bytes
    }
}

/// The GPU that may use some bytes, and the stream on which it would.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations, reason = "it is only ever passed on")]
pub struct Users(Option<(Ready, Option<Stream>)>);

impl Users {
    /// This may start CUDA, which runs Python code.
    pub fn of(device: Device, address: usize) -> Self {
        Self(if address == 0 || libtorch::mismatch().is_some() {
            None
        } else if device.is_cuda() {
            Ready::new(device).ok().map(|ready| (ready, Stream::current(device).ok()))
        } else {
            ready_if_pinned(device, address).map(|ready| (ready, None))
        })
    }

    /// `bytes`, with `callback` to be called after them. This neither waits nor runs Python code.
    pub fn then_call(self, bytes: DataPtr, callback: impl FnOnce() + Send + 'static) -> DataPtr {
        // SAFETY: we own the bytes, and put what releases them in their place.
        let bytes = unsafe {
            bytes.map_ffi(|mut raw| {
                let last = behind_streams(&mut raw);
                *last = owner::then_call(*last, Box::new(callback));
                raw
            })
        };
        match self.0 {
            Some((ready, stream)) => ready.order(bytes, stream),
            None => bytes,
        }
    }

    /// Waits as wrapping would, unless `interrupted` fails.
    pub fn wait_for_room<E>(self, interrupted: impl Fn() -> Result<(), E>) -> Result<(), E> {
        self.0.map_or(Ok(()), |_| pending::wait_for_room(interrupted))
    }
}
