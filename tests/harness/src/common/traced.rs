//! Operators that a compiler could get wrong.

use std::iter::zip;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use pyo3::prelude::*;
use rtorchptr::ops::Spec;
use rtorchptr::{DType, Element, Op, ReadGuard, Result, TensorPtr, WriteGuard, op, register};

pub fn register_operators(py: Python<'_>) -> Result<()> {
    register!(py, axpy, decay, swap, clip, cube, cube_backward, blend, blend_backward, project)?;
    register!(py, largest, count_calls, count_calls_purely, stamp, check_finite, count_positive)?;
    register!(py, quantise, table, total, total_backward, tap, tap_for_writing)
}

fn new<T: Element>(values: impl Iterator<Item = T>, shape: &[usize]) -> Result<TensorPtr> {
    TensorPtr::from_owner(Vec::from_iter(values), shape)
}

#[op("tested::axpy_")]
fn axpy(a: f32, x: ReadGuard<f32>, mut y: WriteGuard<f32>) {
    zip(y.iter_mut(), x.iter()).for_each(|(y, x)| *y += a * x);
}

#[op("tested::decay_", pure)]
fn decay(mut x: WriteGuard<f32>, lambda: f32, r#in: Option<f32>) {
    x.iter_mut().for_each(|x| *x = *x * lambda + r#in.unwrap_or(0.));
}

#[op("tested::swap_")]
fn swap(mut a: WriteGuard<f32>, mut b: WriteGuard<f32>) {
    zip(a.iter_mut(), b.iter_mut()).for_each(|(a, b)| std::mem::swap(a, b));
}

/// Sets what is negative to 0, and gives what it was, in a list.
#[op("tested::clip_", shape = vec![x])]
fn clip(mut x: WriteGuard<f32>) -> Result<Vec<TensorPtr>> {
    let before = new(x.iter().copied(), x.shape())?;
    x.iter_mut().for_each(|x| *x = x.max(0.));
    Ok(vec![before])
}

#[op("tested::cube", shape = x, backward = cube_backward(grad, x) -> x)]
fn cube(x: ReadGuard<f32>) -> Result<TensorPtr> {
    new(x.iter().map(|x| x * x * x), x.shape())
}

#[op("tested::cube_backward", shape = x)]
fn cube_backward(grad: ReadGuard<f32>, x: ReadGuard<f32>) -> Result<TensorPtr> {
    new(zip(grad.iter(), x.iter()).map(|(grad, x)| grad * 3. * x * x), x.shape())
}

/// `a * b`, and `a` itself.
#[op(
    "tested::blend",
    pure,
    shape = (a.clone(), a),
    backward = blend_backward(grad.0, grad.1, a, b) -> (a, b),
)]
fn blend(a: TensorPtr, b: &TensorPtr) -> Result<(TensorPtr, TensorPtr)> {
    Ok((Op::find("aten::mul")?.call((&a, b))?, a))
}

#[op("tested::blend_backward", pure, shape = (a, b))]
fn blend_backward(
    first: &TensorPtr,
    second: &TensorPtr,
    a: &TensorPtr,
    b: &TensorPtr,
) -> Result<(TensorPtr, TensorPtr)> {
    Ok((
        Op::find("aten::addcmul")?.call((second, first, b))?,
        Op::find("aten::mul")?.call((first, a))?,
    ))
}

#[op("tested::project", shape = Spec::new(x.dtype(), [x.size(0), weight.size(0)]))]
fn project(x: &TensorPtr, weight: &TensorPtr) -> Result<TensorPtr> {
    Op::find("aten::linear")?.call((x, weight))
}

/// Its only result is an index.
#[op("tested::largest", shape = Spec::new(DType::I64, [1]))]
fn largest(x: ReadGuard<f32>) -> Result<TensorPtr> {
    let found = x.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1));
    new(found.map(|(index, _)| index as i64).into_iter(), &[1])
}

fn next_number() -> f32 {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    CALLS.fetch_add(1, SeqCst) as f32
}

#[op("tested::count_calls", shape = x)]
fn count_calls(x: ReadGuard<f32>) -> Result<TensorPtr> {
    TensorPtr::from_owner(vec![next_number(); x.numel()], x.shape())
}

/// It is not, which shows what the compiler does.
#[op("tested::count_calls_purely", shape = x, pure)]
fn count_calls_purely(x: ReadGuard<f32>) -> Result<TensorPtr> {
    count_calls(x)
}

#[op("tested::stamp_")]
fn stamp(mut x: WriteGuard<f32>) {
    let number = next_number();
    x.iter_mut().for_each(|x| *x = number);
}

#[op("tested::check_finite")]
fn check_finite(x: ReadGuard<f32>) -> Result<(), String> {
    next_number();
    x.iter().all(|x| x.is_finite()).then_some(()).ok_or("not finite".into())
}

#[op("tested::count_positive")]
fn count_positive(x: ReadGuard<f32>) -> usize {
    x.iter().filter(|&&x| x > 0.).count()
}

/// Its shape function has the wrong dtype.
#[op("tested::quantise", shape = x)]
fn quantise(x: ReadGuard<f32>) -> Result<TensorPtr> {
    new(x.iter().map(|&x| x as i8), x.shape())
}

fn ones() -> TensorPtr {
    static ONES: OnceLock<TensorPtr> = OnceLock::new();
    let make = || Op::find("aten::ones")?.call(([4],));
    ONES.get_or_init(|| make().expect("it is small")).clone()
}

/// Four ones that it keeps, or a view of them.
#[op("tested::table", shape = x)]
fn table(x: ReadGuard<f32>, as_view: bool) -> Result<TensorPtr> {
    if as_view { Op::find("aten::view")?.call((ones(), x.shape())) } else { Ok(ones()) }
}

#[op("tested::total", backward = total_backward() -> x)]
fn total(x: ReadGuard<f32>) -> Result<TensorPtr> {
    new([x.iter().sum::<f32>()].into_iter(), &[])
}

#[op("tested::total_backward")]
fn total_backward() -> TensorPtr {
    ones()
}

static READERS: Mutex<Vec<ReadGuard<f32>>> = Mutex::new(Vec::new());
static WRITERS: Mutex<Vec<WriteGuard<f32>>> = Mutex::new(Vec::new());

/// Gives a copy, and keeps the guard.
#[op("tested::tap", shape = x)]
fn tap(x: ReadGuard<f32>) -> Result<TensorPtr> {
    let copy = new(x.iter().copied(), x.shape());
    READERS.lock().unwrap().push(x);
    copy
}

#[op("tested::tap_")]
fn tap_for_writing(x: WriteGuard<f32>) {
    WRITERS.lock().unwrap().push(x);
}

/// Drops the guards that were kept, and gives what the readers have.
#[pyfunction]
pub fn tapped() -> Result<Vec<Vec<f32>>> {
    WRITERS.lock().unwrap().clear();
    READERS.lock().unwrap().drain(..).map(|guard| guard.to_vec()).collect()
}
