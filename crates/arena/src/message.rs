//! Turning blocks back into tensors and bytes. The envelope is copied out first, and then checked.

use std::os::fd::{AsFd, OwnedFd};

use rtorchptr_types::{DType, Dims, Geometry, MAX_DIMS};

use crate::block::Block;
use crate::error::damaged;
use crate::outgoing::{EMPTY, GUEST, HOME};
use crate::{Error, Result, SharedBytes, Tensor, Wait, ticket};

const WORD: usize = size_of::<usize>();

/// What a [`Queue`](crate::Queue) or a [`Connection`](crate::Connection) delivers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Message {
    /// In the order of sending. They lie in shared memory, which they keep for as long as they live.
    pub tensors: Vec<Tensor>,
    /// The bytes that were sent with them.
    pub data: Vec<u8>,
}

impl Message {
    pub(crate) fn read(blocks: &[Block], tickets: &[OwnedFd], wait: Wait) -> Result<Self> {
        let envelope = entry(blocks, 0)?;
        let len = Words(&envelope.read(0, WORD)?).next()?.saturating_mul(WORD);
        let words = envelope.read(WORD, len)?;
        let mut words = Words(&words);

        let guests = words.list(|words| {
            let ticket = entry(tickets, words.next()?)?.as_fd();
            ticket::redeem(ticket, [words.next()?, words.next()?], wait)
        })?;
        let storages = words.list(|words| {
            let (kind, index) = (words.next()?, words.next()?);
            let (offset, nbytes) = (words.next()?, words.next()?);
            match kind {
                EMPTY => Ok(SharedBytes::default()),
                HOME => SharedBytes::lend(entry(blocks, index)?.clone(), offset, nbytes),
                GUEST => SharedBytes::lend(entry(&guests, index)?.clone(), offset, nbytes),
                _ => Err(damaged("a storage is of no known kind")),
            }
        })?;
        let tensors = words.list(|words| tensor(words, &storages))?;

        let nbytes = envelope.span.nbytes - WORD - len;
        Ok(Self { tensors, data: wait.copying(nbytes, || envelope.read(WORD + len, nbytes))? })
    }
}

fn tensor(words: &mut Words<'_>, storages: &[SharedBytes]) -> Result<Tensor> {
    let storage = entry(storages, words.next()?)?.clone();
    let dtype = i8::try_from(words.next()?).ok().and_then(DType::from_code);
    let dtype = dtype.ok_or_else(|| damaged("a tensor is of no known dtype"))?;
    let (requires_grad, offset, dims) = (words.next()? != 0, words.next()?, words.next()?);
    if dims > MAX_DIMS || requires_grad && !dtype.has_gradients() {
        return Err(damaged("a tensor is of no possible kind"));
    }
    let mut dims = || (0..dims).map(|_| words.next()).collect::<Result<Dims>>();
    let geometry = Geometry::new(dtype, dims()?, dims()?)
        .and_then(|geometry| geometry.with_offset(offset))
        .and_then(|it| it.check_fits(storage.as_ptr().addr(), storage.len()).map(|()| it))
        .map_err(|error| Error::BadPeer(format!("a tensor cannot be received: {error}")))?;
    Ok(Tensor { storage, geometry, requires_grad })
}

fn entry<T>(list: &[T], index: usize) -> Result<&T> {
    list.get(index).ok_or_else(|| damaged("an item refers to a part that it does not have"))
}

struct Words<'a>(&'a [u8]);

impl Words<'_> {
    fn next(&mut self) -> Result<usize> {
        let (word, rest) =
            self.0.split_first_chunk().ok_or_else(|| damaged("an envelope ends too soon"))?;
        self.0 = rest;
        Ok(usize::from_ne_bytes(*word))
    }

    /// Each entry takes at least a word, so a false length ends in an error and not in a long wait.
    fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.next()?).map(|_| read(self)).collect()
    }
}
