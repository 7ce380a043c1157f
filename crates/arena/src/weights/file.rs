//! A version's file: a word that says where the manifest ends, the manifest, and then each storage.
//!
//! The manifest is two lists of words, each after its length. A storage is its offset, from the end
//! of the manifest, and its size. A tensor is the length of its name, the name, and its description.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rtorchptr_types::{Error as DataError, Size};
use rustix::fs::{self, MemfdFlags, SealFlags, SeekFrom};
use rustix::io::Errno;

use super::mapped::{Mapped, VersionBytes};
use crate::error::os;
use crate::fork::Uninherited;
use crate::shared::layout::ALIGN;
use crate::transport::packing::{Move, Packing};
use crate::transport::tensor::{Target, by_storage, write_at};
use crate::transport::wire::{WORD, WireReader, cut_short, describe, faulty};
use crate::{Error, Result, Storage, Tensor, Wait, limits};

/// Enough for a million tensors.
const MAX_MANIFEST: usize = 256 << 20;
const IMMUTABLE: SealFlags = SealFlags::WRITE.union(SealFlags::SHRINK).union(SealFlags::GROW);

/// One version of some weights, which nobody else can change.
#[derive(Debug)]
#[non_exhaustive]
pub struct Version {
    /// What its publisher calls it.
    pub number: u64,
    /// In the order of publishing. They keep the whole version for as long as any of them lives.
    pub tensors: Vec<(String, Tensor<VersionBytes>)>,
}

fn repeated<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = BTreeSet::new();
    names.find(|&name| !seen.insert(name))
}

pub(super) fn write<S: Storage>(weights: &[(&str, Tensor<S>)], wait: Wait) -> Result<Uninherited> {
    if let Some(name) = repeated(weights.iter().map(|(name, _)| *name)) {
        return Err(Error::Invalid(format!("two tensors are named {name:?}")));
    }
    let (mut storages, mut places, mut end) = (Vec::new(), vec![(0, 0); weights.len()], 0);
    for indices in by_storage(weights.len(), |index| &weights[index].1.storage) {
        let storage = &weights[indices[0]].1.storage;
        let views = Vec::from_iter(indices.iter().map(|&index| &weights[index].1.geometry));
        views.iter().try_for_each(|view| view.check_fits(0, storage.nbytes()))?;
        let mut packing = Packing::default();
        packing.arrange(&views, true);
        indices
            .iter()
            .enumerate()
            .for_each(|(rank, &index)| places[index] = (storages.len(), rank));
        let offset = usize::next_multiple_of(end, ALIGN);
        end = offset + packing.nbytes;
        storages.push((offset, storage, views, packing));
    }

    let mut words = vec![0, storages.len()];
    words.extend(storages.iter().flat_map(|(offset, .., packing)| [*offset, packing.nbytes]));
    words.push(weights.len());
    for ((name, tensor), (index, rank)) in weights.iter().zip(places) {
        words.push(name.len());
        words.extend(bytemuck::pod_collect_to_vec::<u8, usize>(name.as_bytes()));
        describe(&mut words, tensor, index, Some(&storages[index].3.placements[rank]));
    }
    words.resize(words.len().next_multiple_of(ALIGN / WORD), 0);
    let start = size_of_val(&words[..]);
    words[0] = start;
    if start > MAX_MANIFEST {
        return Err(Error::Invalid(format!(
            "the names and shapes take over {}",
            Size(MAX_MANIFEST)
        )));
    } else if start + end > limits::file_size() {
        return Err(os("fit the weights within ulimit -f")(Errno::FBIG));
    }

    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file =
        Uninherited::new(|| fs::memfd_create("rtorchptr-weights", flags).map_err(os("publish")))?;
    fs::ftruncate(&file, (start + end) as u64).map_err(os("publish"))?;
    let fd = file.as_fd();
    wait.copying(start + end, || {
        write_at(fd, bytemuck::must_cast_slice::<_, u8>(&words), 0)?;
        for (offset, storage, views, packing) in &storages {
            if packing.moves.iter().all(|step| matches!(step, Move::Run(..))) {
                packing.fill(*storage, |rank| views[rank], Target::File(fd, start + offset))?;
            } else {
                let (nbytes, copy) = (packing.nbytes, bytemuck::try_zeroed_vec(packing.nbytes));
                let mut copy = copy.map_err(|()| DataError::OutOfMemory { nbytes })?;
                packing.fill(*storage, |rank| views[rank], Target::Memory(&raw mut copy[..]))?;
                write_at(fd, &raw const copy[..], start + offset)?;
            }
        }
        fs::fcntl_add_seals(fd, IMMUTABLE | SealFlags::SEAL).map_err(os("seal the weights"))
    })?;
    Ok(file)
}

/// The size of what a peer says is a version, if it is fit to be mapped.
pub(super) fn check(file: BorrowedFd<'_>) -> Result<usize> {
    if !fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(IMMUTABLE)) {
        return Err(faulty("the weights are not sealed against change"));
    }
    let len = fs::fstat(file).map_err(os("examine the weights"))?.st_size as u64;
    // Reading a hole would take memory that its sender never had. gVisor cannot look for one.
    match fs::seek(file, SeekFrom::Hole(0)) {
        Ok(hole) if hole == len => Ok(len as usize),
        Err(Errno::INVAL) => Ok(len as usize),
        _ => Err(faulty("the weights have not all been written")),
    }
}

pub(super) fn read(mapped: &Arc<Mapped>, number: u64) -> Result<Version> {
    let part = |offset, len| VersionBytes::within(mapped, offset, len).ok_or_else(cut_short);
    let start = WireReader(&part(0, WORD)?.read(0..WORD)?).next()?;
    let manifest = part(0, start).and_then(|it| it.read(0..start.min(MAX_MANIFEST)))?;
    let mut words = WireReader(manifest.get(WORD..).unwrap_or_default());

    // Each entry takes at least a word, so a false length ends in an error, and soon.
    let storages =
        (0..words.next()?).map(|_| part(start.saturating_add(words.next()?), words.next()?));
    let storages = storages.collect::<Result<Vec<_>>>()?;
    let tensors = (0..words.next()?).map(|_| {
        let name = words.next().and_then(|len| words.bytes(len))?;
        let name = str::from_utf8(name).map_err(|_| faulty("a name is not UTF-8"))?;
        Ok((name.to_owned(), words.tensor(&storages, VersionBytes::as_ptr)?))
    });
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    match repeated(tensors.iter().map(|(name, _)| name.as_str())) {
        Some(name) => Err(faulty(format!("two tensors are named {name:?}"))),
        None => Ok(Version { number, tensors }),
    }
}
