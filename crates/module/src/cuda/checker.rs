//! The engine's checker of copies, for `rtorchptr.cuda.check_copies`.

use pyo3::prelude::*;
use rtorchptr::__private::{CopyChecker, Line, Mistake, Race, call_python};
use rtorchptr::cuda::Stream;
use rtorchptr::{StoragePtr, TensorPtr};

/// The fields of `_copies.Race`.
type Row =
    (&'static str, String, Option<String>, Option<(String, String)>, usize, Option<StoragePtr>);

/// Checks the copies of every thread while it lives. There is one at a time.
#[pyclass(frozen, module = "rtorchptr.cuda._native")]
pub(super) struct Checker(CopyChecker);

#[pymethods]
impl Checker {
    #[new]
    fn new() -> PyResult<Self> {
        Ok(Self(CopyChecker::start(current_line)?))
    }

    /// The races since the last call. With `is_thorough` it also compares what is still in flight.
    fn take(&self, py: Python<'_>, is_thorough: bool) -> Vec<Row> {
        py.detach(|| self.0.take_races(is_thorough)).into_iter().map(row).collect()
    }

    #[staticmethod]
    fn event_has_finished(handle: usize) {
        CopyChecker::event_has_finished(handle);
    }

    #[staticmethod]
    fn stream_has_finished(stream: Stream) {
        CopyChecker::stream_has_finished(stream);
    }

    /// `method`, which is no operator, is about to read the tensor.
    #[staticmethod]
    fn reads(tensor: TensorPtr, method: &str) {
        CopyChecker::uses(&tensor, method, false, false);
    }
}

fn row(Race { mistake, copied_at, made_at, culprit, nbytes, storage }: Race) -> Row {
    let mistake = match mistake {
        Mistake::Changed => "changed",
        Mistake::Read => "read",
        Mistake::Wrote => "wrote",
        Mistake::Copied => "copied",
    };
    let text = |line: Line| line.to_string();
    let culprit = culprit.map(|(operator, line)| (operator, text(line)));
    (mistake, text(copied_at), made_at.map(text), culprit, nbytes, storage.upgrade())
}

fn current_line() -> Line {
    let ask = |py: Python<'_>| -> PyResult<String> {
        py.import("rtorchptr.cuda._copies")?.call_method0("current_line")?.extract()
    };
    let line = call_python(|| Ok(Python::attach(ask)?));
    line.as_deref().unwrap_or("an unknown line").into()
}
