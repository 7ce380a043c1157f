//! The values that operators take and give.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::fmt;
use std::ptr::NonNull;

use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::ivalue as ffi;
use crate::ffi::tensor::tensor_undefined;
use crate::runtime::release;
use crate::{DType, Device, TensorImpl, TensorPtr};

/// An argument or a result of an operator. Make one with `From`; the default is `None`.
///
/// Like a handle, it can be cloned and dropped on any thread without waiting for the GIL.
///
/// ```
/// use rtorchptr::{IValue, TensorPtr};
///
/// let tensor = TensorPtr::from_owner(vec![1f32], &[1])?;
/// let value = IValue::from(tensor.clone());
/// assert_eq!((value.to_tensor(), value.as_int()), (Some(tensor), None));
/// # Ok::<(), rtorchptr::Error>(())
/// ```
///
/// # Invariants
/// It owns the `c10::IValue` that it points to, and nothing changes that.
pub struct IValue(NonNull<ffi::IValue>);

// SAFETY: its counts are atomic, and dropping it goes through the release queue.
unsafe impl Send for IValue {}
// SAFETY: by the invariant it is only ever read.
unsafe impl Sync for IValue {}

impl IValue {
    /// # Safety
    /// `raw` comes from the bridge, which hands it over.
    pub(crate) unsafe fn from_ffi(raw: *mut ffi::IValue) -> Self {
        // SAFETY: the bridge never gives null.
        Self(unsafe { NonNull::new_unchecked(raw) })
    }

    pub(crate) fn as_ffi(&self) -> &ffi::IValue {
        // SAFETY: `self` owns the value, which never changes.
        unsafe { self.0.as_ref() }
    }

    /// A tensor that is c10's undefined one. That is how operators spell a missing tensor.
    #[doc(alias = "UndefinedTensorImpl")]
    pub fn undefined_tensor() -> Self {
        // SAFETY: the undefined tensor is not counted, so there is no reference to give up.
        unsafe { Self::from_ffi(ffi::ivalue_tensor(tensor_undefined())) }
    }

    /// c10's name for its kind: `None`, `Tensor`, `Int`, `Double`, `GenericList` and so on.
    #[doc(alias = "tagKind")]
    pub fn tag(&self) -> String {
        ffi::ivalue_tag(self.as_ffi())
    }

    /// Whether it is `None`.
    pub fn is_none(&self) -> bool {
        self.tag() == "None"
    }

    /// The value, if it is a `bool`.
    pub fn as_bool(&self) -> Option<bool> {
        self.read("Bool", ffi::ivalue_to_bool)
    }

    /// The value, if it is an integer and not symbolic.
    pub fn as_int(&self) -> Option<i64> {
        self.read("Int", ffi::ivalue_to_int)
    }

    /// The value, if it is a float.
    pub fn as_float(&self) -> Option<f64> {
        self.read("Double", ffi::ivalue_to_float)
    }

    /// The value, if it is a device.
    pub fn as_device(&self) -> Option<Device> {
        self.read("Device", ffi::ivalue_to_device)
    }

    /// A copy of the text, if it is a string.
    pub fn to_text(&self) -> Option<String> {
        self.read("String", ffi::ivalue_to_str)
    }

    /// The items, if it is a list.
    pub fn to_list(&self) -> Option<Vec<Self>> {
        let item = |index| ffi::ivalue_item(self.as_ffi(), index).ok();
        let len = self.read("GenericList", ffi::ivalue_len)?;
        // SAFETY: the bridge hands each item over.
        (0..len).map(|index| Some(unsafe { Self::from_ffi(item(index)?) })).collect()
    }

    /// The tensor, borrowed, if it is one that is defined.
    #[doc(alias = "unsafeToTensorImpl")]
    pub fn as_tensor(&self) -> Option<&TensorImpl> {
        // SAFETY: it is a tensor, and holds its reference for as long as it lives.
        unsafe {
            let raw = (self.tag() == "Tensor").then(|| ffi::ivalue_to_tensor(self.as_ffi()))?;
            (raw != tensor_undefined()).then(|| &*raw)
        }
    }

    /// As [`as_tensor`](Self::as_tensor), with a reference of its own.
    pub fn to_tensor(&self) -> Option<TensorPtr> {
        self.as_tensor().map(TensorPtr::retain)
    }

    /// c10 would assert on another kind, or ask Python for the value of a symbol.
    fn read<T>(&self, tag: &str, read: fn(&ffi::IValue) -> Result<T, cxx::Exception>) -> Option<T> {
        (self.tag() == tag).then(|| read(self.as_ffi()).ok())?
    }
}

macro_rules! from {
    ($($(#[$doc:meta])* |$value:ident: $type:ty| $raw:expr;)*) => {$(
        $(#[$doc])*
        impl From<$type> for IValue {
            fn from($value: $type) -> Self {
                // SAFETY: the bridge is given only live tensors, and hands the value over.
                unsafe { Self::from_ffi($raw) }
            }
        }
    )*};
}

from! {
    |value: bool| ffi::ivalue_bool(value);
    |value: i64| ffi::ivalue_int(value);
    |value: f64| ffi::ivalue_float(value);
    |value: &str| ffi::ivalue_str(value);
    |value: Device| ffi::ivalue_device(value);
    /// Operators take a dtype as its number.
    |value: DType| ffi::ivalue_int(value as i64);
    |value: TensorPtr| ffi::ivalue_tensor(value.into_raw());
    |values: &[i64]| ffi::ivalue_ints(values);
    |values: &[TensorPtr]| ffi::ivalue_tensors(&Vec::from_iter(values.iter().map(TensorPtr::address)));
}

impl<T: Into<Self>> From<Option<T>> for IValue {
    fn from(value: Option<T>) -> Self {
        value.map(Into::into).unwrap_or_default()
    }
}

impl Default for IValue {
    fn default() -> Self {
        // SAFETY: the bridge hands it over.
        unsafe { Self::from_ffi(ffi::ivalue_none()) }
    }
}

impl Clone for IValue {
    fn clone(&self) -> Self {
        // SAFETY: the bridge hands it over.
        unsafe { Self::from_ffi(ffi::ivalue_copy(self.as_ffi())) }
    }
}

impl Drop for IValue {
    fn drop(&mut self) {
        unsafe extern "C" fn delete(value: *mut c_void) {
            // SAFETY: it is called once, with the pointer below.
            unsafe { ffi::ivalue_delete(value.cast()) }
        }
        // SAFETY: by the invariant we own it. It may hold the last reference to a Python object.
        unsafe { release::without_waiting(RawDataPtr::releasing(self.0.as_ptr().cast(), delete)) }
    }
}

impl fmt::Debug for IValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IValue({})", self.tag())
    }
}
