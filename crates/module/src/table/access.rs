//! Guards and copies.

#![expect(unsafe_code)]

use std::ffi::c_void;

use bytes::Bytes;
use rtorchptr::__private::{self as engine, Engine, Loan, Twin};
use rtorchptr::{ANY_RANK, Error, Result, TensorRef};
use rtorchptr_types::abi::{Flat, Memory, Object, Request, Stream, Subject, Tensor};
use rtorchptr_types::guard::{Elements, Wanted};
use rtorchptr_types::ops::Interface;

use super::failure::{entries, too_new};
use super::values::{held, object, take};

#[inline]
fn parts(request: Request) -> Result<(Wanted, bool)> {
    request.parts().ok_or_else(|| too_new("dtype or flag"))
}

entries! {
    fn lend(subject: Subject, request: Request) -> out: *mut Elements {
        let (wanted, is_tracked) = parts(request)?;
        match subject.handle.cast::<rtorchptr::TensorImpl>().as_ref() {
            Some(tensor) => engine::lend(tensor, wanted, is_tracked),
            None => engine::lend_ref(TensorRef::again(object(subject.object)), wanted, is_tracked),
        }
        .map(Loan::into_raw)
    }

    fn lend_object(source: *mut Object, request: Request) -> out: *mut Elements {
        let (wanted, is_tracked) = parts(request)?;
        Ok(engine::lend_object(object(source), wanted, is_tracked)?.into_raw())
    }

    fn lend_on_device(handle: *mut Tensor, request: Request, is_argument: bool, stream: *mut Stream) -> out: *mut Elements {
        let (wanted, true) = parts(request)? else { return Err(too_new("kind of loan")) };
        let (loan, current) = Engine::lend_on_device(handle, wanted, is_argument)?;
        stream.write(current.record());
        Ok(loan.into_raw())
    }

    fn copy(subject: Subject, request: Request, flat: Flat) {
        let (Wanted { access, dtype: Some(dtype), rank: ANY_RANK }, true) = parts(request)? else {
            return Err(too_new("kind of copy"));
        };
        let refused = || Error::Invalid("the extension had no room for the elements".into());
        engine::copy_as(&held(subject), dtype, access, |numel| {
            Some((flat.place)(flat.context, numel)).filter(|it| !it.is_null()).ok_or_else(refused)
        })
    }

    fn into_bytes(handle: *mut Tensor) -> out: Memory {
        let bytes = take(handle)?.into_bytes()?;
        let (data, nbytes) = (bytes.as_ptr().cast_mut(), bytes.len());
        let context = Box::into_raw(Box::new(bytes)).cast();
        Ok(Memory { data, nbytes, free: free_bytes, context, flags: Memory::READ_ONLY })
    }
}

/// # Safety
/// The table's rules.
pub(super) unsafe extern "C" fn end_loan(elements: *mut Elements) {
    // SAFETY: an entry that lends gave this pointer, and the extension ends each loan once (fact 8).
    drop(unsafe { Loan::from_raw(elements) });
}

/// # Safety
/// `context` came from `into_bytes`, and is not used again.
unsafe extern "C" fn free_bytes(context: *mut c_void) {
    // SAFETY: `into_bytes` leaked this box, and the extension frees it once.
    drop(unsafe { Box::from_raw(context.cast::<Bytes>()) });
}
