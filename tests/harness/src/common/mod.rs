//! What both crates offer. `tests/ext-harness` compiles these same files against `rtorchptr-ext`.

mod calls;
mod guards;
mod handles;
mod kernels;
mod methods;
mod owners;
mod signatures;
mod streams;
mod threads;
mod traced;

use pyo3::prelude::*;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    macro_rules! add {
        ($file:ident: $($function:ident)*) => {
            $(module.add_function(wrap_pyfunction!($file::$function, module)?)?;)*
        };
    }
    add!(guards: axpy softmax_ matmul bytes_by_row every_way);
    add!(guards: fill_each fill_untracked in_mode into_bytes serve);
    add!(guards: read write write_without_the_gil returns_without_the_gil panic_while_attached);
    add!(handles: sizes_around to_list to_bytes overwrite overwrite_complex describe);
    add!(handles: count_references zeros live_owners);
    add!(kernels: operators register_wrongly has_arrived wake under_pyo3);
    add!(kernels: call_in_parallel drop_modes);
    add!(methods: method method_names arithmetic);
    add!(signatures: signatures spread parallel_sum);
    add!(traced: tapped);
    add!(owners: owned shared panicking call owned_on_a_thread);
    add!(streams: from_device_ptr current_stream device_ptr copy_on_device record_stream wait);
    add!(threads: drop_while_holding_the_gil upgrade_on_thread read_during);
    module.add_class::<calls::Operator>()?;
    module.add_class::<owners::Batches>()?;
    module.add_class::<threads::Churn>()?;
    module.add_class::<threads::Sink>()
}
