//! Operators with each option of `#[op]`, and each kind of argument.

use std::collections::HashSet;
use std::iter::zip;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use rtorchptr::prelude::*;

/// Gives a module that has them.
#[pyfunction]
pub fn signatures(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    let module = &PyModule::new(py, "signatures")?;
    register!(module, scaled, scaled_backward, defaults, shift, attend, unchanged, double)?;
    register!(module, positive, twice_positive, unknown_twice, window, fill, above, invert, iota)?;
    register!(module, attend_causally, accumulate, peek)?;
    register!(module, fill_own_row, drain, halve, as_matrix, dense)?;
    Ok(module.clone())
}

/// Multiplies `x`.
///
///     scaled(x, by=2)
#[op(
    "signed::scaled",
    shape = x,
    signature = (x, *, by = 0.1),
    backward = scaled_backward(grad, by) -> x,
    autocast = F32,
    pure,
)]
fn scaled(x: Contiguous<f32>, by: f32) -> Result<TensorPtr> {
    Buffer::collect(x.iter().map(|x| x * by))?.into_tensor(x.shape())
}

#[op("signed::scaled_backward", shape = grad, pure)]
fn scaled_backward(grad: Contiguous<f32>, by: f32) -> Result<TensorPtr> {
    scaled(grad, by)
}

const LIMIT: usize = 7;

#[op(
    "signed::defaults",
    signature = (
        a = LIMIT, b = f64::NEG_INFINITY, c = "a, \"b\" é", *, d = &[1, -2], e, f = Some(true),
        g = DType::BF16, h = None, i = Device::CPU,
    ),
)]
#[expect(clippy::too_many_arguments, reason = "one of each kind")]
fn defaults(
    a: usize,
    b: f64,
    c: &str,
    d: &[i64],
    e: i8,
    f: Option<bool>,
    g: DType,
    h: Option<ReadGuard<f32>>,
    i: Device,
) -> String {
    format!("{a} {b} {c} {d:?} {e} {f:?} {g} {:?} {i}", h.map(|it| it.numel()))
}

/// It mutates and gives a number, which needs the most help to be compiled.
#[op("signed::shift_", signature = (x, by = 1., *, most = f32::INFINITY, times = None))]
fn shift(mut x: WriteGuard<f32>, by: f32, most: f32, times: Option<Contiguous<f32>>) -> usize {
    let by = times.map_or(by, |times| by * times[0]);
    x.iter_mut().for_each(|x| *x = (*x + by).min(most));
    1
}

#[op("signed::drain_", pure)]
fn drain(mut x: WriteGuard<f32>) -> f32 {
    x.iter_mut().map(std::mem::take).sum()
}

#[op("signed::halve_")]
fn halve(mut x: WriteGuard<f32>) -> bool {
    x.iter_mut().for_each(|x| *x /= 2.);
    true
}

#[op("signed::as_matrix", composite)]
fn as_matrix(x: &TensorPtr) -> Result<TensorPtr> {
    let rows = x.sizes()?[0];
    x.reshape([rows, x.numel()? / rows])?.neg()
}

#[op("signed::attend", composite, signature = (queries, keys, *, heads = 2))]
fn attend(queries: &TensorPtr, keys: &TensorPtr, heads: usize) -> Result<TensorPtr> {
    let split = |x: &TensorPtr| x.unflatten(-1, (heads, -1))?.transpose(-2, -3);
    let (queries, keys) = (split(queries)?, split(keys)?);
    let scale = (keys.size(-1)? as f64).sqrt();
    queries.matmul(&keys.transpose(-1, -2)?)?.div(scale)?.softmax(-1)
}

#[op("signed::dense", composite)]
fn dense(
    x: &TensorPtr,
    weight: &TensorPtr,
    bias: Option<&TensorPtr>,
    then: Option<&str>,
) -> Result<TensorPtr> {
    let y = x.linear(weight, bias)?;
    if then == Some("relu") { y.relu() } else { Ok(y) }
}

#[op("signed::attend_causally", composite)]
fn attend_causally(x: &TensorPtr) -> Result<TensorPtr> {
    x.scaled_dot_product_attention(x, x, None, 0., true)
}

#[op("signed::accumulate_", composite)]
fn accumulate(x: TensorMut, y: &TensorPtr) -> Result<()> {
    x.add_(y).map(drop)
}

#[op("signed::peek", composite)]
fn peek(x: &TensorPtr, how: &str) -> Result<TensorPtr> {
    match how {
        "guard" => x.mul(x.neg()?.read::<f32>()?[0]),
        "copy" => x.mul(x.to_vec::<f32>()?[0]),
        _ => Op::find("signed::scaled")?.call((x, named("by", 2))),
    }
}

