//! Named dimensions, which torch had until 2.12.

#![expect(unsafe_code)]

use crate::access::region::Dense;
use crate::ffi::tensor::tensor_calls_python;
use crate::ffi::variable as ffi;
use crate::runtime::table;
use crate::{Error, Result, TORCH_VERSION, TensorImpl};

/// What c10 calls a dimension that has no name.
const WILDCARD: &str = "*";

/// # Errors
/// From torch 2.13, always. Before that, unless this is a plain dense tensor.
impl TensorImpl {
    /// The name of each dimension.
    pub fn names(&self) -> Result<Vec<Option<String>>> {
        self.check_nameable()?;
        let lock = table::lock();
        let names = ffi::tensor_names(self);
        drop(lock);
        Ok(names?.into_iter().map(|name| (name != WILDCARD).then_some(name)).collect())
    }

    /// Gives the dimensions `names`, or checks them if they have some already. There must be one
    /// for each, and each must be an identifier. `validate_names` also refuses duplicates.
    pub fn propagate_names(&self, names: &[Option<&str>], validate_names: bool) -> Result<()> {
        self.check_nameable()?;
        let (dims, count) = (self.dim()?, names.len());
        if dims != count {
            return Err(Error::Invalid(format!(
                "the tensor has {dims} dimensions but there are {count} names"
            )));
        }
        let names: Vec<_> = names.iter().map(|name| name.unwrap_or(WILDCARD)).collect();
        let lock = table::lock();
        // SAFETY: we hold the runtime's lock.
        let result = unsafe { ffi::tensor_propagate_names(self, &names, validate_names) };
        drop(lock);
        Ok(result?)
    }

    /// As [`propagate_names`](Self::propagate_names), but does nothing if there are no `names`.
    pub fn propagate_names_if_nonempty(
        &self,
        names: &[Option<&str>],
        validate_names: bool,
    ) -> Result<()> {
        if names.is_empty() {
            self.check_nameable()
        } else {
            self.propagate_names(names, validate_names)
        }
    }

    fn check_nameable(&self) -> Result<()> {
        if !ffi::has_named_tensors() {
            return Err(Error::Unsupported(format!(
                "torch {TORCH_VERSION} has no named tensors: they were removed in 2.13"
            )));
        }
        if tensor_calls_python(self) {
            return Err(Error::NoSuchProperty { kind: "a subclass or fake", property: "names" });
        }
        Dense::of(self).map(drop)
    }
}
