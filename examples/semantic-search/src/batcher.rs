//! The thread that runs the model, on as many waiting requests as make a batch.

use std::sync::Arc;

use bytes::Bytes;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rtorchptr_ext::{DType, TensorPtr, inference_mode, python};
use tokio::sync::{mpsc, oneshot};

/// A batch takes no more requests once it has this many texts.
pub const BATCH: usize = 32;

#[derive(Debug)]
pub struct Request {
    pub texts: Vec<String>,
    /// A row of floats for each text, or why there is none.
    pub answer: oneshot::Sender<Result<Bytes, Arc<str>>>,
}

#[pyclass(frozen, get_all)]
#[derive(Debug, Default)]
pub struct Totals {
    requests: u64,
    batches: u64,
    /// Batches whose output could not be sent from where the model left it.
    copied: u64,
}

/// Runs until the queue has been closed and emptied. `embed` takes a list of texts.
pub fn run(embed: &Py<PyAny>, mut queue: mpsc::Receiver<Request>) -> Totals {
    let (_mode, mut totals) = (inference_mode(), Totals::default());
    while let Some(first) = queue.blocking_recv() {
        let mut batch = vec![first];
        while texts(&batch).count() < BATCH
            && let Ok(next) = queue.try_recv()
        {
            batch.push(next);
        }
        batch.retain(|request| !request.answer.is_closed());
        if !batch.is_empty() {
            answer(embed, batch, &mut totals);
        }
    }
    totals
}

fn texts(batch: &[Request]) -> impl Iterator<Item = &String> {
    batch.iter().flat_map(|request| &request.texts)
}

fn answer(embed: &Py<PyAny>, batch: Vec<Request>, totals: &mut Totals) {
    let all: Vec<_> = texts(&batch).collect();
    let attached =
        python::attach(|py| infer(embed.bind(py), &all, totals).map_err(|it| it.to_string()));
    let output = attached.unwrap_or_else(|error| Err(error.to_string()));
    let mut output = output.map(|bytes| (bytes.len() / all.len(), bytes)).map_err(Arc::from);
    totals.batches += 1;
    for Request { texts, answer } in batch {
        // Each answer is a slice of the output, which lives until the last of them has been sent.
        let rows = output.as_mut().map(|(row, bytes)| bytes.split_to(*row * texts.len()));
        answer.send(rows.map_err(|error| Arc::clone(error))).ok();
        totals.requests += 1;
    }
}

fn infer(embed: &Bound<'_, PyAny>, texts: &[&String], totals: &mut Totals) -> PyResult<Bytes> {
    let output: TensorPtr = embed.call1((texts,))?.extract()?;
    let (dtype, sizes, address) = (output.dtype()?, output.sizes()?, output.data_address()?);
    if dtype != DType::F32 || sizes.len() != 2 || sizes[0] != texts.len() {
        let rows = texts.len();
        let message = format!("expected {rows} rows of float32, not {sizes:?} of {dtype}");
        return Err(PyValueError::new_err(message));
    }
    let bytes = output.into_bytes()?;
    totals.copied += u64::from(bytes.as_ptr().addr() != address);
    Ok(bytes)
}
