//! Constrained decoding: a grammar says which tokens may come next, with a bit for each.

use std::hint::{black_box, select_unpredictable};

use multiversion::multiversion;
use rtorchptr_ext::prelude::*;

const BITS: usize = 32;

/// Sets each logit whose bit is 0 to minus infinity. Token `t` has bit `t % 32` of word `t / 32`.
#[op("llm::apply_token_bitmask_", pure)]
pub fn apply(logits: WriteGuard<Untyped, 2>, bitmask: Contiguous<i32, 2>) -> Result<()> {
    let [batch, vocabulary] = logits.dims();
    let (found, expected) = (bitmask.dims(), [batch, vocabulary.div_ceil(BITS)]);
    ensure!(found == expected, "the bitmask has shape {found:?}, not {expected:?}");
    with_float!(logits.dtype(), T => mask_rows(logits.typed::<T>()?, bitmask))
}

fn mask_rows<T: Float>(mut logits: WriteGuard<T, 2>, bitmask: Contiguous<i32, 2>) -> Result<()> {
    let rows = logits.par_rows_mut()?.zip(bitmask.par_rows());
    rows.on_torch_threads().for_each(|(logits, words)| mask_row(logits, words));
    Ok(())
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn mask_row<T: Float>(logits: &mut [T], words: &[i32]) {
    let (whole, rest) = logits.as_chunks_mut::<BITS>();
    let one = black_box(T::from_f32(1.));
    if let Some(&word) = words.get(whole.len()) {
        mask(rest, word, one);
    }
    for (logits, &word) in whole.iter_mut().zip(words) {
        // Otherwise the compiler takes one logit from each of many words, which is slow.
        mask(logits, black_box(word), one);
    }
}

/// It stores to every logit, so that the compiler can use vectors in place of branches.
#[inline(always)]
fn mask<T: Float>(logits: &mut [T], word: i32, one: T) {
    let never = T::from_f32(f32::NEG_INFINITY);
    for (bit, logit) in logits.iter_mut().enumerate() {
        // If it saw that a wide logit stays the same, it would use masked stores, which are slow on AMD.
        let same = if size_of::<T>() > 2 { *logit * one } else { *logit };
        *logit = select_unpredictable(word & 1 << bit != 0, same, never);
    }
}
