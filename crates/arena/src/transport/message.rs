//! Turning blocks back into tensors and bytes. The envelope is copied out first, and then checked.

#![expect(unsafe_code)]

use std::borrow::Cow;
use std::os::fd::{AsFd, OwnedFd};

use smallvec::SmallVec;

use super::outgoing::{BY_TICKET, EMPTY, IN_ITEM};
use super::wire::{WORD, WireReader, cut_short, faulty, missing};
use crate::process::block::{Block, InFlight, copy_out};
use crate::process::ticket;
use crate::{Result, SharedBytes, Tensor, Wait};

/// What a [`Queue`](crate::Queue) or a [`Connection`](crate::Connection) delivers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Message {
    /// In the order of sending. They lie in shared memory, which they keep for as long as they live.
    pub tensors: Vec<Tensor>,
    /// The bytes that were sent with them.
    pub data: Vec<u8>,
}

pub(crate) enum Envelope<'a> {
    Copied(&'a [u8]),
    /// One block.
    InPlace(InFlight<'a>),
}

impl Envelope<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Copied(bytes) => bytes.len(),
            Self::InPlace(in_flight) => in_flight.raw_blocks[0].span.nbytes,
        }
    }

    fn read(&self, offset: usize, nbytes: usize) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::Copied(bytes) => {
                let part = bytes.get(offset..).and_then(|rest| rest.get(..nbytes));
                part.map(Cow::Borrowed).ok_or_else(cut_short)
            }
            // SAFETY: `part` checks the range.
            Self::InPlace(in_flight) => unsafe {
                copy_out(in_flight.raw_blocks[0].part(offset, nbytes)?, nbytes).map(Cow::Owned)
            },
        }
    }
}

impl Message {
    /// Each of `blocks`, which follow the envelope, is taken by its storage.
    pub(crate) fn read(
        envelope: &Envelope<'_>,
        blocks: &mut [Option<Block>],
        tickets: &[OwnedFd],
        wait: Wait,
    ) -> Result<Self> {
        let len = WireReader(&envelope.read(0, WORD)?).next()?.saturating_mul(WORD);
        let words = envelope.read(WORD, len)?;
        let mut words = WireReader(&words);

        let mut storage = |words: &mut WireReader<'_>| {
            let block = match words.next()? {
                EMPTY => return Ok(SharedBytes::default()),
                IN_ITEM => {
                    blocks.get_mut(words.next()?).and_then(Option::take).ok_or_else(missing)?
                }
                BY_TICKET => {
                    let ticket = tickets.get(words.next()?).ok_or_else(missing)?.as_fd();
                    ticket::redeem(ticket, [words.next()?, words.next()?], wait)?
                }
                _ => return Err(faulty("a storage is of no known kind")),
            };
            SharedBytes::within(block, words.next()?, words.next()?)
        };
        let (mut storages, mut tensors) = (SmallVec::<[_; 4]>::new(), Vec::new());
        // Each entry takes at least a word, so a false length ends in an error, and soon.
        for _ in 0..words.next()? {
            storages.push(storage(&mut words)?);
        }
        for _ in 0..words.next()? {
            tensors.push(words.tensor(&storages, SharedBytes::as_ptr)?);
        }
        let data = match words.next()?.checked_sub(1) {
            None => {
                let nbytes = envelope.len() - WORD - len;
                wait.copying(nbytes, || envelope.read(WORD + len, nbytes))?.into_owned()
            }
            Some(index) => {
                let bytes = storages.get(index).ok_or_else(missing)?;
                wait.copying(bytes.len(), || bytes.read(0..bytes.len()))?
            }
        };
        Ok(Self { tensors, data })
    }
}
