//! Questions that a tensor subclass answers in its `__torch_dispatch__`.

#![expect(unsafe_code)]

use std::fmt;

pub use rtorchptr_types::MemoryFormat;

use super::entry::enter;
use crate::ffi::interpreter as ffi;
use crate::ffi::ivalue::ivalue_symbol;
use crate::tensor::metadata::layout_of;
use crate::tensor::metadata::{unsigned, unsigned_dims};
use crate::{Device, Dims, Error, IValue, Layout, Result, TensorImpl, TensorPtr};

/// An integer that may be a symbol. With the `python` feature a symbol becomes a `torch.SymInt`.
#[derive(Clone, Debug)]
pub struct SymInt(IValue);

impl SymInt {
    /// The value, unless it is a symbol.
    pub fn as_int(&self) -> Option<i64> {
        self.0.as_int()
    }
}

impl From<SymInt> for IValue {
    fn from(value: SymInt) -> Self {
        value.0
    }
}

/// A symbol prints as its expression, for which this takes the GIL.
impl fmt::Display for SymInt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_int() {
            Some(value) => value.fmt(f),
            None => f.pad(enter(|| Ok(ivalue_symbol(self.0.as_ffi())?)).as_deref().unwrap_or("?")),
        }
    }
}

fn sym_ints(list: IValue) -> Vec<SymInt> {
    list.to_list().into_iter().flatten().map(SymInt).collect()
}

macro_rules! queries {
    ($($(#[$doc:meta])* fn $name:ident($tensor:ident $(, $argument:ident: $type:ty)?) -> $result:ty $body:block)*) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        /// If `tensor` is not of a subclass with `__torch_dispatch__`, or that fails.
        pub fn $name($tensor: &TensorImpl $(, $argument: $type)?) -> Result<$result> {
            enter(|| {
                if !ffi::tensor_is_python_dispatch($tensor) {
                    return Err(Error::NoPythonDispatch { call: stringify!($name) });
                }
                // SAFETY: `enter` and that check provide what the bridge needs. It hands over the
                // pointers that it returns, and its slices are copied at once.
                Ok(unsafe { $body })
            })
        }
    )*};
}

queries! {
    /// The subclass's answer to `aten::detach`.
    fn detach(tensor) -> TensorPtr {
        TensorPtr::from_raw(ffi::interpreter_detach(tensor)?).ok_or(Error::Undefined)?
    }
    /// Whether the subclass calls itself contiguous in `format`.
    fn is_contiguous(tensor, format: MemoryFormat) -> bool {
        ffi::interpreter_is_contiguous(tensor, format as i8)?
    }
    /// Whether the subclass says that its strides are in the order of `format`.
    fn is_strides_like(tensor, format: MemoryFormat) -> bool {
        ffi::interpreter_is_strides_like(tensor, format as i8)?
    }
    /// Whether the subclass says that its elements fill a run of memory, in some order.
    fn is_non_overlapping_and_dense(tensor) -> bool {
        ffi::interpreter_is_non_overlapping_and_dense(tensor)?
    }
    /// The device that the subclass reports.
    fn device(tensor) -> Device {
        ffi::interpreter_device(tensor)?
    }
    /// The number of dimensions that the subclass reports.
    fn dim(tensor) -> usize {
        unsigned(ffi::interpreter_dim(tensor)?)?
    }
    /// The sizes that the subclass reports.
    fn sizes(tensor) -> Dims {
        unsigned_dims(ffi::interpreter_sizes(tensor)?)?
    }
    /// The strides that the subclass reports.
    fn strides(tensor) -> Dims {
        unsigned_dims(ffi::interpreter_strides(tensor)?)?
    }
    /// The layout that the subclass reports.
    fn layout(tensor) -> Layout {
        layout_of(ffi::interpreter_layout(tensor)?)?
    }
    /// As [`sizes`], where they may be symbols.
    fn sym_sizes(tensor) -> Vec<SymInt> {
        sym_ints(IValue::from_ffi(ffi::interpreter_sym_sizes(tensor)?))
    }
    /// As [`strides`], where they may be symbols.
    fn sym_strides(tensor) -> Vec<SymInt> {
        sym_ints(IValue::from_ffi(ffi::interpreter_sym_strides(tensor)?))
    }
    /// The number of elements that the subclass reports, which may be a symbol.
    fn sym_numel(tensor) -> SymInt {
        SymInt(IValue::from_ffi(ffi::interpreter_sym_numel(tensor)?))
    }
    /// The storage offset that the subclass reports, which may be a symbol.
    fn sym_storage_offset(tensor) -> SymInt {
        SymInt(IValue::from_ffi(ffi::interpreter_sym_storage_offset(tensor)?))
    }
}
