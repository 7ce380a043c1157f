//! The Rust half of the service: it lends the model its weights, and ranks the model's embeddings.

mod index;
mod weights;

#[pyo3::pymodule]
mod _native {
    use std::collections::HashMap;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{index::Index, weights::map_weights};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        rtorchptr::python::init(module.py())
    }

    /// rtorchptr's totals, once every deferred release has run.
    #[pyfunction]
    fn counters() -> PyResult<HashMap<&'static str, u64>> {
        rtorchptr::flush()?;
        let counters = rtorchptr::counters();
        Ok(HashMap::from([
            ("owners_made", counters.owners_made),
            ("owners_released", counters.owners_released),
            ("bytes_shared", counters.bytes_shared),
            ("bytes_copied", counters.bytes_copied),
        ]))
    }
}
