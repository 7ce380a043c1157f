//! This copy's table of the runtime, and how the copies in a process come to use one.

#![expect(unsafe_code)]

use std::ptr;
use std::sync::atomic::AtomicBool;

use rtorchptr_runtime::SpinLock;

use crate::access::{device_share, shares};
use crate::ffi::libtorch;
use crate::runtime::table::{self, Hook, Hooks, Runtime, Totals};
use crate::runtime::{backlog, borrows, changes, fork, writes};
use crate::{cuda, memory};

static OWN: Runtime = Runtime {
    lock: SpinLock::new(),
    borrows: borrows::own::calls(),
    shares: shares::CALLS,
    hooks: Hooks { changes: Hook::new(changes::hook), writes: Hook::new(writes::hook) },
    releases: backlog::CALLS,
    totals: Totals::new(),
    heap: memory::calls::calls(),
    streams: cuda::order::calls(),
    share_on_device: device_share::share,
    has_warned_of_large_copy: AtomicBool::new(false),
};

// A guard may be taken before Python starts, or with no Python, so this cannot wait for an import.
rtorchptr_runtime::on_load!(join());

fn join() {
    let ours = (&raw const OWN).expose_provenance();
    // SAFETY: the loader runs one library's constructors at a time, and nothing of ours has run yet.
    let first = unsafe { libtorch::meet(table::VERSION, ours) };
    // SAFETY: that is `ours`, or the address of the same static in a copy with this version of its
    // layout, whose library `meet` has made permanent.
    table::adopt(unsafe { &*ptr::with_exposed_provenance(first) });
    fork::enrol(first == ours);
}
