//! The per-thread default stream, whose one handle means another stream on each thread.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::Device;
use crate::ffi::stream::Stream;

/// c10 takes the handle of an external stream for its id. This is `CU_STREAM_PER_THREAD`.
const PER_THREAD: i64 = 2;
const LEGACY: i64 = 0;

/// A stream, in a form that can pass to another thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Named {
    stream: Stream,
    /// The thread whose own stream it is.
    thread: Option<u64>,
}

impl From<Stream> for Named {
    fn from(stream: Stream) -> Self {
        let is_per_thread = stream.device.is_cuda() && stream.id == PER_THREAD;
        Self { stream: stream.canonical(), thread: is_per_thread.then(this_thread) }
    }
}

impl Named {
    pub(super) fn device(self) -> Device {
        self.stream.device
    }

    /// A stream on which this thread can come after its work. Another thread's own is out of reach,
    /// but the legacy stream waits for all of those, and is unusable while one is being captured.
    pub(super) fn here(self) -> Stream {
        match self.thread {
            Some(thread) if thread != this_thread() => Stream { id: LEGACY, ..self.stream },
            _ => self.stream,
        }
    }
}

/// Unlike the system's numbers for threads, these are never used again.
pub(super) fn this_thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    thread_local!(static OWN: u64 = NEXT.fetch_add(1, Relaxed));
    OWN.with(|own| *own)
}
