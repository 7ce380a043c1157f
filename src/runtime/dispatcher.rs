//! The lock around our searches of torch's dispatcher, and our additions to it.

use std::sync::atomic::Ordering::Release;
use std::sync::{Mutex, MutexGuard};

use rtorchptr_runtime::fork::{Frozen, Handler};
use rtorchptr_types::unpoisoned;

use super::table::Hook;
use crate::ffi::libtorch;

static LOCK: Mutex<()> = Mutex::new(());

/// A child that was forked during a search would wait for its end at each later definition.
static AT_FORK: Handler = Handler::new(|| Box::new(Held { _guard: unpoisoned(LOCK.lock()) }));

struct Held {
    _guard: MutexGuard<'static, ()>,
}

impl Frozen for Held {
    fn thaw_in_child(self: Box<Self>) {}
}

/// `f` must not need the GIL.
pub(crate) fn locked<R>(f: impl FnOnce() -> R) -> R {
    AT_FORK.enrol();
    let _alone = unpoisoned(LOCK.lock());
    f()
}

/// Has `add_kernels` put `hook` in, unless another thread has done so.
///
/// # Panics
/// If torch refuses one, since nothing that relies on the hook would then be sound.
pub(super) fn install(hook: &Hook, add_kernels: impl FnOnce() -> Result<(), cxx::Exception>) {
    locked(|| {
        // Under another libtorch every call is refused, so none relies on it.
        if !hook.is_in() && libtorch::mismatch().is_none() {
            add_kernels().expect("torch takes kernels for its own operators");
        }
        hook.is_in.store(true, Release);
    });
}
