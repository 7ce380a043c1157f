//! What a forked child must not find: a lock taken, or a descriptor that speaks for its parent.

#![expect(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use rtorchptr_runtime::fork::{Frozen, Handler};
use rtorchptr_types::unpoisoned;
use rustix::event::{EventfdFlags, eventfd};

use crate::Result;
use crate::descriptor::{Descriptor, mark};
use crate::error::os;

/// The descriptors of every [`Uninherited`].
static GATE: Mutex<Vec<Arc<Descriptor>>> = Mutex::new(Vec::new());
static AT_FORK: Handler = Handler::new(|| Box::new(NoFork(unpoisoned(GATE.lock()))));
static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// Keeps any fork waiting, so it is had only briefly. No [`Uninherited`] is dropped meanwhile.
pub(crate) struct NoFork(MutexGuard<'static, Vec<Arc<Descriptor>>>);

impl NoFork {
    pub(crate) fn new() -> Self {
        AT_FORK.enrol();
        Self(unpoisoned(GATE.lock()))
    }

    /// `fd` has been opened while this was had.
    pub(crate) fn adopt(&mut self, fd: OwnedFd) -> Uninherited {
        let descriptor = Arc::new(Descriptor::from(fd));
        self.0.push(descriptor.clone());
        Uninherited(Some(descriptor))
    }
}

impl Frozen for NoFork {
    fn thaw_in_child(self: Box<Self>) {
        GENERATION.fetch_add(1, Relaxed);
        for descriptor in self.0.iter() {
            let Some(fd) = descriptor.number() else { continue };
            // SAFETY: it is ours, and no other thread is left to open anything in between.
            unsafe {
                libc::close(fd);
                if let Ok(new) = event().map(IntoRawFd::into_raw_fd)
                    && new != fd
                {
                    libc::dup3(new, fd, libc::O_CLOEXEC);
                    libc::close(new);
                }
            }
            descriptor.identify();
        }
    }
}

/// A number that is different in a forked child, once any [`NoFork`] has been had.
pub(crate) fn generation() -> usize {
    GENERATION.load(Relaxed)
}

/// A mutex that no child finds locked.
#[derive(Debug, Default)]
pub(crate) struct ForkProof<T>(Mutex<T>);

impl<T> ForkProof<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _no_fork = NoFork::new();
        let mut value = unpoisoned(self.0.lock());
        work(&mut value)
    }
}

/// A descriptor in whose place a forked child finds a new eventfd.
///
/// # Invariants
/// Until it is dropped it has a descriptor, which is in [`GATE`] too.
#[derive(Debug)]
pub(crate) struct Uninherited(Option<Arc<Descriptor>>);

impl Uninherited {
    pub(crate) fn new(open: impl FnOnce() -> Result<OwnedFd>) -> Result<Self> {
        let mut no_fork = NoFork::new();
        open().map(|fd| no_fork.adopt(fd))
    }
}

impl AsFd for Uninherited {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("it has not been dropped").as_fd()
    }
}

impl Drop for Uninherited {
    fn drop(&mut self) {
        let mut no_fork = NoFork::new();
        if let Some(own) = self.0.take() {
            no_fork.0.retain(|it| !Arc::ptr_eq(it, &own));
        }
    }
}

fn event() -> Result<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
        .and_then(mark)
        .map_err(os("make an eventfd"))
}

/// A descriptor that is readable from when it is raised until it is lowered. A child has its own.
#[derive(Debug)]
pub(crate) struct Flag(Uninherited);

impl Flag {
    pub(crate) fn new() -> Result<Self> {
        Uninherited::new(event).map(Self)
    }

    /// Whether the process has closed it, so that nothing can be waited for any more.
    pub(crate) fn is_lost(&self) -> bool {
        self.0.0.as_ref().is_none_or(|it| it.number().is_none())
    }

    pub(crate) fn raise(&self) {
        rustix::io::write(self, &1u64.to_ne_bytes()).ok();
    }

    pub(crate) fn lower(&self) {
        rustix::io::read(self, &mut [0; 8]).ok();
    }
}

impl AsFd for Flag {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that a child can close to make its members with, if its parent had none free.
#[derive(Debug, Default)]
pub(crate) struct Reserve(Mutex<Option<Descriptor>>);

impl Reserve {
    pub(crate) fn refill(&self) {
        let mut reserve = unpoisoned(self.0.lock());
        *reserve = reserve.take().or_else(|| event().ok().map(Descriptor::from));
    }

    pub(crate) fn spend(&self) {
        unpoisoned(self.0.lock()).take();
    }
}
