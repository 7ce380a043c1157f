//! Small packets, with descriptors, over Unix sockets that never block.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

use crate::error::os;
use crate::wait::timespec;
use crate::{Error, Result};

/// The most descriptors that Linux takes in one packet.
pub(crate) const MAX_FILES: usize = 253;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(crate) fn new() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
        .map_err(os("make a socket"))
}

pub(crate) fn pair() -> Result<(OwnedFd, OwnedFd)> {
    net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
        .map_err(os("make a pair of sockets"))
}

pub(crate) fn is_same_user(socket: BorrowedFd<'_>) -> Result<bool> {
    let peer = net::sockopt::socket_peercred(socket).map_err(os("identify the other process"))?;
    Ok(peer.uid == rustix::process::geteuid())
}

/// The next client that is waiting, if any is. Those of other users are closed unseen.
pub(crate) fn accept(listening: BorrowedFd<'_>) -> Result<Option<OwnedFd>> {
    // A flood of other users must not hold the caller for ever.
    for _ in 0..libc::SOMAXCONN {
        match net::accept_with(listening, FLAGS) {
            Ok(socket) if is_same_user(socket.as_fd())? => return Ok(Some(socket)),
            Ok(_) => {}
            Err(Errno::AGAIN) => break,
            Err(errno) => return Err(os("accept a connection")(errno)),
        }
    }
    Ok(None)
}

/// Returns false if the kernel has no room for it now.
pub(crate) fn send(socket: BorrowedFd<'_>, bytes: &[u8], files: &[BorrowedFd<'_>]) -> Result<bool> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    match net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, flags) {
        Ok(_) => Ok(true),
        Err(Errno::AGAIN | Errno::TOOMANYREFS) => Ok(false),
        Err(Errno::PIPE | Errno::CONNRESET) => Err(Error::Disconnected),
        Err(errno) => Err(os("write to a socket")(errno)),
    }
}

pub(crate) struct Packet {
    /// Its first bytes, and then zeros.
    pub(crate) words: [[u8; 8]; 3],
    pub(crate) len: usize,
    /// `None` if this process had no descriptors left to receive them with.
    files: Option<Vec<OwnedFd>>,
}

impl Packet {
    pub(crate) fn into_files(self) -> Result<Vec<OwnedFd>> {
        self.files.ok_or_else(|| os("receive a descriptor")(Errno::MFILE))
    }
}

/// The next packet, if there is one yet. After the last it is [`Error::Disconnected`].
pub(crate) fn receive(socket: BorrowedFd<'_>, flags: RecvFlags) -> Result<Option<Packet>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut words = [[0; 8]; 3];
    let all_flags = flags | RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let bytes = &mut [IoSliceMut::new(words.as_flattened_mut())];
    let received = match net::recvmsg(socket, bytes, &mut control, all_flags) {
        Ok(received) if received.bytes == 0 => return Err(Error::Disconnected),
        Ok(received) => received,
        Err(Errno::AGAIN) => return Ok(None),
        // The peer left something unread. This is reported once, ahead of what it had sent.
        Err(Errno::CONNRESET) => return receive(socket, flags),
        Err(errno) => return Err(os("read from a socket")(errno)),
    };
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            files.extend(rights);
        }
    }
    let files = (!received.flags.contains(ReturnFlags::CTRUNC)).then_some(files);
    Ok(Some(Packet { words, len: received.bytes, files }))
}

/// Waits up to `limit` for one of `events`, or for the peer to go. Returns whether either happened.
pub(crate) fn ready(socket: BorrowedFd<'_>, events: PollFlags, limit: Duration) -> bool {
    poll(&mut [PollFd::from_borrowed_fd(socket, events)], Some(&timespec(limit))) == Ok(1)
}
