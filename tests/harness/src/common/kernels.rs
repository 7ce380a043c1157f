//! Operators. Both harnesses give them the same names, so a process registers only one's.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use pyo3::prelude::*;
use rtorchptr::ops::{Spec, SymInt};
use rtorchptr::{
    DType, Device, Error, Op, ReadGuard, Result, TensorMut, TensorPtr, WriteGuard, op, parallel,
    register,
};

/// Gives `torch.ops.tested`.
#[pyfunction]
pub fn operators(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    register!(py, scale, fill_all, zero, echo, fail, meet, threads, run_callback, wrap_error)?;
    register!(py, sine, sine_backward, product, product_backward, sum_all, sum_all_backward)?;
    register!(py, exp, times, square, pack, same, overwrite, constant, place, place_on_gpu)?;
    register!(py, log, call_torch)?;
    super::streams::register_operators(py)?;
    super::traced::register_operators(py)?;
    py.import("torch")?.getattr("ops")?.getattr("tested")
}

#[pyfunction]
pub fn register_wrongly(py: Python<'_>, how: &str) -> Result<()> {
    #[op("tested::scale_")]
    fn another_schema(_x: TensorPtr) {}
    #[op("tested::taken")]
    fn taken() {}
    #[op("tested::nowhere", device = "abacus")]
    fn nowhere() {}
    #[op("tested::scale_", device = "cuda", pure)]
    fn only_one_is_pure(x: TensorMut, by: f32) {
        _ = (x, by);
    }

    match how {
        "twice" => register!(py, scale),
        "another schema" => register!(py, another_schema),
        "taken" => register!(py, taken),
        "nowhere" => register!(py, nowhere),
        "pure" => register!(py, only_one_is_pure),
        _ => register!(py, sine),
    }
}

#[op("tested::scale_")]
fn scale(mut x: WriteGuard<f32>, by: f32) {
    x.iter_mut().for_each(|value| *value *= by);
}

#[op("tested::fill_all_")]
fn fill_all(tensors: Vec<WriteGuard<f32>>, last: Option<WriteGuard<f32>>) {
    for (number, mut tensor) in tensors.into_iter().chain(last).enumerate() {
        tensor.iter_mut().for_each(|value| *value = number as f32);
    }
}

#[op("tested::zero_")]
fn zero(x: TensorMut) -> Result<()> {
    Op::find("aten::zero_")?.call((x,))
}

type Plain = (u8, f64, bool, String, DType, Vec<i64>, Device, Option<f64>);

#[op("tested::echo")]
#[expect(clippy::too_many_arguments, reason = "one of each kind")]
fn echo(a: u8, b: f64, c: bool, d: &str, e: DType, f: &[i64], g: Device, h: Option<f64>) -> Plain {
    (a, b, c, d.into(), e, f.into(), g, h)
}

#[op("tested::fail")]
fn fail(x: WriteGuard<f32>, how: &str) -> Result<TensorPtr> {
    let _made = TensorPtr::from_owner(x.to_vec()?, x.shape())?;
    match how {
        "panic" => panic!("the kernel is upset"),
        "panic with a number" => std::panic::panic_any(7),
        _ => Err(Error::Invalid(how.into())),
    }
}

static ARRIVED: AtomicBool = AtomicBool::new(false);
static WAITING: Mutex<Option<mpsc::Sender<()>>> = Mutex::new(None);

/// Whether Python got to call `wake` meanwhile.
#[op("tested::meet")]
fn meet(_x: TensorPtr) -> bool {
    let (sender, receiver) = mpsc::channel();
    *WAITING.lock().unwrap() = Some(sender);
    ARRIVED.store(true, SeqCst);
    receiver.recv_timeout(Duration::from_secs(30)).is_ok()
}

#[pyfunction]
pub fn has_arrived() -> bool {
    ARRIVED.load(SeqCst)
}

#[pyfunction]
pub fn wake() {
    WAITING.lock().unwrap().take().expect("it has arrived").send(()).expect("it is waiting");
}

/// How many threads took part.
#[op("tested::threads")]
fn threads() -> Result<usize> {
    parallel(|| rayon::broadcast(|_| ()).len())
}

#[op("tested::run_callback")]
fn run_callback(name: &str) -> PyResult<()> {
    rtorchptr::python::attach(|py| py.import("builtins")?.call_method0(name).map(drop))?
}

#[op("tested::wrap_error")]
fn wrap_error(name: &str) -> std::result::Result<(), Box<dyn std::error::Error>> {
    Ok(run_callback(name)?)
}

/// As a logging bridge does for each line.
#[op("tested::log")]
fn log(line: &str) -> PyResult<()> {
    Python::attach(|py| {
        py.import("builtins")?.getattr("lines")?.call_method1("append", (line,)).map(drop)
    })
}

#[op("tested::call_torch")]
fn call_torch(name: &str, x: &TensorPtr) -> Result<TensorPtr> {
    Op::find(name)?.call((x,))
}

/// Calls Python from a parallel loop.
#[pyfunction]
pub fn call_in_parallel(function: Py<PyAny>) -> PyResult<()> {
    use rayon::prelude::*;
    let call = |_| rtorchptr::python::attach(|py| function.call0(py).map(drop))?;
    parallel(|| (0..4).into_par_iter().try_for_each(call))?
}

