//! Blocking: up to a deadline, without the GIL, and with an ear for Ctrl-C.

use std::time::{Duration, Instant};

use rustix::time::Timespec;

use crate::Result;
use crate::ptr::gil;

/// The longest sleep, and so the longest that a death or a signal to another thread goes unnoticed.
pub(super) const TICK: Duration = Duration::from_millis(100);

/// The time that one call may take.
#[derive(Clone, Copy)]
pub(super) struct Wait(Option<Instant>);

impl Wait {
    pub(super) const FOREVER: Self = Self(None);

    pub(super) fn new(timeout: Option<Duration>) -> Self {
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    fn left(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    pub(super) fn is_over(self) -> bool {
        self.left().is_zero()
    }

    /// Calls `sleep` with its limit, and then runs Python's signal handlers. The caller holds no
    /// lock, and `sleep` returns none.
    pub(super) fn nap(self, sleep: impl FnOnce(Duration)) -> Result<()> {
        gil::without(|| sleep(self.left().min(TICK)));
        #[cfg(feature = "python")]
        if gil::is_held() {
            pyo3::Python::try_attach(|py| py.check_signals()).transpose()?;
        }
        Ok(())
    }
}

/// For a duration no longer than a tick.
pub(super) fn timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: 0, tv_nsec: duration.min(TICK).subsec_nanos().into() }
}
