//! Blocking: up to a deadline, and in the way that the program around us needs.

use std::fmt::Debug;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::{Error, Result};

/// The longest sleep, and so the longest that a death or a signal to another thread goes unnoticed.
pub(crate) const TICK: Duration = Duration::from_millis(100);

/// After this, a wait with no timeout says what it is waiting for.
const WARN_AFTER: Duration = Duration::from_millis(if cfg!(test) { 300 } else { 30_000 });

/// A smaller copy is not worth the wait to get back what the hooks give up, such as the GIL.
const LONG_COPY: usize = 256 << 10;

/// Why [`WaitHooks`] end a wait.
pub type Interruption = Box<dyn std::error::Error + Send + Sync>;

/// For a runtime that must know when a thread blocks, as Python must. They are called with no lock held.
pub trait WaitHooks: Debug + Sync {
    /// Calls `work` once. It sleeps for up to 100 ms, or makes a large copy.
    fn block(&self, work: &mut dyn FnMut());

    /// Called after each sleep.
    ///
    /// # Errors
    /// The call that is waiting fails with [`Error::Interrupted`].
    fn check_interrupts(&self) -> Result<(), Interruption>;

    /// Tells the user of a wait that has lasted 30 seconds and has no timeout.
    ///
    /// # Errors
    /// As for [`check_interrupts`](Self::check_interrupts).
    fn warn(&self, warning: &str) -> Result<(), Interruption> {
        print(warning);
        Ok(())
    }
}

/// How long a call may take. A timeout converts to one, and `None` is no limit.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    deadline: Option<Instant>,
    hooks: Option<&'static dyn WaitHooks>,
}

impl From<Option<Duration>> for Wait {
    fn from(timeout: Option<Duration>) -> Self {
        Self { deadline: None, hooks: None }.restarted(timeout)
    }
}

impl Wait {
    /// The same time, spent through `hooks`.
    #[must_use]
    pub fn with_hooks(self, hooks: &'static dyn WaitHooks) -> Self {
        Self { hooks: Some(hooks), ..self }
    }

    /// Another time, from now, with the same hooks.
    pub(crate) fn restarted(self, timeout: Option<Duration>) -> Self {
        Self { deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)), ..self }
    }

    fn left(self) -> Duration {
        self.deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn is_over(self) -> bool {
        self.left().is_zero()
    }

    /// Calls `sleep` with its limit. The caller holds no lock, and `sleep` returns none.
    pub(crate) fn sleep(self, sleep: impl FnOnce(Duration)) -> Result<()> {
        self.block(|| sleep(self.left().min(TICK)));
        self.hooks.map_or(Ok(()), WaitHooks::check_interrupts).map_err(Error::Interrupted)
    }

    pub(crate) fn warn(self, cause: &str) -> Result<()> {
        let warning = format!("a call with no timeout has waited {WARN_AFTER:?}, since {cause}");
        match self.hooks {
            Some(hooks) => hooks.warn(&warning).map_err(Error::Interrupted)?,
            None => print(&warning),
        }
        Ok(())
    }

    /// Runs a copy of `nbytes`.
    pub(crate) fn copying<R>(self, nbytes: usize, copy: impl FnOnce() -> R) -> R {
        if nbytes < LONG_COPY { copy() } else { self.block(copy) }
    }

    fn block<R>(self, work: impl FnOnce() -> R) -> R {
        let Some(hooks) = self.hooks else { return work() };
        let (mut work, mut result) = (Some(work), None);
        hooks.block(&mut || result = work.take().map(|work| work()));
        result.expect("`block` calls the work once")
    }
}

/// How long one call has been held up.
pub(crate) struct Delay {
    since: Instant,
    has_warned: bool,
}

impl Delay {
    pub(crate) fn new() -> Self {
        Self { since: Instant::now(), has_warned: false }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }

    /// True once, when it is time to [warn](Wait::warn).
    pub(crate) fn is_time_to_warn(&mut self, wait: Wait) -> bool {
        let is_due = !self.has_warned && wait.deadline.is_none() && self.elapsed() >= WARN_AFTER;
        self.has_warned |= is_due;
        is_due
    }
}

fn print(warning: &str) {
    // `eprintln` would panic if nobody is reading.
    writeln!(io::stderr(), "rtorchptr: {warning}").ok();
}

/// Of the monotonic clock, which all processes share.
pub(crate) fn now_in_millis() -> usize {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as usize * 1000 + now.tv_nsec as usize / 1_000_000
}

/// For a duration no longer than a tick.
pub(crate) fn timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: 0, tv_nsec: duration.min(TICK).subsec_nanos().into() }
}
