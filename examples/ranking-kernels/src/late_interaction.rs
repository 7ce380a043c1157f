//! Late interaction, as in ColBERT: a text has a vector for each token, and each of the query's is
//! matched with the nearest of the document's.

use std::iter::zip;

use multiversion::multiversion;
use rtorchptr_ext::prelude::*;

/// How many tokens of the index are multiplied at once, so that the products stay in the cache.
const BLOCK: usize = 8192;

/// The scores and the indices of the `k` best documents, best first.
///
/// `tokens` has the vectors of all documents, one after another, and `lengths` how many each has.
#[op("ranking::search", composite, signature = (query, tokens, lengths, *, k = 10))]
pub fn search(
    query: &TensorPtr,
    tokens: &TensorPtr,
    lengths: &TensorPtr,
    k: usize,
) -> Result<(TensorPtr, TensorPtr)> {
    let scores: TensorPtr = Op::find("ranking::max_sim")?.call((query, tokens, lengths))?;
    scores.topk(k.min(scores.size(0)?), 0)
}

/// For each document, the sum over the query's vectors of the largest product with one of its own.
#[op("ranking::max_sim", pure, autocast = F32, shape = Spec::new(DType::F32, [lengths.size(0)]))]
pub fn max_sim(
    query: &TensorPtr,
    tokens: &TensorPtr,
    lengths: Contiguous<i64, 1>,
) -> Result<TensorPtr> {
    ensure!(query.dim()? == 2 && tokens.dim()? == 2, "the query and the tokens must be matrices");
    let (width, total) = (query.size(0)?, tokens.size(0)?);
    ensure!(width > 0, "the query has no vector");
    let is_sane = |&length: &i64| (1..=total as i64).contains(&length);
    ensure!(
        lengths.iter().all(is_sane) && lengths.iter().sum::<i64>() == total as i64,
        "the lengths must be positive, and add up to the {total} tokens"
    );

    let mut scores = Buffer::<f32>::zeroed(lengths.len())?;
    let (mut documents, mut start) = (zip(&mut *scores, &lengths).peekable(), 0);
    while documents.peek().is_some() {
        // Whole documents, each with its place among the block's tokens.
        let (mut block, mut len) = (Vec::new(), 0);
        while let Some((score, &length)) = documents.next_if(|_| len < BLOCK) {
            block.push((score, len * width..(len + length as usize) * width));
            len += length as usize;
        }
        // torch multiplies better than a loop of ours would. It cannot reduce ragged rows as well.
        let products = tokens.narrow(0, start, len)?.linear(query, None)?.float()?;
        let products = products.read::<f32>()?.contiguous()?;
        block.into_par_iter().on_torch_threads().for_each(|(score, rows)| {
            *score = sum_of_maxima(&products[rows], width);
        });
        start += len;
    }
    scores.into_tensor(lengths.shape())
}

/// Of the columns of a matrix.
#[multiversion(targets = "simd")]
fn sum_of_maxima(matrix: &[f32], width: usize) -> f32 {
    let mut maxima = matrix[..width].to_vec();
    for row in matrix.chunks_exact(width) {
        for (most, value) in zip(&mut maxima, row) {
            // `max` would drop a NaN.
            *most = if *value > *most || value.is_nan() { *value } else { *most };
        }
    }
    maxima.iter().sum()
}
