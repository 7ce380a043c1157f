//! One copy of a model's weights for all its readers, replaced whole.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rtorchptr_arena::{self as arena, Storage, Version};

use super::message::Outbound;
use super::storage::private_data_ptr;
use super::wait;
use crate::{Error, Result, StoragePtr, TensorPtr};

/// Offers versions of some weights to any [`Subscriber`] of the same user, in Rust or in Python.
///
/// Dropping it removes its socket file, and leaves them with its last version. A forked child has no
/// part in it.
///
/// ```
/// use rtorchptr::TensorPtr;
/// use rtorchptr::shm::{Publisher, Subscriber, Weights};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("socket");
/// let publisher = Publisher::new(&path)?;
/// publisher.publish(&[("bias", TensorPtr::from_owner(vec![4f32, 2.], &[2])?)])?;
///
/// let (subscriber, mut weights) = (Subscriber::new(&path)?, Weights::default());
/// assert!(subscriber.update(&mut weights)?); // between requests
/// assert_eq!(weights.get("bias").unwrap().to_vec::<f32>()?, [4., 2.]);
/// assert!(!subscriber.update(&mut weights)?);
/// # Ok::<(), rtorchptr::Error>(())
/// ```
#[derive(Debug)]
pub struct Publisher(arena::Publisher);

impl Publisher {
    /// Listens at `path`, in place of a socket that a dead publisher has left there.
    ///
    /// # Errors
    /// If anything else is there, or the file cannot be made.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(arena::Publisher::new(path)?))
    }

    /// Copies `weights` into a version that can never change, and gives its number, which is one more
    /// than the last. Tensors that share bytes are stored once.
    ///
    /// # Errors
    /// Unless each tensor is dense, in host memory, and has a name of its own. The last version stays.
    pub fn publish(&self, weights: &[(impl AsRef<str>, TensorPtr)]) -> Result<u64> {
        self.publish_with(None, weights)
    }

    /// As [`publish`](Self::publish), under a number of your own, such as the step of training.
    ///
    /// # Errors
    /// As for that.
    pub fn publish_as(&self, number: u64, weights: &[(impl AsRef<str>, TensorPtr)]) -> Result<u64> {
        self.publish_with(Some(number), weights)
    }

    fn publish_with(
        &self,
        number: Option<u64>,
        weights: &[(impl AsRef<str>, TensorPtr)],
    ) -> Result<u64> {
        let described =
            weights.iter().map(|(name, tensor)| Ok((name.as_ref(), Outbound::of(tensor)?)));
        Ok(self.0.publish(&described.collect::<Result<Vec<_>>>()?, number, wait::up_to(None))?)
    }
}

/// The tensors of one version. What is written to them reaches only their clones.
///
/// The default has none, and is for a first [`update`](Subscriber::update).
#[derive(Clone, Debug, Default)]
pub struct Weights {
    number: u64,
    tensors: Vec<(String, TensorPtr)>,
    version: Weak<Version>,
}

impl Weights {
    pub(super) fn new((version, id): (Arc<Version>, Weak<Version>)) -> Result<Self> {
        let (mut storages, mut tensors) = (BTreeMap::new(), Vec::new());
        let mut known = BTreeMap::<_, TensorPtr>::new();
        for (name, arena::Tensor { storage, geometry, .. }) in &version.tensors {
            let place = (storage.identity(), geometry.offset());
            let key = (place, geometry.dtype() as i8, geometry.shape(), geometry.strides());
            let tensor = known.get(&key).cloned().map(Ok).unwrap_or_else(|| {
                let new = || StoragePtr::from_data_ptr(private_data_ptr(storage.clone()));
                let storage = storages.entry(storage.identity()).or_insert_with(new).clone();
                TensorPtr::from_storage(storage, geometry)
            });
            let tensor = tensor
                .map_err(|error| Error::BadPeer(format!("{name:?} cannot be received: {error}")))?;
            known.insert(key, tensor.clone());
            tensors.push((name.clone(), tensor));
        }
        Ok(Self { number: version.number, tensors, version: id })
    }

    /// What its publisher calls it.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// In the order of publishing. Those that were tied are one tensor.
    pub fn tensors(&self) -> &[(String, TensorPtr)] {
        &self.tensors
    }

    /// The tensor of this name. It goes through them all.
    pub fn get(&self, name: &str) -> Option<&TensorPtr> {
        self.tensors.iter().find(|(known, _)| known == name).map(|(_, tensor)| tensor)
    }

    fn kinds(&self) -> Result<BTreeMap<&str, String>> {
        let kind = |tensor: &TensorPtr| {
            Result::<_>::Ok(format!("{} {:?}", tensor.dtype()?, tensor.sizes()?))
        };
        self.tensors.iter().map(|(name, tensor)| Ok((name.as_str(), kind(tensor)?))).collect()
    }

    fn check_replaces(&self, old: &Self) -> Result<()> {
        let (ours, theirs) = (self.kinds()?, old.kinds()?);
        let names = ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name)));
        let faults = names.filter(|name| ours.get(*name) != theirs.get(*name)).map(|name| {
            let [now, before] =
                [&ours, &theirs].map(|it| it.get(name).map_or("absent", String::as_str));
            format!("\n  {name}: {now}, and was {before}")
        });
        match String::from_iter(faults) {
            faults if faults.is_empty() || theirs.is_empty() => Ok(()),
            faults => Err(Error::Invalid(format!("version {} does not fit:{faults}", self.number))),
        }
    }
}

/// Follows the [`Publisher`] at a path, and whichever succeeds it there.
///
/// A thread of its own gets each new version ready, and unmaps the old. Its descriptor is readable
/// while it [has news](Self::has_news). A forked child can use it as it is.
#[derive(Debug)]
pub struct Subscriber(pub(super) arena::Subscriber);

impl Subscriber {
    /// If a version has been published, this returns once that is ready. Nobody need be publishing yet.
    ///
    /// # Errors
    /// If `path` cannot be a socket's, or the system refuses.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(arena::Subscriber::new(path, wait::up_to(None))?))
    }

    /// Whether a version, or an error, has arrived since the last was taken. It makes no system call.
    pub fn has_news(&self) -> bool {
        self.0.has_news()
    }

    /// The newest version that has arrived, if any has.
    ///
    /// # Errors
    /// Once, if something could not be received: [`BadPeer`](Error::BadPeer) if it did not pass the
    /// checks. The subscriber goes on, with the version that it had.
    pub fn latest(&self) -> Result<Option<Weights>> {
        self.0.latest_apart()?.map(Weights::new).transpose()
    }

    /// Replaces `weights` with the newest version unless they are that, and returns whether it did.
    /// With nothing new it makes no system call.
    ///
    /// # Errors
    /// As for [`latest`](Self::latest), and if names, shapes or dtypes differ. The error lists them, and
    /// `weights` stay as they are.
    pub fn update(&self, weights: &mut Weights) -> Result<bool> {
        if self.0.is_up_to_date(&weights.version) {
            return Ok(false);
        }
        let is_new = |new: &Weights| !new.version.ptr_eq(&weights.version);
        let Some(new) = self.latest()?.filter(is_new) else { return Ok(false) };
        new.check_replaces(weights)?;
        *weights = new;
        Ok(true)
    }

    /// Waits until it [has news](Self::has_news), and returns whether it has.
    ///
    /// # Errors
    /// Only what a signal handler of Python's raises.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        Ok(self.0.wait(wait::up_to(timeout))?)
    }
}

impl AsFd for Subscriber {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Subscriber {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
