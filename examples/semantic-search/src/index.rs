//! Embeddings that stay where the model left them, ranked by Rust threads.

use std::num::NonZero;
use std::thread;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rtorchptr::{Result, TensorPtr, TensorRef};

/// The number of a row, and its score.
type Match = (usize, f32);

/// Rows of unit vectors, numbered in the order of adding.
#[pyclass]
#[derive(Debug)]
pub struct Index {
    width: NonZero<usize>,
    /// Each batch, after the number of its first row.
    batches: Vec<(usize, TensorPtr)>,
    rows: usize,
}

#[pymethods]
impl Index {
    #[new]
    fn new(width: NonZero<usize>) -> Self {
        Self { width, batches: Vec::new(), rows: 0 }
    }

    /// Keeps `batch` without a copy. The caller gives it up, and must not change it afterwards.
    fn add(&mut self, batch: TensorRef<'_>) -> PyResult<()> {
        let sizes = batch.sizes()?;
        let rows = match *sizes {
            [rows, width] if width == self.width.get() => rows,
            _ => return Err(self.wrong_width(&sizes)),
        };
        self.batches.push((self.rows, batch.to_owned()));
        self.rows += rows;
        Ok(())
    }

    /// The `count` rows nearest to `query`, best first.
    fn search(&self, py: Python<'_>, query: TensorRef<'_>, count: usize) -> PyResult<Vec<Match>> {
        if query.sizes()? != [self.width.get()] {
            return Err(self.wrong_width(&query.sizes()?));
        }
        let query = query.to_vec::<f32>()?;
        Ok(py.detach(|| self.rank(&query, count))?)
    }

    /// The size of the embeddings that are held.
    #[getter]
    fn nbytes(&self) -> usize {
        self.rows * self.width.get() * size_of::<f32>()
    }
}

impl Index {
    fn wrong_width(&self, sizes: &[usize]) -> PyErr {
        PyValueError::new_err(format!("expected rows of {}, not shape {sizes:?}", self.width))
    }

    fn rank(&self, query: &[f32], count: usize) -> Result<Vec<Match>> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get);
        let shares = self.batches.chunks(self.batches.len().div_ceil(threads).max(1));
        let found = thread::scope(|scope| {
            let workers: Vec<_> =
                shares.map(|share| scope.spawn(|| rank(share, query, count))).collect();
            let results = workers.into_iter().map(|worker| worker.join().expect("no panic"));
            results.collect::<Result<Vec<_>>>()
        })?;
        Ok(best(found.concat(), count))
    }
}

fn rank(batches: &[(usize, TensorPtr)], query: &[f32], count: usize) -> Result<Vec<Match>> {
    let mut matches = Vec::new();
    for (first, batch) in batches {
        // SAFETY: the model wrote every element, and `add`'s caller has given the batch up.
        let values = unsafe { batch.as_slice::<f32>() }?;
        let score = |row: &[f32]| row.iter().zip(query).map(|(a, b)| a * b).sum::<f32>();
        matches.extend((*first..).zip(values.chunks_exact(query.len()).map(score)));
    }
    Ok(best(matches, count))
}

fn best(mut matches: Vec<Match>, count: usize) -> Vec<Match> {
    matches.sort_by(|a, b| b.1.total_cmp(&a.1));
    matches.truncate(count);
    matches
}
