//! Asking cheaply whether an object speaks a protocol.

use once_cell::race::OnceBox;
use pyo3::prelude::*;
use pyo3::types::PyString;

/// Python's own `hasattr`. It makes no exception, as PyO3's does, and swallows no Ctrl-C, as the C
/// call does.
pub(super) fn has_attribute(
    object: &Bound<'_, PyAny>,
    name: &Bound<'_, PyString>,
) -> PyResult<bool> {
    static HASATTR: OnceBox<Py<PyAny>> = OnceBox::new();
    let find =
        || object.py().import("builtins")?.getattr("hasattr").map(|it| Box::new(it.unbind()));
    HASATTR.get_or_try_init(find)?.bind(object.py()).call1((object, name))?.is_truthy()
}
