//! Clients between the kernel's backlog and their connections.
//!
//! A client's greeting follows its `connect`, but may be late, and we may lack the descriptors for
//! it. So its socket waits here, with the greeting unread, and one epoll descriptor stands for all
//! such sockets and the listening one.

#![expect(unsafe_code)]

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::process;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::net::RecvFlags;

use super::socket;
use crate::descriptor::{Descriptor, mark};
use crate::error::os;
use crate::fork::ForkProof;
use crate::{Connection, Error, Result};

#[derive(Debug)]
pub(crate) struct PendingClients {
    listening: Descriptor,
    epoll: Descriptor,
    clients: ForkProof<Clients>,
}

#[derive(Debug)]
struct Clients {
    /// Whose they are.
    pid: u32,
    sockets: BTreeMap<RawFd, Descriptor>,
}

fn watch(epoll: &Descriptor, socket: &Descriptor) -> Result<()> {
    let data = EventData::new_u64(socket.as_raw_fd() as u64);
    epoll::add(epoll, socket, data, EventFlags::IN).map_err(os("watch a socket"))
}

fn watching(listening: &Descriptor) -> Result<Descriptor> {
    let epoll =
        epoll::create(CreateFlags::CLOEXEC).and_then(mark).map_err(os("watch a socket"))?.into();
    watch(&epoll, listening).map(|()| epoll)
}

impl PendingClients {
    pub(crate) fn new(listening: OwnedFd) -> Result<Self> {
        let listening = listening.into();
        let clients = ForkProof::new(Clients { pid: process::id(), sockets: BTreeMap::new() });
        Ok(Self { epoll: watching(&listening)?, listening, clients })
    }

    /// A forked child would share the parent's epoll and its clients, so it starts afresh.
    fn with_clients<T>(&self, work: impl FnOnce(&mut Clients) -> Result<T>) -> Result<T> {
        self.clients.with(|clients| {
            if clients.pid != process::id() {
                clients.sockets.clear();
                let own = watching(&self.listening)?;
                // SAFETY: both are ours, and the second stays open throughout.
                if unsafe { libc::dup3(own.as_raw_fd(), self.epoll.as_raw_fd(), libc::O_CLOEXEC) }
                    < 0
                {
                    return Err(os("watch a socket")(std::io::Error::last_os_error()));
                }
                clients.pid = process::id();
            }
            work(clients)
        })
    }

    fn enter(&self, clients: &mut Clients, socket: Descriptor) -> Result<()> {
        watch(&self.epoll, &socket)?;
        clients.sockets.insert(socket.as_raw_fd(), socket);
        Ok(())
    }

    /// Takes out a client that has said something, or has gone.
    fn call(&self, clients: &mut Clients) -> Result<Option<Descriptor>> {
        // A flood of silent ones must not outlast the caller's timeout.
        for _ in 0..libc::SOMAXCONN {
            let mut space = [MaybeUninit::uninit(); 2];
            let now = Timespec::default();
            let ready =
                epoll::wait(&self.epoll, &mut space, Some(&now)).map_err(os("watch a socket"))?;
            if let Some(socket) =
                ready.0.iter().find_map(|it| clients.sockets.remove(&(it.data.u64() as RawFd)))
            {
                epoll::delete(&self.epoll, &socket).map_err(os("watch a socket"))?;
                return Ok(Some(socket));
            }
            let Some(socket) = socket::accept(self.listening.as_fd())? else { break };
            self.enter(clients, socket.into())?;
        }
        Ok(None)
    }

    /// A connection, if one can be had without waiting.
    pub(crate) fn admit(&self) -> Result<Option<Connection>> {
        while let Some(socket) = self.with_clients(|clients| self.call(clients))? {
            let opened = match socket::receive(socket.as_fd(), RecvFlags::PEEK) {
                Ok(Some(greeting)) => Connection::open(socket.as_fd(), greeting),
                Ok(None) | Err(Error::Disconnected) => continue,
                Err(error) => Err(error),
            };
            if let Err(Error::Os { source, .. }) = &opened
                && matches!(source.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
            {
                self.with_clients(|clients| self.enter(clients, socket))?;
                return opened.map(|_| None);
            }
            socket::receive(socket.as_fd(), RecvFlags::empty())?;
            return Ok(Some(Connection::answer(socket, opened?)));
        }
        Ok(None)
    }
}

impl AsFd for PendingClients {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // If a child cannot have its own, `accept` says so.
        self.with_clients(|_| Ok(())).ok();
        self.epoll.as_fd()
    }
}
