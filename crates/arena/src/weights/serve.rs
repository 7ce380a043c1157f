//! A publisher's thread. It never waits for a subscriber, and drops any that misbehaves.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::protocol;
use crate::Result;
use crate::fork::{Flag, ForkProof, NoFork, Uninherited};
use crate::transport::socket;
use crate::wait::TICK;

#[derive(Clone, Debug)]
pub(super) struct Offer {
    pub(super) number: u64,
    pub(super) file: Arc<Uninherited>,
}

#[derive(Debug, Default)]
pub(super) struct Shelf {
    /// The thread drops all but the last, since freeing a version takes half as long as making it.
    pub(super) offers: Vec<Offer>,
    pub(super) is_closing: bool,
}

struct Client {
    socket: Uninherited,
    has_newest: bool,
    /// Whether it will ask again only if it is told to.
    is_idle: bool,
}

impl Client {
    fn give(&mut self, newest: Option<&Offer>) -> Result<()> {
        let offer = newest.filter(|_| !self.has_newest);
        (self.has_newest, self.is_idle) = (true, true);
        let (number, file) = offer.map(|offer| (offer.number, offer.file.as_fd())).unzip();
        protocol::send(self.socket.as_fd(), number.unwrap_or(0), file)
    }

    fn answer(&mut self, newest: Option<&Offer>) -> Result<()> {
        let Some(request) = socket::receive(self.socket.as_fd(), RecvFlags::empty())? else {
            return Ok(());
        };
        let verdict = protocol::check(&request);
        // One that is refused learns our protocol from the answer.
        self.give(newest.filter(|_| verdict.is_ok())).and(verdict.map(drop))
    }

    fn tell(&mut self) -> Result<()> {
        self.has_newest = false;
        if std::mem::take(&mut self.is_idle) {
            protocol::send_news(self.socket.as_fd())
        } else {
            Ok(())
        }
    }
}

fn accept(listening: &Uninherited) -> Result<Option<Client>> {
    let mut no_fork = NoFork::new();
    let socket = socket::accept(listening.as_fd())?.map(|socket| no_fork.adopt(socket));
    Ok(socket.map(|socket| Client { socket, has_newest: false, is_idle: false }))
}

pub(super) fn serve(listening: &Uninherited, shelf: &ForkProof<Shelf>, wake: &Flag) {
    let (mut clients, mut newest) = (Vec::<Client>::new(), None::<Offer>);
    while !wake.is_lost() {
        let all = clients
            .iter()
            .map(|client| client.socket.as_fd())
            .chain([listening.as_fd(), wake.as_fd()]);
        let mut polled = Vec::from_iter(all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        if poll(&mut polled, None).is_err_and(|errno| errno != Errno::INTR) {
            thread::sleep(TICK);
        }
        let mut ready =
            Vec::from_iter(polled.iter().map(|it| !it.revents().is_empty())).into_iter();

        // Before any answer, so that whoever asks after a `publish` gets that version.
        wake.lower();
        let (mut outdated, last, is_closing) = shelf.with(|Shelf { offers, is_closing }| {
            let outdated = Vec::from_iter(offers.drain(..offers.len().saturating_sub(1)));
            (outdated, offers.last().cloned(), *is_closing)
        });
        let is_new = last.is_some() && (newest.is_none() || !outdated.is_empty());
        outdated.extend(std::mem::replace(&mut newest, last));
        clients.retain_mut(|client| {
            let told = if is_new { client.tell() } else { Ok(()) };
            let has_asked = ready.next() == Some(true);
            told.is_ok() && (!has_asked || client.answer(newest.as_ref()).is_ok())
        });
        if is_closing {
            // They could not ask for it in time.
            return clients.iter_mut().for_each(|client| _ = client.give(newest.as_ref()));
        }
        drop(outdated);
        if ready.next() == Some(true) {
            // With no descriptor free, the client stays in the backlog.
            clients.extend(accept(listening).inspect_err(|_| thread::sleep(TICK)).ok().flatten());
        }
    }
}
