//! Autograd's modes, which each thread has for itself.

#![expect(unsafe_code)]

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use rtorchptr_types::abi::{Mode, Table, mode};

use crate::{Error, table};

/// Turns grad off on this thread until the result is dropped, as `torch.no_grad()` does.
///
/// # Panics
/// If this is the [first call](crate#the-first-call), and that times out or is interrupted.
pub fn no_grad() -> NoGrad {
    NoGrad { _entered: Entered::new(mode::NO_GRAD) }
}

/// Puts this thread in inference mode until the result is dropped, as `torch.inference_mode()` does.
///
/// # Panics
/// If this is the [first call](crate#the-first-call), and that times out or is interrupted.
pub fn inference_mode() -> InferenceMode {
    InferenceMode { _entered: Entered::new(mode::INFERENCE) }
}

/// What [`no_grad`] gives. Dropping it ends that mode and no other.
#[derive(Debug)]
#[must_use = "the mode ends when this is dropped"]
pub struct NoGrad {
    _entered: Option<Entered>,
}

/// What [`inference_mode`] gives. Dropping it ends that mode and no other.
#[derive(Debug)]
#[must_use = "the mode ends when this is dropped"]
pub struct InferenceMode {
    _entered: Option<Entered>,
}

#[derive(Debug)]
struct Entered(*mut Mode);

impl Entered {
    /// `None` without Python or the package, where no tensor can be had either.
    fn new(mode: u32) -> Option<Self> {
        let is_missing = |raised: &PyErr| {
            Python::try_attach(|py| raised.is_instance_of::<PyImportError>(py)).unwrap_or(true)
        };
        // SAFETY: it is one of the table's modes.
        let enter = |table: &Table| unsafe { table::give(|out| (table.enter_mode)(mode, out)) };
        match table::get().and_then(enter) {
            Ok(entered) => Some(Self(entered)),
            Err(Error::NoInterpreter) => None,
            Err(Error::Python(raised)) if is_missing(&raised) => None,
            Err(error) => panic!("could not enter the mode: {error}"),
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: we own it, and are not `Send`.
        unsafe { (table::found().leave_mode)(self.0) }
    }
}
