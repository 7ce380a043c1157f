//! One direction of a queue or a connection, and the sockets beside it.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::net::RecvFlags;

use super::convoy::Convoy;
use super::socket;
use crate::descriptor::Descriptor;
use crate::process::arena::Arena;
use crate::shared::layout::check_version;
use crate::{Error, Result};

/// How many packets to read past in one go. Only a peer that is flooding us sends more.
pub(crate) const MAX_SKIPPED: usize = 4096;

pub(crate) struct Route<'a> {
    pub(crate) arena: &'a Arc<Arena>,
    pub(crate) side: usize,
    /// Carries an item's tickets, as one packet with a stamp. Packets are sent and received under
    /// the lock, so they keep the order of their items. One stays until a later one is wanted, or
    /// the fifo is empty.
    pub(crate) ticket_socket: &'a Descriptor,
    pub(crate) convoy: &'a Convoy,
    pub(crate) doorbell: Option<Doorbell<'a>>,
}

/// A connection's socket. It has a packet to read whenever the fifo has an item.
///
/// The packet is left there until the receiver is about to sleep, so a busy connection makes no
/// system call for it. If the user polls the socket, it is read as soon as the fifo is empty.
#[derive(Clone, Copy)]
pub(crate) struct Doorbell<'a> {
    pub(crate) socket: &'a Descriptor,
    pub(crate) is_polled: &'a AtomicBool,
}

impl Doorbell<'_> {
    /// Reads every ring. A longer packet is the greeting of a listener that has refused us, and is left.
    pub(crate) fn silence(self) -> Result<()> {
        for _ in 0..MAX_SKIPPED {
            let Some(packet) = socket::receive(self.socket.as_fd(), RecvFlags::PEEK)? else {
                break;
            };
            if packet.len > 1 {
                check_version(packet.words[0], u64::from_le_bytes(packet.words[1]))?;
            }
            socket::receive(self.socket.as_fd(), RecvFlags::empty())?;
        }
        Ok(())
    }
}

impl Route<'_> {
    /// Fails if this is a connection whose other end has gone.
    pub(crate) fn check_peer(&self) -> Result<()> {
        match self
            .doorbell
            .filter(|it| socket::ready(it.socket.as_fd(), PollFlags::empty(), Duration::ZERO))
        {
            Some(doorbell) => doorbell.silence().and(Err(Error::Disconnected)),
            None => Ok(()),
        }
    }
}
