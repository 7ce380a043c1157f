//! Embeddings that stay where the model left them, ranked by Rust threads.

use std::num::NonZero;
use std::thread;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rtorchptr_ext::{ReadGuard, Result};

/// The number of a row, and its score.
type Match = (usize, f32);
/// Some rows, after the number of the first.
type Batch = (usize, ReadGuard<f32, 2>);

/// Rows of unit vectors, numbered in the order of adding.
#[pyclass]
#[derive(Debug)]
pub struct Index {
    width: NonZero<usize>,
    batches: Vec<Batch>,
    rows: usize,
}

#[pymethods]
impl Index {
    #[new]
    fn new(width: NonZero<usize>) -> Self {
        Self { width, batches: Vec::new(), rows: 0 }
    }

    /// Keeps `batch` without a copy. No extension can write to it from now on.
    fn add(&mut self, batch: ReadGuard<f32, 2>) -> PyResult<()> {
        self.check_width(batch.shape())?;
        let rows = batch.rows()?.len();
        self.batches.push((self.rows, batch));
        self.rows += rows;
        Ok(())
    }

    /// The `count` rows nearest to `query`, best first.
    fn search(
        &self,
        py: Python<'_>,
        query: ReadGuard<f32, 1>,
        count: usize,
    ) -> PyResult<Vec<Match>> {
        self.check_width(query.shape())?;
        let query = query.to_vec()?;
        Ok(py.detach(|| self.rank(&query, count))?)
    }

    /// The size of the embeddings that are held.
    #[getter]
    fn nbytes(&self) -> usize {
        self.rows * self.width.get() * size_of::<f32>()
    }
}

impl Index {
    fn check_width(&self, shape: &[usize]) -> PyResult<()> {
        if shape.last() == Some(&self.width.get()) {
            return Ok(());
        }
        Err(PyValueError::new_err(format!("expected rows of {}, not shape {shape:?}", self.width)))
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

fn rank(batches: &[Batch], query: &[f32], count: usize) -> Result<Vec<Match>> {
    let mut matches = Vec::new();
    for (first, batch) in batches {
        let score = |row: &[f32]| row.iter().zip(query).map(|(a, b)| a * b).sum::<f32>();
        matches.extend((*first..).zip(batch.rows()?.map(score)));
    }
    Ok(best(matches, count))
}

fn best(mut matches: Vec<Match>, count: usize) -> Vec<Match> {
    matches.sort_by(|a, b| b.1.total_cmp(&a.1));
    matches.truncate(count);
    matches
}
