//! The lock around our searches of torch's dispatcher, and our additions to it.

use std::sync::{Mutex, MutexGuard};

use rtorchptr_runtime::fork::{Frozen, Handler};
use rtorchptr_types::unpoisoned;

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
