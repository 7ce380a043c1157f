//! Pointing one tensor at another's elements.

#![expect(unsafe_code)]

use rtorchptr_runtime::borrows::{Borrower, Kind};
use rtorchptr_types::{Access, GeometryRef};

use crate::access::region::Dense;
use crate::ffi::tensor::{tensor_bump_version, tensor_calls_python, tensor_is_ordinary};
use crate::ffi::variable::tensor_share_data;
use crate::runtime::borrows::Borrow;
use crate::runtime::changes::Change;
use crate::runtime::table;
use crate::{Error, Result, StoragePtr, TensorImpl};

impl TensorImpl {
    /// Makes this tensor lie over the elements of `source`, and lets go of its own storage. It keeps
    /// its shape. As with torch's `set_`, no operator may be running on it meanwhile.
    ///
    /// # Errors
    /// Unless both are plain and contiguous, with the same dtype, device and number of elements,
    /// and this one does not require grad and is not in an [`Op`](crate::Op)'s call.
    #[doc(alias = "ShareData")]
    pub fn share_data(&self, source: &Self) -> Result<()> {
        let (ours, theirs) = (Dense::of(self)?, Dense::of(source)?);
        let (a, b) = (&ours.geometry, &theirs.geometry);
        let refuse = |why| Err(Error::Invalid(format!("share_data needs {why}")));
        if [self, source].into_iter().any(|it| tensor_calls_python(it) || !tensor_is_ordinary(it)) {
            return refuse("plain tensors, not functional or zero ones, nor subclasses with their own dispatch".into());
        }
        if a.dtype() != b.dtype() {
            return Err(Error::WrongDType { expected: a.dtype(), found: b.dtype() });
        }
        if a.numel() != b.numel() {
            return refuse(format!(
                "equal numbers of elements, not {} and {}",
                a.numel(),
                b.numel()
            ));
        }
        if self.device()? != source.device()? {
            return refuse(format!("one device, not {} and {}", self.device()?, source.device()?));
        }
        if self.requires_grad() {
            return refuse("a tensor that does not require grad. Call detach() first".into());
        }
        a.by_ref().check_contiguous()?;
        b.by_ref().check_contiguous()?;
        theirs.check_backed()?;

        // A call borrows the object itself, where a guard borrows only elements.
        let kind = Kind { access: Access::Write, borrower: Borrower::TORCH_COPY };
        let borrow = Borrow::new(std::ptr::from_ref(self).addr(), &GeometryRef::SCALAR, kind)?;
        let change = Change::of(self)?;
        let lock = table::lock();
        // SAFETY: we hold the runtime's lock, and the bridge hands over a reference to the old storage.
        let old = unsafe { tensor_share_data(self, source).map(|old| StoragePtr::from_raw(old)) };
        drop(lock);
        drop((change, borrow));
        drop(old?);
        Ok(tensor_bump_version(self)?)
    }
}
