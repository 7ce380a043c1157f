//! A subscriber's thread. It asks for each new version, maps it, and finds the next publisher.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::mapped::{Mapped, UnmapQueue};
use super::{Version, file, protocol};
use crate::descriptor::Descriptor;
use crate::error::os;
use crate::fork::{Flag, ForkProof, NoFork, Uninherited};
use crate::shared::mapping::identify;
use crate::transport::{socket, socket_path};
use crate::{Error, Result};

/// How often to look for a publisher that is not there, and to try again one that was at fault.
const ABSENT: Duration = Duration::from_millis(50);
const AT_FAULT: Duration = Duration::from_secs(1);
/// How long a new subscriber waits for a publisher that does not answer, as a stopped one would not.
const SILENT: Duration = Duration::from_secs(2);

/// What a subscriber shares with its thread.
#[derive(Debug)]
pub(super) struct Inbox {
    pub(super) path: PathBuf,
    pub(super) mail: ForkProof<Mail>,
    /// These two change together, with the mail's lock.
    pub(super) has_news: AtomicBool,
    pub(super) news: Flag,
    /// The address of the newest version.
    pub(super) newest: AtomicUsize,
}

#[derive(Debug, Default)]
pub(super) struct Mail {
    pub(super) newest: Option<Newest>,
    pub(super) is_unseen: bool,
    pub(super) failure: Option<Error>,
    /// `None` once the subscriber has gone.
    pub(super) unmap_queue: Option<Arc<UnmapQueue>>,
}

#[derive(Debug)]
pub(super) struct Newest {
    pub(super) version: Arc<Version>,
    /// Whether somebody has been given its mapping to write to.
    pub(super) is_taken: bool,
    /// To map it again. It is opened and closed with the mail's lock, so a forked child has it only here.
    pub(super) file: Descriptor,
    pub(super) inode: u64,
}

pub(super) struct Follower {
    inbox: Arc<Inbox>,
    unmap_queue: Arc<UnmapQueue>,
    unsettled: Option<Sender<()>>,
    /// Trying again would otherwise report the same every time.
    last_failure: String,
}

impl Inbox {
    /// `deliver` gives what is to be dropped without the lock.
    fn announce<T>(&self, deliver: impl FnOnce(&mut Mail) -> T) -> T {
        self.mail.with(|mail| {
            let displaced = deliver(mail);
            self.has_news.store(true, Release);
            self.news.raise();
            displaced
        })
    }
}

impl Follower {
    pub(super) fn new(
        inbox: Arc<Inbox>,
        unmap_queue: Arc<UnmapQueue>,
        unsettled: Sender<()>,
    ) -> Self {
        Self { inbox, unmap_queue, unsettled: Some(unsettled), last_failure: String::new() }
    }

    pub(super) fn run(mut self) {
        loop {
            let pause = match self.follow() {
                Ok(()) => return,
                Err(Error::Disconnected) => ABSENT,
                Err(error) => {
                    if error.to_string() != self.last_failure {
                        self.last_failure = error.to_string();
                        self.inbox.announce(|mail| mail.failure = Some(error));
                    }
                    AT_FAULT
                }
            };
            self.unsettled = None;
            if !self.sleep(None, Some(pause)) {
                return;
            }
        }
    }

    /// Until `socket` is readable or `limit` is over. Returns whether the subscriber is still there.
    fn sleep(&self, socket: Option<BorrowedFd<'_>>, limit: Option<Duration>) -> bool {
        let (wake, since) = (&self.unmap_queue.wake, Instant::now());
        loop {
            wake.lower();
            self.unmap_queue.empty();
            if wake.is_lost() || self.inbox.mail.with(|mail| mail.unmap_queue.is_none()) {
                return false;
            }
            let left =
                limit.and_then(|it| Timespec::try_from(it.saturating_sub(since.elapsed())).ok());
            let fds = [wake.as_fd()].into_iter().chain(socket);
            let mut polled =
                Vec::from_iter(fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            if poll(&mut polled, left.as_ref()) != Err(Errno::INTR)
                && polled[0].revents().is_empty()
            {
                return true;
            }
        }
    }

    fn connect(&self) -> Result<Uninherited> {
        let socket = Uninherited::new(socket::new)?;
        match socket_path::connect(&socket, &self.inbox.path) {
            Err(Errno::NOENT | Errno::CONNREFUSED | Errno::AGAIN) => Err(Error::Disconnected),
            Err(errno) => Err(os("connect to a publisher")(errno)),
            Ok(()) if socket::is_same_user(socket.as_fd())? => Ok(socket),
            Ok(()) => Err(os("subscribe to another user's weights")(Errno::ACCESS)),
        }
    }

    /// One publisher, until that goes. It succeeds only if the subscriber goes first.
    fn follow(&mut self) -> Result<()> {
        let socket = self.connect()?;
        // If it has gone, what it said last is still to be read.
        let ask = || _ = protocol::send(socket.as_fd(), 0, None);
        ask();
        while self.sleep(Some(socket.as_fd()), self.unsettled.as_ref().map(|_| SILENT)) {
            let mut no_fork = NoFork::new();
            match socket::receive(socket.as_fd(), RecvFlags::empty())? {
                Some(packet) if protocol::is_news(&packet) => ask(),
                Some(packet) => {
                    let number = protocol::check(&packet)?;
                    let file = packet.into_files()?.pop().map(|file| no_fork.adopt(file));
                    drop(no_fork);
                    file.map(|file| self.receive(file, number)).transpose()?;
                    self.last_failure.clear();
                }
                None => {}
            }
            self.unsettled = None;
        }
        Ok(())
    }

    fn receive(&self, file: Uninherited, number: u64) -> Result<()> {
        let (len, inode) = (file::check(file.as_fd())?, identify(file.as_fd())?.st_ino);
        if self.inbox.mail.with(|mail| mail.newest.as_ref().is_some_and(|it| it.inode == inode)) {
            return Ok(());
        }
        let map = |_: &mut Mail| Mapped::new(file.as_fd(), len, &self.unmap_queue);
        let mapped = Arc::new(self.inbox.mail.with(map)?);
        let version = Arc::new(file::read(&mapped, number)?);
        mapped.fault_in();
        let _displaced = self.inbox.announce(|mail| {
            let file = file.as_fd().try_clone_to_owned().map_err(os("keep the weights"))?;
            mapped.show();
            self.inbox.newest.store(Arc::as_ptr(&version).addr(), Release);
            (mail.is_unseen, mail.failure) = (true, None);
            let newest =
                Newest { version: version.clone(), is_taken: false, file: file.into(), inode };
            Ok::<_, Error>(mail.newest.replace(newest).map(|it| it.version))
        })?;
        Ok(())
    }
}
