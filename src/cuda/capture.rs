//! Keeping clear of CUDA graph capture, and of the process's exit.
//!
//! An event recorded on a capturing stream becomes part of the graph, and an owner's destructor may
//! call `cudaFree`, which breaks any capture. So both happen only inside a [`Lull`]. None begins
//! during a known capture, and torch's own captures wait for those that have begun.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::Stream;
use super::per_thread::{Named, this_thread};
use crate::runtime::gil;
use rtorchptr_types::unpoisoned;

/// How long a capture, or exit, waits for a destructor that is stuck.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long torch may take from announcing a capture to starting it. One that fails may never
/// announce its end, so after this the stream itself is asked.
const STARTING: Duration = Duration::from_secs(1);

struct Capture {
    stream: Named,
    thread: u64,
    announced: Option<Instant>,
}

struct State {
    captures: Vec<Capture>,
    lulls: usize,
    exiting: bool,
}

static STATE: Mutex<State> = Mutex::new(State { captures: Vec::new(), lulls: 0, exiting: false });
static NO_LULLS: Condvar = Condvar::new();

/// The state, without the captures that have ended.
fn lock() -> MutexGuard<'static, State> {
    let mut state = unpoisoned(STATE.lock());
    state.captures.retain(|capture| {
        capture.announced.is_some_and(|at| at.elapsed() < STARTING)
            || capture.stream.here().is_capturing()
    });
    state
}

/// A stretch in which no known capture runs or starts.
pub(super) struct Lull(());

impl Lull {
    pub(super) fn begin() -> Option<Self> {
        let mut state = lock();
        (state.captures.is_empty() && !state.exiting).then(|| {
            state.lulls += 1;
            Self(())
        })
    }
}

impl Drop for Lull {
    fn drop(&mut self) {
        let mut state = unpoisoned(STATE.lock());
        state.lulls -= 1;
        if state.exiting || !state.captures.is_empty() {
            NO_LULLS.notify_all();
        }
    }
}

fn wait_for_lulls(state: MutexGuard<'static, State>) -> MutexGuard<'static, State> {
    unpoisoned(NO_LULLS.wait_timeout_while(state, PATIENCE, |state| state.lulls > 0)).0
}

/// torch is about to capture `stream`.
pub(super) fn starting(stream: Stream) {
    // torch makes a stream when first asked for its handle, which may take the GIL.
    stream.handle().ok();
    gil::detach(|| {
        let mut state = lock();
        // In the future, so that it cannot expire while we wait.
        let announced = Some(Instant::now() + PATIENCE);
        state.captures.push(Capture { stream: stream.into(), thread: this_thread(), announced });
        announce(&mut wait_for_lulls(state), Some(Instant::now()));
    });
}

/// torch's capture has ended, or has moved on to a conditional node.
pub(super) fn ended() {
    announce(&mut lock(), None);
    drop(lock());
}

fn announce(state: &mut State, announced: Option<Instant>) {
    let own = state.captures.iter_mut().filter(|capture| capture.thread == this_thread());
    own.for_each(|capture| capture.announced = announced);
}

/// Whether `stream` is being captured. From then on that capture is known, whoever began it.
pub(super) fn notice(stream: Stream) -> bool {
    if !stream.is_capturing() {
        return false;
    }
    let (stream, mut state) = (stream.into(), lock());
    if !state.captures.iter().any(|capture| capture.stream == stream) {
        state.captures.push(Capture { stream, thread: this_thread(), announced: None });
    }
    true
}

/// Whether owners are held back until this very thread ends a capture.
pub(super) fn is_on_this_thread() -> bool {
    lock().captures.iter().any(|capture| capture.thread == this_thread())
}

/// Allows no more lulls, since CUDA and torch are about to be torn down.
pub(super) fn exit() {
    let mut state = unpoisoned(STATE.lock());
    state.exiting = true;
    drop(wait_for_lulls(state));
}
