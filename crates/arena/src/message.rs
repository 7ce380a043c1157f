//! Turning blocks back into tensors and bytes. The envelope is copied out first, and then checked.

use std::borrow::Cow;
use std::os::fd::{AsFd, OwnedFd};

use rtorchptr_types::{DType, Dims, Geometry, MAX_DIMS};
use smallvec::SmallVec;

use crate::block::{Block, Cargo, copy_out};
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
                    let ticket = entry(tickets, words.next()?)?.as_fd();
                    ticket::redeem(ticket, [words.next()?, words.next()?], wait)?
                }
                _ => return Err(damaged("a storage is of no known kind")),
            };
            SharedBytes::within(block, words.next()?, words.next()?)
        };
        let (mut storages, mut tensors) = (SmallVec::<[_; 4]>::new(), Vec::new());
        // Each entry takes at least a word, so a false length ends in an error, and soon.
        for _ in 0..words.next()? {
            storages.push(storage(&mut words)?);
        }
        for _ in 0..words.next()? {
            tensors.push(tensor(&mut words, &storages)?);
        }
        let data = match words.next()?.checked_sub(1) {
            None => {
                let nbytes = envelope.len() - WORD - len;
                wait.copying(nbytes, || envelope.read(WORD + len, nbytes))?.into_owned()
            }
            Some(index) => {
                let bytes = entry(&storages, index)?;
                wait.copying(bytes.len(), || bytes.read(0..bytes.len()))?
            }
        };
        Ok(Self { tensors, data })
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
    let mut dims = || words.dims(dims);
    let geometry = Geometry::new(dtype, dims()?, dims()?)
        .and_then(|geometry| geometry.with_offset(offset))
        .and_then(|it| it.check_fits(storage.as_ptr().addr(), storage.len()).map(|()| it))
        .map_err(|error| Error::BadPeer(format!("a tensor cannot be received: {error}")))?;
    Ok(Tensor { storage, geometry, requires_grad })
}

fn entry<T>(list: &[T], index: usize) -> Result<&T> {
    list.get(index).ok_or_else(missing)
}

fn missing() -> Error {
    damaged("an item refers to a part that it does not have")
}

fn cut_short() -> Error {
    damaged("an envelope ends too soon")
}

struct Words<'a>(&'a [u8]);

impl Words<'_> {
    fn next(&mut self) -> Result<usize> {
        let (word, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(usize::from_ne_bytes(*word))
    }

    fn dims(&mut self, count: usize) -> Result<Dims> {
        let (words, rest) = self.0.split_at_checked(count * WORD).ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(words.as_chunks().0.iter().copied().map(usize::from_ne_bytes).collect())
    }
}