/// Enters each mode, where true is inference mode. Then drops them in `order`, and calls `look` after each.
#[pyfunction]
pub fn drop_modes(modes: Vec<bool>, order: Vec<usize>, look: &Bound<'_, PyAny>) -> PyResult<()> {
    let enter =
        |it: bool| Some((it.then(rtorchptr::inference_mode), (!it).then(rtorchptr::no_grad)));
    let mut entered = Vec::from_iter(modes.into_iter().map(enter));
    order.into_iter().try_for_each(|place| {
        entered[place] = None;
        look.call0().map(drop)
    })
}

/// PyO3 thinks that this thread has the GIL throughout.
#[pyfunction]
pub fn under_pyo3(function: &Bound<'_, PyAny>) -> PyResult<()> {
    function.call0().map(drop)
}

fn like(x: &ReadGuard<f64>, values: impl Iterator<Item = f64>) -> Result<TensorPtr> {
    TensorPtr::from_owner(Vec::from_iter(values), x.shape())
}

#[op("tested::sine", shape = x, backward = sine_backward(grad, x) -> x)]
fn sine(x: ReadGuard<f64>) -> Result<TensorPtr> {
    like(&x, x.iter().map(|x| x.sin()))
}

#[op("tested::sine_backward", shape = x)]
fn sine_backward(grad: ReadGuard<f64>, x: ReadGuard<f64>) -> Result<TensorPtr> {
    like(&x, x.iter().zip(grad.iter()).map(|(x, grad)| grad * x.cos()))
}

#[op("tested::exp", shape = x, backward = times(grad, output) -> x)]
fn exp(x: ReadGuard<f64>) -> Result<TensorPtr> {
    like(&x, x.iter().map(|x| x.exp()))
}

#[op("tested::times", shape = a)]
fn times(a: &TensorPtr, b: &TensorPtr) -> Result<TensorPtr> {
    Op::find("aten::mul")?.call((a, b))
}

/// `a * b` and `a * k`.
#[op(
    "tested::product",
    shape = (a, a),
    backward = product_backward(grad.0, grad.1, a, b, k) -> (a, b),
)]
fn product(a: TensorPtr, b: TensorPtr, k: f64) -> Result<(TensorPtr, TensorPtr)> {
    Ok((times(&a, &b)?, Op::find("aten::mul")?.call((a, k))?))
}

#[op("tested::product_backward", shape = (a, b))]
fn product_backward(
    first: TensorPtr,
    second: TensorPtr,
    a: TensorPtr,
    b: TensorPtr,
    k: f64,
) -> Result<(TensorPtr, TensorPtr)> {
    let alpha = rtorchptr::ops::named("alpha", k);
    Ok((Op::find("aten::add")?.call((times(&first, &b)?, second, alpha))?, times(&first, &a)?))
}

#[op("tested::sum_all", shape = all[0].clone(), backward = sum_all_backward(grad, all) -> all)]
fn sum_all(all: &[TensorPtr]) -> Result<TensorPtr> {
    Op::find("aten::sum")?.call((Op::find("aten::stack")?.call::<TensorPtr>((all,))?, [0]))
}

#[op("tested::sum_all_backward", shape = all)]
fn sum_all_backward(grad: TensorPtr, all: &[TensorPtr]) -> Result<Vec<TensorPtr>> {
    all.iter().map(|_| Op::find("aten::clone")?.call((&grad,))).collect()
}

/// It has neither a shape function nor a backward.
#[op("tested::square")]
fn square(x: ReadGuard<f64>) -> Result<TensorPtr> {
    like(&x, x.iter().map(|x| x * x))
}

/// The sum of each run of `width` elements.
#[op("tested::pack", shape = Spec::new(x.dtype(), [runs(x.numel(), width)]))]
fn pack(x: ReadGuard<f64>, width: usize) -> Result<TensorPtr> {
    let sums = Vec::from_iter(x.to_vec()?.chunks(width).map(|run| run.iter().sum::<f64>()));
    TensorPtr::from_owner(sums, &[x.numel().div_ceil(width)])
}

fn runs(len: SymInt, width: SymInt) -> SymInt {
    (len + &width - 1) / width
}

#[op("tested::same")]
fn same(x: TensorPtr, as_view: bool) -> Result<TensorPtr> {
    if as_view { Op::find("aten::t")?.call((x,)) } else { Ok(x) }
}

/// Its schema does not say that it does.
#[op("tested::overwrite")]
fn overwrite(x: TensorPtr, by_operator: bool) -> Result<()> {
    if by_operator { Op::find("aten::zero_")?.call((x,)) } else { x.write::<f32>().map(drop) }
}

/// The same tensor each time.
#[op("tested::constant")]
fn constant(_x: TensorPtr) -> TensorPtr {
    static KEPT: Mutex<Option<TensorPtr>> = Mutex::new(None);
    let make = || TensorPtr::zeros(DType::F32, &[2], Device::CPU).expect("it is small");
    KEPT.lock().unwrap().get_or_insert_with(make).clone()
}

#[op("tested::place", device = "cpu")]
fn place(_x: TensorPtr) -> String {
    "the host".into()
}

#[op("tested::place", device = "cuda")]
fn place_on_gpu(_x: TensorPtr) -> String {
    "the device".into()
}
