//! The packets between a publisher and its subscribers.

use std::os::fd::BorrowedFd;

use crate::transport::socket::{self, Packet};
use crate::{Error, Result};

const MAGIC: [u8; 8] = *b"rtweight";
/// Of the packets and of a version's file. Any change to them needs a new one.
const PROTOCOL: u64 = 1;

/// A request, or its answer. Every protocol starts with the same two words. Fails if the other end
/// has gone, or has stopped reading.
pub(super) fn send(
    socket: BorrowedFd<'_>,
    number: u64,
    file: Option<BorrowedFd<'_>>,
) -> Result<()> {
    let words = [MAGIC, PROTOCOL.to_le_bytes(), number.to_le_bytes()];
    socket::send(socket, words.as_flattened(), file.as_slice())?
        .then_some(())
        .ok_or(Error::Disconnected)
}

pub(super) fn send_news(socket: BorrowedFd<'_>) -> Result<()> {
    socket::send(socket, &[0], &[])?.then_some(()).ok_or(Error::Disconnected)
}

pub(super) fn is_news(packet: &Packet) -> bool {
    packet.len == 1
}

/// The number in a request or an answer.
pub(super) fn check(Packet { words: [magic, protocol, number], .. }: &Packet) -> Result<u64> {
    let protocol = u64::from_le_bytes(*protocol);
    let older = if protocol < PROTOCOL { "the other process" } else { "this one" };
    match (*magic, protocol) {
        (MAGIC, PROTOCOL) => Ok(u64::from_le_bytes(*number)),
        (MAGIC, _) => Err(Error::BadPeer(format!(
            "the other process has version {protocol} of the protocol for weights, and this one has \
             {PROTOCOL}: upgrade rtorchptr in {older}"
        ))),
        _ => Err(Error::BadPeer("what is listening there is not a publisher of weights".into())),
    }
}
