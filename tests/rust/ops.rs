use std::thread;

use rtorchptr::ops::named;
use rtorchptr::{Error, Op, ReadGuard, Result, TensorPtr, WriteGuard, op, register};

use crate::support::{Drops, assert_fails};

#[test]
fn a_kernel_is_called_by_its_name_and_keeps_nothing() {
    #[op("no_python::total")]
    fn total(x: ReadGuard<f32>, limit: Option<f32>) -> Result<f32> {
        let sum = x.iter().sum();
        if limit.is_some_and(|it| sum > it) {
            Err(Error::Invalid("too much".into()))
        } else {
            Ok(sum)
        }
    }

    register!([total]).unwrap();
    assert_fails(register!([total]), "registered already");
    let (op, drops) = (Op::find("no_python::total").unwrap(), Drops::default());
    assert_eq!(op.call::<f32>((drops.tensor(),)).unwrap(), 15.);
    assert_fails(op.call::<f32>((drops.tensor(), named("limit", 3.))), "total: too much");
    assert_fails(op.call::<TensorPtr>((drops.tensor(),)), "a float");
    assert_eq!(drops.count(), 3);
}

#[test]
fn torchs_operators_take_keywords_and_out_on_any_thread() {
    let (x, out) = (Drops::default().tensor(), Drops::default().tensor());
    let add = Op::find("aten::add").unwrap();
    let call = || add.call::<()>((&x, 1, named("alpha", 2), named("out", &out)));
    thread::scope(|scope| scope.spawn(call).join().unwrap()).unwrap();
    assert_eq!(out.to_vec::<f32>().unwrap(), [2., 3., 4., 5., 6., 7.]);
    assert_fails(add.call::<()>((&x, "one")), "aten::add.Tensor(Tensor self, Tensor other");
    assert_fails(Op::find("aten::no_such_thing"), "aten::no_such_thing");
}

#[test]
fn a_call_respects_guards() {
    let (x, negate) = (Drops::default().tensor(), Op::find("aten::neg").unwrap());
    let reader = x.read::<f32>().unwrap();
    negate.call::<TensorPtr>((&x,)).unwrap();
    assert!(matches!(negate.call::<()>((&x, named("out", &x))), Err(Error::Borrowed)));
    drop(reader);
    let _writer: WriteGuard<f32> = negate.call((&x, named("out", &x))).unwrap();
    assert!(matches!(negate.call::<()>((&x,)), Err(Error::Borrowed)));
}
