//! Keeps our locks usable in a forked child, which has only the thread that forked.

use std::cell::Cell;
use std::sync::MutexGuard;

use super::claim::{self, Claim, Claims};
use super::{gil, queue};

/// Every lock, in the order of taking. Holding them means that no other thread is half way through.
struct Frozen {
    claims: MutexGuard<'static, Claims>,
    queue: MutexGuard<'static, queue::Queue>,
    /// Taken first, but dropped last since that needs `claims`.
    _everything: Claim,
}

thread_local! {
    static FROZEN: Cell<Option<Frozen>> = const { Cell::new(None) };
}

/// Has three safe functions called around every fork, from when the library is loaded. Registering
/// lazily would itself race with a fork.
macro_rules! at_fork {
    ($before:ident, $in_parent:ident, $in_child:ident) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static REGISTER: extern "C" fn() = {
            extern "C" fn register() {
                let [before, in_parent, in_child]: [extern "C" fn(); 3] =
                    [$before, $in_parent, $in_child];
                // SAFETY: being safe functions, the handlers are sound to call at any fork.
                unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
            }
            register
        };
    };
}
pub(crate) use at_fork;

at_fork!(before, in_parent, in_child);

extern "C" fn before() {
    gil::before_fork();
    let everything = Claim::everything();
    let frozen = Frozen { claims: claim::lock(), queue: queue::lock(), _everything: everything };
    FROZEN.try_with(|slot| slot.set(Some(frozen))).ok();
}

extern "C" fn in_parent() {
    FROZEN.try_with(Cell::take).ok();
    gil::after_fork_in_parent();
}

extern "C" fn in_child() {
    if let Ok(Some(mut frozen)) = FROZEN.try_with(Cell::take) {
        frozen.claims.after_fork();
        frozen.queue.after_fork();
    }
    gil::after_fork_in_child();
}
