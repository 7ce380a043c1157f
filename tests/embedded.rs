//! One program's whole life with Python: before torch, with it, and after Python has finished.
//! It is a single test because an interpreter starts and ends once in a process.
#![cfg(feature = "python")]

use std::thread;

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use rtorchptr::{Error, IValue, TensorPtr, TensorRef, WeakTensorPtr, interpreter};

const SUBCLASS: &std::ffi::CStr = cr#"
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

aten = torch.ops.aten
rows = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.ones(4)).shape[0]

class Answering(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is aten.add.Tensor:
            return args[1] * kwargs["alpha"]
        return {aten.dim.default: 7, aten.sym_size.default: (rows, 3)}[func]

subclass = torch.Tensor._make_wrapper_subclass(Answering, (1,))
plain = torch.ones(2)
"#;

fn from_another_thread(subclass: TensorPtr, symbol: String) -> rtorchptr::Result<()> {
    assert!(interpreter::name()?.starts_with("0x"));
    assert_eq!(interpreter::dim(&subclass)?, 7);

    let sizes = interpreter::sym_sizes(&subclass)?;
    assert_eq!((sizes[0].as_int(), sizes[1].as_int()), (None, Some(3)));
    assert_eq!(sizes[0].to_string(), symbol);

    let Err(Error::Python(raised)) = interpreter::strides(&subclass) else {
        panic!("no exception")
    };
    assert!(Python::attach(
        |py| raised.is_instance_of::<PyKeyError>(py) && raised.traceback(py).is_some()
    ));

    let ours = TensorPtr::from_owner(vec![1f32, 2.], &[2])?;
    assert!(matches!(interpreter::dim(&ours), Err(Error::NoPythonDispatch { .. })));
    let stack: [IValue; 3] = [subclass.into(), ours.into(), 10.into()];
    let results = interpreter::dispatch("aten::add.Tensor", &stack)?;
    assert_eq!(results[0].as_tensor().unwrap().to_vec::<f32>()?, [10., 20.]);
    let short = interpreter::dispatch("aten::add.Tensor", &stack[..1]);
    assert!(matches!(short, Err(Error::BadStack { .. })));
    Ok(())
}

fn while_running(py: Python<'_>) -> PyResult<(TensorPtr, WeakTensorPtr)> {
    assert!(matches!(interpreter::name(), Err(Error::NoInterpreter)), "torch is not imported yet");
    py.run(SUBCLASS, None, None)?;
    let get = |name| py.eval(name, None, None);
    let (subclass, symbol): (TensorPtr, String) =
        (get(c"subclass")?.extract()?, get(c"str(rows)")?.extract()?);

    let sent = subclass.clone();
    py.detach(|| thread::spawn(|| from_another_thread(sent, symbol)).join().unwrap())?;
    rtorchptr::flush()?;
    let counters = rtorchptr::counters();
    assert_eq!((subclass.use_count(), counters.owners_made), (2, counters.owners_released));

    let plain = get(c"plain")?;
    let weak = plain.extract::<TensorRef<'_>>()?.to_owned().downgrade();
    Ok((subclass, weak))
}

#[test]
fn the_table_works_only_while_python_runs_and_handles_outlive_it() {
    // SAFETY: this is the only test here, and it keeps no Python object past the end.
    let (subclass, weak) = unsafe {
        pyo3::with_embedded_python_interpreter(|py| {
            while_running(py).unwrap_or_else(|error| panic!("{error}"))
        })
    };
    assert!(matches!(interpreter::name(), Err(Error::NoInterpreter)));
    assert!(matches!(subclass.dim(), Err(Error::NoInterpreter)));
    assert!(weak.upgrade().is_none());
    drop((subclass.clone(), subclass, weak));
    rtorchptr::flush().unwrap();
}
