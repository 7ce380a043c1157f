//! Autograd's modes, which each thread has for itself.

use rtorchptr_types::table::{Mode, mode};

use crate::table;

/// Turns grad off on this thread until the result is dropped, as `torch.no_grad()` does.
pub fn no_grad() -> NoGrad {
    NoGrad { _entered: Entered::new(mode::NO_GRAD) }
}

/// Puts this thread in inference mode until the result is dropped, as `torch.inference_mode()` does.
pub fn inference_mode() -> InferenceMode {
    InferenceMode { _entered: Entered::new(mode::INFERENCE) }
}

/// What [`no_grad`] gives. Dropping it brings back the mode that the thread had.
#[derive(Debug)]
#[must_use = "the mode ends when this is dropped"]
pub struct NoGrad {
    _entered: Option<Entered>,
}

/// What [`inference_mode`] gives. Dropping it brings back the mode that the thread had.
#[derive(Debug)]
#[must_use = "the mode ends when this is dropped"]
pub struct InferenceMode {
    _entered: Option<Entered>,
}

#[derive(Debug)]
struct Entered(*mut Mode);

impl Entered {
    /// `None` without the package. The next call that can fail then says what to install.
    fn new(mode: u32) -> Option<Self> {
        let enter = table::get().ok()?.enter_mode;
        // SAFETY: it is one of the table's modes.
        unsafe { table::give(|out| enter(mode, out)) }.ok().map(Self)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: we own it, and are not `Send`.
        unsafe { (table::found().leave_mode)(self.0) }
    }
}
