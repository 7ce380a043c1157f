//! How storages in an arena travel in `multiprocessing`'s own pickles.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rtorchptr::__private::{bytes_in_arena, storage_over, up_to};
use rtorchptr::{Error, StoragePtr};
use rtorchptr_arena::Ticket;

use super::arguments::duplicate;

/// One descriptor that holds any number of one arena's storages.
#[pyclass(name = "Ticket", module = "rtorchptr.shm._native", frozen)]
pub(super) struct PyTicket(Ticket);

#[pymethods]
impl PyTicket {
    #[new]
    fn new(storage: StoragePtr) -> PyResult<Self> {
        let bytes =
            bytes_in_arena(&storage).ok_or_else(|| PyValueError::new_err("it is in no arena"))?;
        Ok(Self(Ticket::for_arena_of(&bytes).map_err(Error::from)?))
    }

    /// Holds `storage` and gives its stub, unless it is not in the ticket's arena.
    fn add(&self, storage: StoragePtr) -> PyResult<Option<[usize; 4]>> {
        let bytes = bytes_in_arena(&storage).filter(|bytes| self.0.admits(bytes));
        Ok(bytes.map(|bytes| self.0.add(&bytes, up_to(None))).transpose().map_err(Error::from)?)
    }

    fn fileno(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

/// A ticket that has arrived. It has its own copy of the descriptor.
#[pyclass(name = "ArrivedTicket", module = "rtorchptr.shm._native", frozen)]
pub(super) struct PyArrivedTicket(OwnedFd);

#[pymethods]
impl PyArrivedTicket {
    #[new]
    fn new(fd: RawFd) -> PyResult<Self> {
        duplicate(fd).map(Self)
    }

    /// Each stub works once.
    fn redeem(&self, stub: [usize; 4]) -> PyResult<StoragePtr> {
        Ok(storage_over(Ticket::redeem(self.0.as_fd(), stub, up_to(None)).map_err(Error::from)?))
    }
}
