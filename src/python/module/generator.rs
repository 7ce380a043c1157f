//! `GeneratorPtr`.

use pyo3::prelude::*;

use super::handle::handle;
use super::storage::bytes_of;
use crate::{Device, GeneratorPtr, TensorPtr};

handle! {
    /// A strong reference to the generator inside a `torch.Generator`.
    ///
    /// >>> first, second = torch.Generator().manual_seed(1), torch.Generator()
    /// >>> rp.GeneratorPtr(second).set_state(rp.GeneratorPtr(first).get_state())
    /// >>> torch.rand(1, generator=first) == torch.rand(1, generator=second)
    /// tensor([True])
    PyGeneratorPtr(GeneratorPtr) as "GeneratorPtr" {
        #[new]
        #[pyo3(signature = (generator, /))]
        fn new(generator: &Bound<'_, PyAny>) -> PyResult<Self> {
            match generator.cast::<Self>() {
                Ok(handle) => handle.get().__copy__(),
                Err(_) => Ok(generator.extract::<GeneratorPtr>()?.into()),
            }
        }

        /// The state, as the tensor of bytes that `torch.Generator.get_state` gives.
        fn get_state(&self, py: Python<'_>) -> PyResult<TensorPtr> {
            let generator = self.slot.get()?;
            // An operator on another thread may hold the generator's lock.
            let state = py.detach(|| generator.state())?;
            let len = state.len();
            Ok(TensorPtr::from_owner(state, &[len])?)
        }

        /// Restores a state, from a tensor or any other bytes, so that the same numbers follow.
        fn set_state(&self, state: &Bound<'_, PyAny>) -> PyResult<()> {
            let (generator, bytes) = (self.slot.get()?, bytes_of(state)?.to_vec()?);
            Ok(state.py().detach(|| generator.set_state(&bytes))?)
        }

        #[getter]
        fn device(&self) -> PyResult<Device> {
            Ok(self.slot.get()?.device())
        }
    }
}
