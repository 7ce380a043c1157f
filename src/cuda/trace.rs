//! Listening to torch's GPU trace.

#![expect(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::ffi::stream_hooks::{trace_forward, trace_listen};
use crate::ffi::{Void, cpython};
use crate::runtime::callback::contain_panic;
use crate::runtime::lock::Protected;
use crate::runtime::{gil, shutdown, table};
use crate::{Error, Result};

macro_rules! kinds {
    ($($variant:ident $name:literal $doc:literal,)*) => {
        /// What a [`TraceEvent`] reports.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum TraceKind {
            $(#[doc = $doc] $variant,)*
        }

        impl TraceKind {
            /// In the order of `cpp/hooks/gpu_trace.h`.
            const ALL: &[Self] = &[$(Self::$variant),*];

            /// torch's name for it, such as `event_record`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

kinds! {
    EventCreation "event_creation" "An event was made.",
    EventDeletion "event_deletion" "An event was destroyed.",
    EventRecord "event_record" "An event was recorded on a stream.",
    EventWait "event_wait" "A stream was made to wait for an event.",
    EventSynchronization "event_synchronization" "The host waited for an event.",
    MemoryAllocation "memory_allocation" "torch allocated device memory.",
    MemoryDeallocation "memory_deallocation" "torch freed device memory.",
    StreamCreation "stream_creation" "A stream was made.",
    StreamSynchronization "stream_synchronization" "The host waited for a stream.",
    DeviceSynchronization "device_synchronization" "The host waited for the whole device.",
}

/// One thing that torch asked of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceEvent {
    /// What happened.
    pub kind: TraceKind,
    /// When the host asked, on `CLOCK_MONOTONIC`.
    pub time: Duration,
    /// The kernel's id for the thread that asked.
    pub thread: u32,
    /// The `CUevent`, for the kinds that have one.
    pub event: Option<usize>,
    /// The `CUstream`, for the kinds that have one. That of the default stream is 0.
    pub stream: Option<usize>,
    /// The address of the memory, for the kinds that have one.
    pub address: Option<usize>,
}

type Callback = Arc<dyn Fn(&TraceEvent) + Send + Sync>;

static CALLBACKS: Protected<Vec<Callback>> = Protected::new(Vec::new());

fn with_callbacks<R>(f: impl FnOnce(&mut Vec<Callback>) -> R) -> R {
    f(table::lock().get(&CALLBACKS))
}

/// Keeps a callback listening. A call that has begun on another thread may end after its drop.
#[must_use = "dropping it ends the trace"]
pub struct Listener(Callback);

/// Calls `callback` for each event of torch's GPU trace, on the thread that caused it.
///
/// Any number may listen, beside torch's sanitizer. A callback is not told of events that it causes
/// itself. Under Python, torch takes the GIL for each event from then on.
///
/// ```no_run
/// let _listener = rtorchptr::cuda::trace(|event| println!("{}", event.kind.name()))?;
/// # Ok::<(), rtorchptr::Error>(())
/// ```
pub fn trace(callback: impl Fn(&TraceEvent) + Send + Sync + 'static) -> Result<Listener> {
    super::stream::init()?;
    listen(callback)
}

/// As [`trace`], without starting CUDA.
pub(super) fn listen(callback: impl Fn(&TraceEvent) + Send + Sync + 'static) -> Result<Listener> {
    activate_pythons()?;
    // SAFETY: the listener gives `forward` what it needs.
    unsafe { trace_listen(notify, |call| forward(call)) };
    let callback: Callback = Arc::new(callback);
    with_callbacks(|callbacks| callbacks.push(callback.clone()));
    Ok(Listener(callback))
}

/// torch fills the slot only once, over whatever is there. So let it, before we stand in front.
fn activate_pythons() -> Result<()> {
    let Some(api) = cpython::running() else { return Ok(()) };
    // SAFETY: `call` gives us the GIL. A null object fails the next call, and `Py_DecRef` takes one.
    gil::call_python(|| unsafe {
        let callbacks = (api.import)(c"torch.cuda._gpu_trace".as_ptr());
        let torch = (api.dict_item)((api.modules)(), c"torch._C".as_ptr());
        let done = (!callbacks.is_null() && !torch.is_null())
            .then(|| (api.call_method)(torch, c"_activate_gpu_trace".as_ptr(), std::ptr::null()));
        (api.decref)(callbacks);
        done.filter(|done| !done.is_null())
            .map(|done| (api.decref)(done))
            .ok_or(Error::NoInterpreter)
    })
}

/// torch's hook runs Python code, and would lose an exception that is freeing a tensor as it unwinds.
///
/// # Safety
/// `call` is what the listener has just given.
unsafe fn forward(call: *const Void) {
    // SAFETY: the listener keeps `call` alive until this function returns.
    let forward = || Ok(unsafe { trace_forward(call) }?);
    // An event cannot fail, and torch has logged whatever its callbacks raised.
    if gil::is_python_thread() {
        gil::call_python(forward).ok()
    } else {
        shutdown::postpone(forward).and_then(Result::ok)
    };
}

fn notify(kind: u8, event: usize, stream: usize, address: usize) {
    use TraceKind::*;
    thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
    if INSIDE.replace(true) {
        return;
    }
    let kind = TraceKind::ALL[usize::from(kind)];
    let has_stream =
        matches!(kind, EventRecord | EventWait | StreamCreation | StreamSynchronization);
    let event = TraceEvent {
        kind,
        time: clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default(),
        thread: rustix::thread::gettid().as_raw_nonzero().get().unsigned_abs(),
        event: (event != 0).then_some(event),
        stream: has_stream.then_some(stream),
        address: matches!(kind, MemoryAllocation | MemoryDeallocation).then_some(address),
    };
    for callback in with_callbacks(|callbacks| callbacks.clone()) {
        contain_panic(move || callback(&event));
    }
    INSIDE.set(false);
}

impl Drop for Listener {
    fn drop(&mut self) {
        with_callbacks(|callbacks| callbacks.retain(|other| !Arc::ptr_eq(other, &self.0)));
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").finish_non_exhaustive()
    }
}
