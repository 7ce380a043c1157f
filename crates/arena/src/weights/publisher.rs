//! Making versions.

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::file;
use super::serve::{Offer, Shelf, serve};
use crate::error::os;
use crate::fork::{Flag, ForkProof, Uninherited, generation};
use crate::transport::listener::SocketFile;
use crate::transport::socket;
use crate::{Error, Result, Storage, Tensor, Wait};

/// Offers versions of some weights to any [`Subscriber`](super::Subscriber) of the same user.
///
/// A thread of its own answers them. Dropping it removes its socket file, and leaves them with its
/// last version. A forked child has no part in it.
///
/// ```
/// use rtorchptr_arena::{DType, Geometry, Publisher, Subscriber, Tensor};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("socket");
/// let publisher = Publisher::new(&path)?;
/// let bias = Tensor::new(&[4u8, 2][..], Geometry::contiguous(DType::U8, &[2])?);
/// publisher.publish(&[("bias", bias)], None, None)?;
///
/// let version = Subscriber::new(&path, None)?.latest()?.unwrap();
/// assert_eq!((version.number, version.tensors[0].1.storage.read(0..2)?), (1, vec![4, 2]));
/// # Ok::<(), rtorchptr_arena::Error>(())
/// ```
#[derive(Debug)]
pub struct Publisher {
    shelf: Arc<(ForkProof<Shelf>, Flag)>,
    thread: Option<JoinHandle<()>>,
    generation: usize,
    file: Option<SocketFile>,
}

impl Publisher {
    /// Listens at `path`, in place of a socket that a dead publisher has left there.
    ///
    /// # Errors
    /// If anything else is there, or the file cannot be made.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let listening = Uninherited::new(socket::new)?;
        let file = Some(SocketFile::listen(&listening, path.as_ref())?);
        let shelf = Arc::new((ForkProof::default(), Flag::new()?));
        let (builder, served) =
            (thread::Builder::new().name("rtorchptr-serve".into()), shelf.clone());
        let thread = builder.spawn(move || serve(&listening, &served.0, &served.1));
        Ok(Self {
            shelf,
            thread: Some(thread.map_err(os("start a thread"))?),
            generation: generation(),
            file,
        })
    }

    /// Copies `weights` into a new version, and gives its number: `number`, or else one more than the
    /// last. Tensors that share bytes are stored once. Nothing is waited for but the copy.
    ///
    /// # Errors
    /// If a name is repeated, a tensor does not fit its storage, or the system refuses. The last
    /// version then stays.
    pub fn publish(
        &self,
        weights: &[(&str, Tensor<impl Storage>)],
        number: Option<u64>,
        wait: impl Into<Wait>,
    ) -> Result<u64> {
        if self.generation != generation() {
            return Err(Error::Invalid("this publisher belongs to the parent process".into()));
        }
        let (file, (shelf, wake)) = (Arc::new(file::write(weights, wait.into())?), &*self.shelf);
        let number = shelf.with(|Shelf { offers, .. }| {
            let number =
                number.unwrap_or(offers.last().map_or(0, |last| last.number).saturating_add(1));
            offers.push(Offer { number, file });
            number
        });
        wake.raise();
        Ok(number)
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.generation != generation() {
            return std::mem::forget(thread);
        }
        // While the socket is still open, so that no successor can have taken the path.
        self.file = None;
        self.shelf.0.with(|shelf| shelf.is_closing = true);
        self.shelf.1.raise();
        // Otherwise nothing can wake it.
        if !self.shelf.1.is_lost() {
            thread.join().ok();
        }
    }
}
