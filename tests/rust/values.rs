//! `IValue`, the undefined tensor, vectors of tensors, and generators.

use rtorchptr::{DType, Device, Error, GeneratorPtr, IValue, TensorPtr, interpreter};

use crate::support::{Drops, assert_fails};

#[test]
fn an_ivalue_gives_back_what_went_in_and_nothing_else() {
    assert!(IValue::default().is_none() && IValue::from(None::<i64>).is_none());
    assert_eq!((IValue::from(true).as_bool(), IValue::from(true).as_int()), (Some(true), None));
    assert_eq!(IValue::from(Some(1.5)).as_float(), Some(1.5));
    assert_eq!(IValue::from("text").to_text().as_deref(), Some("text"));
    assert_eq!(IValue::from(Device::CPU).as_device(), Some(Device::CPU));
    assert_eq!(IValue::from(DType::F32).as_int(), Some(6));
    let list = IValue::from(&[4, 5][..]).to_list().unwrap();
    assert_eq!(Vec::from_iter(list.iter().map(IValue::as_int)), [Some(4), Some(5)]);
    assert!(list[0].as_tensor().is_none() && list[0].to_list().is_none());
}

#[test]
fn an_ivalue_holds_one_reference_and_lends_it_without_another() {
    let drops = Drops::default();
    let tensor = drops.tensor();
    let (single, list) =
        (IValue::from(tensor.clone()), IValue::from(std::slice::from_ref(&tensor)));
    assert!(std::ptr::eq(single.as_tensor().unwrap(), &*tensor));
    assert_eq!(tensor.use_count(), 3);
    assert_eq!(list.clone().to_list().unwrap()[0].to_tensor(), Some(tensor));
    drop(list);
    assert_eq!(drops.count(), 0);
    drop(single);
    assert_eq!(drops.count(), 1);
}

#[test]
fn the_undefined_tensor_is_never_counted_or_freed() {
    for _ in 0..3 {
        // SAFETY: it is only compared.
        unsafe {
            assert!(TensorPtr::from_raw(TensorPtr::undefined()).is_none());
            assert!(TensorPtr::from_borrowed(TensorPtr::undefined()).is_none());
        }
        let undefined = IValue::undefined_tensor().clone();
        assert_eq!((undefined.tag().as_str(), undefined.to_tensor()), ("Tensor", None));
    }
}

#[test]
fn a_vec_serves_as_a_tensor_vector() {
    let drops = Drops::default();
    let mut vector = vec![drops.tensor(), drops.tensor()];
    vector.insert(0, vector[1].clone());
    vector.push(drops.tensor());
    assert_eq!(Vec::from_iter(vector.iter().map(TensorPtr::use_count)), [2, 1, 2, 1]);
    vector.pop();
    assert_eq!((vector.first() == vector.last(), drops.count()), (true, 1));
    vector.remove(0);
    assert_eq!(drops.count(), 1);
    vector.clear();
    assert_eq!(drops.count(), 3);
}

#[test]
fn the_same_numbers_follow_a_restored_state() {
    let generator = GeneratorPtr::with_seed(5);
    let draw = || Vec::from_iter((0..400).map(|_| generator.next_u64().unwrap()));
    let (state, first) = (generator.state().unwrap(), draw());
    assert_ne!(draw(), first);
    generator.set_state(&state).unwrap();
    assert_fails(generator.set_state(&state[1..]), "bytes, not");
    assert_eq!(draw(), first);
    assert_eq!(GeneratorPtr::default_cpu(), GeneratorPtr::default_cpu());
}

#[test]
fn with_no_interpreter_each_call_is_an_error() {
    let tensor = Drops::default().tensor();
    for result in [
        interpreter::name().map(drop),
        interpreter::dim(&tensor).map(drop),
        interpreter::reset_backward_hooks(&tensor),
        interpreter::dispatch("aten::neg", &[tensor.clone().into()]).map(drop),
        interpreter::trace_gpu_device_synchronization("cuda".parse().unwrap()),
    ] {
        assert!(matches!(result, Err(Error::NoInterpreter)));
    }
}
