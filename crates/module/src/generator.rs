//! `GeneratorPtr`.

use pyo3::prelude::*;
use rtorchptr::{Device, GeneratorPtr, TensorPtr};

use crate::arguments::bytes_of;
use crate::classes::PyGeneratorPtr;
use crate::handle::handle;

handle! {
    PyGeneratorPtr {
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
