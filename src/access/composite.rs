//! Keeping a composite operator from the elements, since torch could not see what it did with them.

use std::cell::Cell;

use crate::{Error, Result};

thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });

/// Runs a kernel, which does not unwind.
#[inline]
pub(crate) fn in_kernel(is_composite: bool, kernel: impl FnOnce()) {
    let outer = IS_INSIDE.replace(is_composite);
    kernel();
    IS_INSIDE.set(outer);
}

/// Fails if the innermost kernel on this thread is composite.
#[inline]
pub(super) fn refuse_elements() -> Result<()> {
    #[cold]
    fn refusal() -> Error {
        Error::Invalid(
            "a composite operator cannot read or write elements, since autograd and the compiler would \
             not see that. Move this part into an operator that is not composite, and call that"
                .into(),
        )
    }
    if IS_INSIDE.get() { Err(refusal()) } else { Ok(()) }
}
