//! The queue of deferred releases, and the loop of the thread that runs them.
//!
//! The engine supplies libtorch and Python as a [`Process`], and `tests/loom` a model of them.

mod state;

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

use rtorchptr_types::unpoisoned;
use state::Worker;
pub use state::{Sequence, State};

use crate::shutdown::Shutdown;
use crate::sync::{Condvar, Mutex, MutexGuard, const_fn, thread_cell};

/// How many releases run for each time that the GIL is taken.
const BATCH: usize = 256;

thread_cell!(RUNNING_HERE: Option<Sequence> = None);

/// What a backlog needs of the program around it.
pub trait Process: Sized + 'static {
    /// A release. To drop one is to leak what it owns.
    type Job: Send;

    /// The program's only one.
    fn backlog() -> &'static Backlog<Self>;

    /// The program's only one.
    fn shutdown() -> &'static Shutdown;

    /// Starts the release thread.
    fn spawn(work: fn()) -> io::Result<()>;

    /// Runs `f` with the GIL, unless Python is exiting.
    fn attach(f: impl FnOnce());

    /// Runs `f` without the GIL.
    fn detach<R>(f: impl FnOnce() -> R) -> R;

    /// Runs a job. The backlog's lock is not held, so it may push others.
    fn release(job: Self::Job);

    /// Told, under the lock, how many jobs have not finished.
    fn publish_len(len: usize);
}

/// Jobs that wait for the release thread, or for any other that has the GIL.
#[derive(Debug)]
pub struct Backlog<P: Process> {
    state: Mutex<State<P::Job>>,
    work: Condvar,
    progress: Condvar,
}

impl<P: Process> Backlog<P> {
    const_fn! {
        /// With no job and no thread.
        #[expect(clippy::new_without_default, reason = "it is only ever a static")]
        pub fn new() -> Self {
            let state = Mutex::new(State::new(P::publish_len));
            Self { state, work: Condvar::new(), progress: Condvar::new() }
        }
    }

    /// To be held across a fork.
    pub fn lock(&self) -> MutexGuard<'_, State<P::Job>> {
        unpoisoned(self.state.lock())
    }

    /// Defers a release, or leaks it if Python is exiting.
    pub fn push(&self, job: P::Job) {
        if P::shutdown().has_begun() {
            return;
        }
        let mut state = self.lock();
        let sequence = RUNNING_HERE.with(Cell::get).unwrap_or_else(|| state.take_sequence());
        state.insert(sequence, job);
        // The job stays in line. The next push tries again, and a flush reports the failure.
        self.wake_worker(&mut state).ok();
    }

    /// A place in line for a release that someone else will [`run`](Self::run).
    pub fn promise(&self) -> Sequence {
        let mut state = self.lock();
        let sequence = RUNNING_HERE.with(Cell::get).unwrap_or_else(|| state.take_sequence());
        state.begin(sequence);
        sequence
    }

    /// Runs a release that has been begun, if there is one, and counts it as finished.
    pub fn run(&self, sequence: Sequence, job: Option<P::Job>) {
        if let Some(job) = job {
            let outer = RUNNING_HERE.with(|here| here.replace(Some(sequence)));
            P::release(job);
            RUNNING_HERE.with(|here| here.set(outer));
        }
        let mut state = self.lock();
        state.finish(sequence);
        if state.flushers > 0 {
            self.progress.notify_all();
        }
    }

    /// Runs the first jobs in line. The caller holds the GIL, if there is a Python.
    pub fn run_batch(&self) {
        for _ in 0..BATCH {
            let mut state = self.lock();
            let first = state.waiting.pop_front_if(|_| !P::shutdown().has_begun());
            let Some((sequence, job)) = first else { return };
            state.begin(sequence);
            drop(state);
            self.run(sequence, Some(job));
        }
    }

    /// Every job so far has an earlier number than this.
    pub fn next_sequence(&self) -> Sequence {
        self.lock().next
    }

    /// Waits, without the GIL, for every job with an earlier number, or for Python to begin to exit.
    /// Returns false if `timeout` came first.
    ///
    /// # Errors
    /// If the release thread is needed and cannot be started.
    pub fn wait_for(&self, sequence: Sequence, timeout: Duration) -> io::Result<bool> {
        let is_pending = |state: &State<_>| !state.has_run(sequence) && !P::shutdown().has_begun();
        if !is_pending(&self.lock()) {
            return Ok(true);
        }
        P::shutdown().when_begun(|| P::backlog().wake_all());
        P::detach(|| {
            let (mut state, start) = (self.lock(), Instant::now());
            if !state.waiting.is_empty() {
                self.wake_worker(&mut state)?;
            }
            while is_pending(&state) {
                let Some(left) = timeout.checked_sub(start.elapsed()) else { return Ok(false) };
                state.flushers += 1;
                state = unpoisoned(self.progress.wait_timeout(state, left)).0;
                state.flushers -= 1;
            }
            Ok(true)
        })
    }

    /// Has every sleeping thread see that Python has begun to exit.
    pub fn wake_all(&self) {
        // A thread that has looked, and is about to sleep, has the lock until it does.
        let _state = self.lock();
        self.progress.notify_all();
        self.work.notify_one();
    }

    fn wake_worker(&self, state: &mut State<P::Job>) -> io::Result<()> {
        match state.worker {
            Worker::Missing => P::spawn(|| P::backlog().work())?,
            Worker::Asleep => self.work.notify_one(),
            Worker::Busy => {}
        }
        state.worker = Worker::Busy;
        Ok(())
    }

    fn work(&self) {
        let mut state = self.lock();
        while !P::shutdown().has_begun() {
            if state.waiting.is_empty() {
                state.waiting.shrink_to(BATCH);
                state.worker = Worker::Asleep;
                state = unpoisoned(self.work.wait(state));
            } else {
                drop(state);
                P::attach(|| self.run_batch());
                state = self.lock();
            }
        }
    }
}
