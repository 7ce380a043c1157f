//! The Rust half of the service: it lends the model its weights, and ranks or serves its embeddings.

mod batcher;
mod index;
mod routes;
mod server;
mod weights;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use std::collections::HashMap;
    use std::sync::atomic::Ordering::Relaxed;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{index::Index, server::Server, weights::map_weights};

    /// rtorchptr's totals, once every deferred release has run.
    #[pyfunction]
    fn counters() -> PyResult<HashMap<&'static str, u64>> {
        rtorchptr_ext::flush()?;
        let counters = rtorchptr_ext::counters();
        Ok(HashMap::from([
            ("owners_made", counters.owners_made),
            ("owners_released", counters.owners_released),
            ("bytes_shared", counters.bytes_shared),
            ("bytes_aligned", super::weights::MISALIGNED.load(Relaxed)),
            ("bytes_copied", counters.bytes_copied),
        ]))
    }
}
