//! `x / sqrt(mean(x²) + eps) * weight` along the last dimension. Each row is read from memory once.

use std::iter::zip;

use multiversion::multiversion;
use rtorchptr_ext::prelude::*;

/// How many sums run side by side, so that the compiler can use vectors.
const LANES: usize = 32;
/// The weight's gradient is summed over this many rows at a time, whatever the number of threads.
const BLOCK: usize = 64;

/// Scales each row to a root mean square of 1, and then by `weight`. It computes in float32.
#[op(
    "llm::rms_norm",
    pure,
    signature = (x, weight, eps = 1e-6),
    shape = x,
    backward = backward(grad, x, weight, eps) -> (x, weight),
)]
pub fn forward(x: Contiguous, weight: Contiguous, eps: f32) -> Result<TensorPtr> {
    check_weight(weight.shape(), x.shape())?;
    with_float!(x.dtype(), T => normalise::<T>(x.typed()?, &weight.typed()?, eps))
}

/// The gradients of `x` and of `weight`.
#[op("llm::rms_norm_backward", pure, shape = (x, weight))]
pub fn backward(
    grad: Contiguous,
    x: Contiguous,
    weight: Contiguous,
    eps: f32,
) -> Result<(TensorPtr, TensorPtr)> {
    check_weight(weight.shape(), x.shape())?;
    ensure!(grad.shape() == x.shape(), "the gradient must have the shape of x");
    with_float!(x.dtype(), T => gradients::<T>(grad.typed()?, x.typed()?, &weight.typed()?, eps))
}

fn check_weight(weight: &[usize], x: &[usize]) -> Result<()> {
    let fits = matches!((weight, x), ([len @ (1..)], [.., width]) if len == width);
    ensure!(fits, "a weight of {weight:?} cannot scale rows of {x:?}");
    Ok(())
}

fn normalise<T: Float>(x: Contiguous<T>, weight: &[T], eps: f32) -> Result<TensorPtr> {
    let fill = |y: &mut [T], x| normalise_row(y, x, weight, eps);
    Buffer::from_rows(x.par_rows(), weight.len(), fill)?.into_tensor(x.shape())
}

#[multiversion(targets = "simd")]
fn normalise_row<T: Float>(y: &mut [T], x: &[T], weight: &[T], eps: f32) {
    let scale = scale(x, eps);
    for (y, (x, weight)) in zip(y, zip(x, weight)) {
        *y = T::from_f32(x.to_f32() * scale * weight.to_f32());
    }
}

fn gradients<T: Float>(
    grad: Contiguous<T>,
    x: Contiguous<T>,
    weight: &[T],
    eps: f32,
) -> Result<(TensorPtr, TensorPtr)> {
    let weight = Vec::from_iter(weight.iter().map(|it| it.to_f32()));
    let (width, mut dx) = (weight.len(), Buffer::<T>::zeroed(x.len())?);
    let rows = dx.par_chunks_mut(width).zip(grad.par_rows()).zip(x.par_rows());
    let add_row = |mut dw: Vec<f32>, ((dx, grad), x)| {
        row_gradients(dx, &mut dw, grad, x, &weight, eps);
        dw
    };
    let blocks: Vec<_> =
        rows.fold_chunks(BLOCK, || vec![0.; width], add_row).on_torch_threads().collect();

    let mut dw = vec![0.; width];
    blocks.iter().for_each(|block| zip(&mut dw, block).for_each(|(sum, part)| *sum += part));
    let dw = Buffer::collect(dw.into_iter().map(T::from_f32))?;
    Ok((dx.into_tensor(x.shape())?, dw.into_tensor(&[width])?))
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
    let eighths = (0..8).map(|lane| sums[lane..].iter().step_by(8).sum::<f32>());
    eighths.chain(rest).sum::<f32>() / len
}
