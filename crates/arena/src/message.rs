//! Turning blocks back into tensors and bytes. The envelope is copied out first, and then checked.

use std::borrow::Cow;
use std::os::fd::{AsFd, OwnedFd};

use smallvec::SmallVec;

use crate::block::{Block, Cargo, copy_out};
use crate::outgoing::{EMPTY, GUEST, HOME};
use crate::words::{WORD, Words, cut_short, faulty, missing};
use crate::{Result, SharedBytes, Tensor, Wait, ticket};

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
    InPlace(Cargo<'a>),
}

impl Envelope<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Copied(bytes) => bytes.len(),
            Self::InPlace(cargo) => cargo.grips[0].span.nbytes,
        }
    }

    fn read(&self, offset: usize, nbytes: usize) -> Result<Cow<'_, [u8]>> {
        match self {
            Self::Copied(bytes) => {
                let part = bytes.get(offset..).and_then(|rest| rest.get(..nbytes));
                part.map(Cow::Borrowed).ok_or_else(cut_short)
            }
            // SAFETY: `part` checks the range.
            Self::InPlace(cargo) => unsafe {
                copy_out(cargo.grips[0].part(offset, nbytes)?, nbytes).map(Cow::Owned)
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
        let len = Words(&envelope.read(0, WORD)?).next()?.saturating_mul(WORD);
        let words = envelope.read(WORD, len)?;
        let mut words = Words(&words);

        let mut storage = |words: &mut Words<'_>| {
            let block = match words.next()? {
                EMPTY => return Ok(SharedBytes::default()),
                HOME => blocks.get_mut(words.next()?).and_then(Option::take).ok_or_else(missing)?,
                GUEST => {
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
