//! A model of the program around the backlog: Python, its exit, and the release thread.

use std::io;
use std::sync::Mutex;

use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};
use rtorchptr_runtime::backlog::{Backlog, Process};
use rtorchptr_runtime::shutdown::Shutdown;

pub type Job = Box<dyn FnOnce() + Send>;

/// What it keeps under the standard `Mutex` is out of loom's sight, and so orders nothing.
pub struct Model {
    pub backlog: Backlog<Self>,
    pub shutdown: Shutdown,
    /// Read by whoever calls Python, and written when it is finalised.
    interpreter: UnsafeCell<()>,
    worker: Mutex<Option<JoinHandle<()>>>,
    pending: Mutex<usize>,
}

loom::lazy_static! {
    pub static ref MODEL: Model = Model {
        backlog: Backlog::new(),
        shutdown: Shutdown::default(),
        interpreter: UnsafeCell::new(()),
        worker: Mutex::new(None),
        pending: Mutex::new(0),
    };
}

impl Model {
    /// Runs `test` in every order in which threads are interrupted up to three times.
    pub fn check(test: fn()) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(3);
        builder.check(move || {
            let model = &*MODEL;
            test();
            model.shutdown.begin();
            model.backlog.wake_all();
            let worker = model.worker.lock().unwrap().take();
            worker.into_iter().for_each(|worker| worker.join().unwrap());
        });
    }

    pub fn call_python(&self) {
        self.interpreter.with(|_| ());
    }

    /// What the engine's `atexit` function does, and then the end of Python.
    pub fn exit(&self) {
        self.shutdown.begin();
        while self.shutdown.is_held_back() {
            thread::yield_now();
        }
        while self.shutdown.is_postponed() {
            thread::yield_now();
        }
        self.interpreter.with_mut(|_| ());
    }

    pub fn pending(&self) -> usize {
        *self.pending.lock().unwrap()
    }
}

impl Process for Model {
    type Job = Job;

    fn backlog() -> &'static Backlog<Self> {
        &MODEL.backlog
    }

    fn shutdown() -> &'static Shutdown {
        &MODEL.shutdown
    }

    fn spawn(work: fn()) -> io::Result<()> {
        let worker = thread::spawn(work);
        assert!(MODEL.worker.lock().unwrap().replace(worker).is_none(), "a second release thread");
        Ok(())
    }

    fn attach(f: impl FnOnce()) {
        if let Some(_postponed) = MODEL.shutdown.postpone() {
            MODEL.call_python();
            f();
        }
    }

    fn detach<R>(f: impl FnOnce() -> R) -> R {
        f()
    }

    fn release(job: Job) {
        MODEL.call_python();
        job();
    }

    fn publish_len(len: usize) {
        *MODEL.pending.lock().unwrap() = len;
    }
}
