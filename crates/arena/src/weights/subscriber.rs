//! Having the newest version at hand.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::{mem, thread};

use rustix::event::PollFlags;

use super::follow::{Follower, Inbox, Mail};
use super::mapped::{Mapped, UnmapQueue};
use super::{Version, file};
use crate::error::os;
use crate::fork::{Flag, ForkProof, generation};
use crate::shared::mapping::identify;
use crate::transport::{socket, socket_path};
use crate::{Result, Wait};

/// Follows the [`Publisher`](super::Publisher) at a path, and whichever succeeds it there.
///
/// A thread of its own gets each new version ready, and unmaps the old. Its descriptor is readable
/// while it [has news](Self::has_news). A forked child can use it as it is.
#[derive(Debug)]
pub struct Subscriber {
    inbox: Arc<Inbox>,
    /// In which its thread was last started.
    generation: AtomicUsize,
}

impl Subscriber {
    /// If a version has been published, this returns once that is ready, or `wait` is over.
    /// Nobody need be publishing yet.
    ///
    /// # Errors
    /// If `path` cannot be a socket's, or the system refuses.
    pub fn new(path: impl AsRef<Path>, wait: impl Into<Wait>) -> Result<Self> {
        let wait = wait.into();
        let inbox = Arc::new(Inbox {
            path: socket_path::absolute(path.as_ref())?,
            mail: ForkProof::default(),
            has_news: false.into(),
            news: Flag::new()?,
            newest: 0.into(),
        });
        let new = Self { inbox, generation: generation().into() };
        let (settled, mut is_settled) = (new.start()?, false);
        while !is_settled && !wait.is_over() {
            wait.sleep(|limit| {
                is_settled = settled.recv_timeout(limit) != Err(RecvTimeoutError::Timeout)
            })?;
        }
        Ok(new)
    }

    /// What it gives is disconnected once the thread knows whether there is a version.
    fn start(&self) -> Result<Receiver<()>> {
        let (unmap_queue, (unsettled, settled)) = (Arc::new(UnmapQueue::new()?), mpsc::channel());
        let follower = Follower::new(self.inbox.clone(), unmap_queue.clone(), unsettled);
        let _earlier = self.inbox.mail.with(|mail| mail.unmap_queue.replace(unmap_queue));
        let builder = thread::Builder::new().name("rtorchptr-follow".into());
        builder.spawn(|| follower.run()).map(|_| settled).map_err(os("start a thread"))
    }

    /// Gives a forked child a thread of its own.
    #[inline]
    fn revive(&self) -> Result<()> {
        let (then, now) = (self.generation.load(Relaxed), generation());
        if then != now && self.generation.swap(now, Relaxed) != now {
            self.inbox
                .mail
                .with(|_| self.inbox.has_news.load(Relaxed).then(|| self.inbox.news.raise()));
            self.start().inspect_err(|_| self.generation.store(then, Relaxed))?;
        }
        Ok(())
    }

    /// Whether [`latest`](Self::latest) has a version or an error that it has not given yet. This
    /// makes no system call.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.revive().is_err() || self.inbox.has_news.load(Acquire)
    }

    /// Whether [`latest`](Self::latest) would give `version`, and has before. This makes no system call.
    #[inline]
    pub fn is_up_to_date(&self, version: &Weak<Version>) -> bool {
        !self.has_news() && self.inbox.newest.load(Acquire) == version.as_ptr().addr()
    }

    /// The newest version that has arrived, if any has.
    ///
    /// # Errors
    /// Once, if something could not be received: [`BadPeer`](crate::Error::BadPeer) if it did not
    /// pass the checks. The subscriber goes on, with the version that it had.
    pub fn latest(&self) -> Result<Option<Arc<Version>>> {
        self.revive()?;
        self.inbox.mail.with(|Mail { newest, is_unseen, failure, .. }| {
            let failure = failure.take();
            *is_unseen &= failure.is_some();
            if !*is_unseen && self.inbox.has_news.swap(false, Relaxed) {
                self.inbox.news.lower();
            }
            failure.map_or_else(|| Ok(newest.as_ref().map(|it| it.version.clone())), Err)
        })
    }

    /// As [`latest`](Self::latest), but what is written to this reaches nothing else that this call has
    /// given. With it comes what [`is_up_to_date`](Self::is_up_to_date) knows it by.
    ///
    /// # Errors
    /// As for that, and if it cannot be mapped again.
    pub fn latest_apart(&self) -> Result<Option<(Arc<Version>, Weak<Version>)>> {
        self.latest()?;
        let taken = self.inbox.mail.with(|Mail { newest, unmap_queue, .. }| -> Result<_> {
            let (Some(newest), Some(unmap_queue)) = (newest, unmap_queue) else { return Ok(None) };
            if !mem::replace(&mut newest.is_taken, true) {
                return Ok(Some((newest.version.clone(), None)));
            }
            let len = identify(newest.file.as_fd())?.st_size as usize;
            let mapped = Mapped::new(newest.file.as_fd(), len, unmap_queue)?;
            mapped.show();
            Ok(Some((newest.version.clone(), Some(Arc::new(mapped)))))
        })?;
        let Some((first, again)) = taken else { return Ok(None) };
        let id = Arc::downgrade(&first);
        let own = again.map(|mapped| file::read(&mapped, first.number)).transpose()?;
        Ok(Some((own.map_or(first, Arc::new), id)))
    }

    /// Waits until it [has news](Self::has_news), and returns whether it has.
    ///
    /// # Errors
    /// Only if the [`WaitHooks`](crate::WaitHooks) ends the wait.
    pub fn wait(&self, wait: impl Into<Wait>) -> Result<bool> {
        let wait = wait.into();
        while !self.has_news() {
            if wait.is_over() {
                return Ok(false);
            }
            wait.sleep(|limit| _ = socket::ready(self.as_fd(), PollFlags::IN, limit))?;
        }
        Ok(true)
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        let (unmap_queue, _newest) = self
            .inbox
            .mail
            .with(|mail| (mail.unmap_queue.take(), mail.newest.take().map(|it| it.version)));
        unmap_queue.inspect(|unmap_queue| unmap_queue.wake.raise());
    }
}

impl AsFd for Subscriber {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // If that fails, so does the next call.
        self.revive().ok();
        self.inbox.news.as_fd()
    }
}

impl AsRawFd for Subscriber {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
