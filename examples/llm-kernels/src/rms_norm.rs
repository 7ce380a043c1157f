//! `x / sqrt(mean(x²) + eps) * weight` along the last dimension. Each row is read from memory once.

use std::iter::zip;

use multiversion::multiversion;
use rayon::prelude::*;
use rtorchptr_ext::{Buffer, Error, Float, ReadGuard, Result, TensorPtr, op, parallel, with_float};

/// How many sums run side by side, so that the compiler can use vectors.
const LANES: usize = 16;
/// The weight's gradient is summed over this many rows at a time, whatever the number of threads.
const BLOCK: usize = 64;

#[op("llm::rms_norm", pure, shape = x, backward = backward(grad, x, weight, eps) -> (x, weight))]
pub fn forward(x: ReadGuard, weight: ReadGuard, eps: f32) -> Result<TensorPtr> {
    with_float!(x.dtype(), T => normalise::<T>(x.typed()?, weight.typed()?, eps))
}

#[op("llm::rms_norm_backward", pure, shape = (x, weight))]
pub fn backward(
    grad: ReadGuard,
    x: ReadGuard,
    weight: ReadGuard,
    eps: f32,
) -> Result<(TensorPtr, TensorPtr)> {
    if grad.shape() != x.shape() {
        return Err(Error::Invalid("the gradient must have the shape of x".into()));
    }
    with_float!(x.dtype(), T => gradients::<T>(grad.typed()?, x.typed()?, weight.typed()?, eps))
}

fn normalise<T: Float>(x: ReadGuard<T>, weight: ReadGuard<T>, eps: f32) -> Result<TensorPtr> {
    let weight = widened(&weight, x.shape())?;
    let mut y = Buffer::<T>::zeroed(x.numel())?;
    let rows = y.par_chunks_mut(weight.len()).zip(x.par_rows()?);
    parallel(|| rows.for_each(|(y, x)| normalise_row(y, x, &weight, eps)))?;
    y.into_tensor(x.shape())
}

#[multiversion(targets = "simd")]
fn normalise_row<T: Float>(y: &mut [T], x: &[T], weight: &[f32], eps: f32) {
    let scale = scale(x, eps);
    for (y, (x, weight)) in zip(y, zip(x, weight)) {
        *y = T::from_f32(x.to_f32() * scale * weight);
    }
}

fn gradients<T: Float>(
    grad: ReadGuard<T>,
    x: ReadGuard<T>,
    weight: ReadGuard<T>,
    eps: f32,
) -> Result<(TensorPtr, TensorPtr)> {
    let weight = widened(&weight, x.shape())?;
    let (width, mut dx) = (weight.len(), Buffer::<T>::zeroed(x.numel())?);
    let rows = dx.par_chunks_mut(width).zip(grad.par_rows()?).zip(x.par_rows()?);
    let add_row = |mut dw: Vec<f32>, ((dx, grad), x)| {
        row_gradients(dx, &mut dw, grad, x, &weight, eps);
        dw
    };
    let blocks: Vec<_> =
        parallel(|| rows.fold_chunks(BLOCK, || vec![0.; width], add_row).collect())?;

    let mut dw = vec![0.; width];
    blocks.iter().for_each(|block| zip(&mut dw, block).for_each(|(sum, part)| *sum += part));
    let dw = Vec::from_iter(dw.into_iter().map(T::from_f32));
    Ok((dx.into_tensor(x.shape())?, TensorPtr::from_owner(dw, &[width])?))
}

/// Sets `dx`, and adds to `dw`.
#[multiversion(targets = "simd")]
fn row_gradients<T: Float>(
    dx: &mut [T],
    dw: &mut [f32],
    grad: &[T],
    x: &[T],
    weight: &[f32],
    eps: f32,
) {
    let scale = scale(x, eps);
    let pull = mean(grad, x, weight, |grad, x, weight| grad.to_f32() * x.to_f32() * weight) * scale;
    for ((dx, dw), (grad, (x, weight))) in zip(zip(dx, dw), zip(grad, zip(x, weight))) {
        let (grad, normal) = (grad.to_f32(), x.to_f32() * scale);
        *dx = T::from_f32((grad * weight - normal * pull) * scale);
        *dw += grad * normal;
    }
}

/// The weight as `f32`, once it is known to fit.
fn widened<T: Float>(weight: &ReadGuard<T>, x: &[usize]) -> Result<Vec<f32>> {
    match (weight.shape(), x) {
        (&[len], &[.., width]) if len == width && width > 0 => {
            Ok(weight.iter().map(|it| it.to_f32()).collect())
        }
        (shape, _) => {
            Err(Error::Invalid(format!("a weight of {shape:?} cannot scale rows of {x:?}")))
        }
    }
}

#[inline(always)]
fn scale<T: Float>(x: &[T], eps: f32) -> f32 {
    (mean(x, x, x, |x, _, _| x.to_f32().powi(2)) + eps).sqrt().recip()
}

/// The mean of `term` over three rows of one length.
#[inline(always)]
fn mean<T: Copy, U: Copy>(a: &[T], b: &[T], c: &[U], term: impl Fn(T, T, U) -> f32) -> f32 {
    let mut sums = [0.; LANES];
    let len = a.len() as f32;
    let (a, b, c) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>(), c.as_chunks::<LANES>());
    for (a, (b, c)) in zip(a.0, zip(b.0, c.0)) {
        for lane in 0..LANES {
            sums[lane] += term(a[lane], b[lane], c[lane]);
        }
    }
    let rest = zip(a.1, zip(b.1, c.1)).map(|(&a, (&b, &c))| term(a, b, c));
    sums.into_iter().chain(rest).sum::<f32>() / len
}
