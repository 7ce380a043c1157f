//! Operators that do next to nothing, and calls of torch's, for `benches/test_ops.py`.

use std::hint::black_box;

use pyo3::prelude::*;

unsafe extern "C" {
    /// Defines `torch.ops.cpp`. It aborts the second time.
    safe fn peer_register();
}

macro_rules! on_crate {
    ($module:ident, $root:ident, $nothing:literal, $zero:literal, $backward:literal) => {
        mod $module {
            use pyo3::prelude::*;
            use $root::{DType, Device, Op, Result, TensorPtr, op, register};

            #[op($nothing)]
            fn nothing(_x: &TensorPtr) {}

            #[op($zero, backward = backward(grad) -> _x)]
            fn zero(_x: &TensorPtr) -> Result<TensorPtr> {
                TensorPtr::zeros(DType::F32, &[1], Device::CPU)
            }

            #[op($backward)]
            fn backward(grad: &TensorPtr) -> Result<TensorPtr> {
                zero(grad)
            }

            pub(super) fn define(py: Python<'_>) -> Result<()> {
                register!(py, nothing, zero, backward)
            }

            #[pyfunction]
            pub(super) fn add(
                py: Python<'_>,
                name: &str,
                x: TensorPtr,
                times: usize,
            ) -> Result<()> {
                let add = Op::find(name)?;
                py.detach(|| (0..times).try_for_each(|_| add.call::<TensorPtr>((&x, &x)).map(drop)))
            }

            #[pyfunction]
            pub(super) fn typed_add(py: Python<'_>, x: TensorPtr, times: usize) -> Result<()> {
                py.detach(|| (0..times).try_for_each(|_| x.add(&x).map(drop)))
            }

            /// `dozen` in `benches/test_ops.py` is the same.
            #[pyfunction]
            pub(super) fn dozen(py: Python<'_>, x: TensorPtr, w: TensorPtr) -> Result<TensorPtr> {
                py.detach(|| {
                    let scores = x.matmul(&w.t()?)?.mul(0.5)?.softmax(-1)?;
                    let mixed = scores.matmul(&w)?.add(&x)?.relu()?;
                    mixed.view([2, -1])?.transpose(0, 1)?.tanh()?.sum_dim(0, false)?.unsqueeze(0)
                })
            }
        }
    };
}
on_crate!(linked, rtorchptr, "linked::nothing", "linked::zero", "linked::backward");
on_crate!(ext, rtorchptr_ext, "ext::nothing", "ext::zero", "ext::backward");

#[pyfunction]
fn tch_add(py: Python<'_>, times: usize) {
    py.detach(|| {
        let x = tch::Tensor::from_slice(&[1f32]);
        (0..times).for_each(|_| drop(black_box(&x + &x)));
    });
}

#[pyfunction]
fn tch_dozen(py: Python<'_>, times: usize) {
    py.detach(|| {
        let [x, w] = [(); 2].map(|()| tch::Tensor::rand([4, 8], tch::kind::FLOAT_CPU));
        for _ in 0..times {
            let scores = (x.matmul(&w.tr()) * 0.5).softmax(-1, None);
            let mixed = (scores.matmul(&w) + &x).relu();
            let sums = mixed.view([2, -1]).transpose(0, 1).tanh().sum_dim_intlist(0, false, None);
            drop(black_box(sums.unsqueeze(0)));
        }
    });
}

#[pyfunction]
fn empty_parallel() -> rtorchptr_ext::Result<()> {
    rtorchptr_ext::parallel(|| ())
}

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    linked::define(module.py())?;
    ext::define(module.py())?;
    peer_register();
    module.add("linked_add", wrap_pyfunction!(linked::add, module)?)?;
    module.add("ext_add", wrap_pyfunction!(ext::add, module)?)?;
    module.add("linked_typed_add", wrap_pyfunction!(linked::typed_add, module)?)?;
    module.add("ext_typed_add", wrap_pyfunction!(ext::typed_add, module)?)?;
    module.add("linked_dozen", wrap_pyfunction!(linked::dozen, module)?)?;
    module.add("ext_dozen", wrap_pyfunction!(ext::dozen, module)?)?;
    module.add_function(wrap_pyfunction!(tch_dozen, module)?)?;
    module.add_function(wrap_pyfunction!(empty_parallel, module)?)?;
    module.add_function(wrap_pyfunction!(tch_add, module)?)
}
