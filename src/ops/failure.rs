//! Our errors, as a kernel hands them to torch.

use rtorchptr_types::ops::Failure;

use crate::Error;

pub(super) fn failure(error: Error) -> Failure {
    match error {
        #[cfg(feature = "python")]
        Error::Python(raised) => rtorchptr_types::python::failure(raised, |describe| {
            _ = crate::runtime::gil::call_python(|| Ok(pyo3::Python::try_attach(describe)));
        }),
        Error::Raised { class, message } => Failure::raised(class, message),
        _ => Failure::new(error.cause(), error.to_string()),
    }
}