#[op("signed::unchanged", composite)]
fn unchanged(x: &TensorPtr) -> Result<(TensorPtr, TensorPtr)> {
    Ok((x.clone(), x.t()?))
}

#[op("signed::double_", composite)]
fn double(x: TensorMut) -> Result<()> {
    x.mul_(2).map(drop)
}

/// The positive values, and each of them twice.
#[op("signed::positive", pure, shape = {
    let count = SymInt::unknown();
    (Spec::new(x.dtype(), [&count * 2]), Spec::new(x.dtype(), [count]))
})]
fn positive(x: &TensorPtr) -> Result<(TensorPtr, TensorPtr)> {
    let values = x.masked_select(&x.gt(0)?)?;
    Ok((values.repeat(2)?, values))
}

#[op("signed::twice_positive", shape = Spec::new(x.dtype(), [SymInt::unknown() * 2]))]
fn twice_positive(x: &TensorPtr) -> Result<TensorPtr> {
    Ok(positive(x)?.0)
}

/// It says that its results have one size, and they do not.
#[op("signed::unknown_twice", shape = {
    let both = Spec::new(x.dtype(), [SymInt::unknown()]);
    (both.clone(), both)
})]
fn unknown_twice(x: &TensorPtr) -> Result<(TensorPtr, TensorPtr)> {
    positive(x)
}

#[op("signed::window", signature = (size, weights = [0.5, 2.]), shape = Spec::new(DType::F64, size))]
fn window(size: [usize; 2], weights: [f64; 2]) -> Result<TensorPtr> {
    TensorPtr::full(DType::F64, size, weights[0] * weights[1], Device::CPU)
}

#[op("signed::fill_", signature = (x, value = -1))]
fn fill(x: WriteGuard, value: Scalar) -> Result<()> {
    with_number!(x.dtype(), T => {
        let value = value.to::<T>()?;
        x.typed::<T>()?.iter_mut().for_each(|it| *it = value);
        Ok(())
    })
}

#[op("signed::above", shape = Spec::new(DType::Bool, x.shape()))]
fn above(x: ReadGuard<f32>, least: f32, among: ReadGuard<bool>) -> Result<TensorPtr> {
    ensure!(x.shape() == among.shape(), "among has shape {:?}", among.shape());
    Buffer::collect(zip(x.iter(), among.iter()).map(|(&x, &is)| is && x > least))?
        .into_tensor(x.shape())
}

#[op("signed::invert_")]
fn invert(mut x: WriteGuard<bool>) {
    x.iter_mut().for_each(|it| *it = !*it);
}

#[op("signed::iota")]
fn iota(rows: usize, width: usize) -> Result<TensorPtr> {
    let fill = |row: &mut [i64], index| row.iter_mut().step_by(2).for_each(|it| *it = index as i64);
    Buffer::from_rows((0..rows).into_par_iter(), width, fill)?.into_tensor(&[rows, width])
}

const WRITERS: usize = 4;

/// Returns only when so many threads have had their rows at once.
#[op("signed::fill_own_row_")]
fn fill_own_row(mask: TensorMut, index: usize) -> Result<()> {
    static ALL_HAVE_ONE: Barrier = Barrier::new(WRITERS);
    let row = mask.select(0, index).and_then(|row| row.write::<i32>());
    ALL_HAVE_ONE.wait();
    // A view can still be made while every row is borrowed.
    let again = mask.narrow(0, index, 1).map(drop);
    ALL_HAVE_ONE.wait();
    row?.as_mut_slice()?.fill(index as i32);
    again
}

/// The items in the order of their results, and how many threads took part. Each item takes so many
/// microseconds, and the later half wait for so many threads to have had one.
#[pyfunction]
#[pyo3(signature = (items, micros = 0, meet = 0, least = 1, panic_at = None))]
pub fn spread(
    items: usize,
    micros: u64,
    meet: usize,
    least: usize,
    panic_at: Option<usize>,
) -> (Vec<usize>, usize) {
    let seen = std::sync::Mutex::new(HashSet::new());
    let work = |item| {
        let start = Instant::now();
        seen.lock().unwrap().insert(thread::current().id());
        assert_ne!(Some(item), panic_at, "the item is upset");
        while start.elapsed() < Duration::from_micros(micros) {}
        // The first few are timed alone.
        while item >= items / 2
            && seen.lock().unwrap().len() < meet
            && start.elapsed().as_secs() < 30
        {
            thread::yield_now();
        }
        item
    };
    let done =
        (0..items).into_par_iter().with_min_len(least).on_torch_threads().map(work).collect();
    (done, seen.into_inner().unwrap().len())
}

#[pyfunction]
pub fn parallel_sum(x: Contiguous<f32>) -> f32 {
    x.par_iter().on_torch_threads().sum()
}
