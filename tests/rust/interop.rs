use rtorchptr::{DType, TensorPtr};
use tch::{Device, Kind, Tensor};

use crate::support::{Drops, assert_fails, view};

#[test]
fn tch_shares_the_tensor_and_can_be_its_last_user() {
    let drops = Drops::default();
    let ours = drops.tensor();
    let mut theirs = Tensor::from(&ours);
    assert_eq!(TensorPtr::try_from(&theirs).unwrap(), ours);
    assert_eq!(ours.use_count(), 2);
    theirs *= 2;
    assert_eq!((ours.to_vec::<f32>().unwrap()[5], ours.version().unwrap()), (10., 1));
    let row = theirs.get(1);
    drop((ours, theirs));
    assert_eq!((row.double_value(&[0]), drops.count()), (6., 0));
    drop(row);
    assert_eq!(drops.count(), 1);
}

#[test]
fn an_operator_does_not_write_to_a_read_only_source() {
    static SOURCE: [u8; 3] = [1, 2, 3];
    let mut tensor = Tensor::from(TensorPtr::from_shared(&SOURCE[..], DType::U8, &[3]).unwrap());
    tensor += 1;
    assert_eq!((Vec::<u8>::try_from(tensor).unwrap(), SOURCE), (vec![2, 3, 4], [1, 2, 3]));
}

#[test]
fn an_undefined_tensor_has_no_handle() {
    assert_fails(TensorPtr::try_from(Tensor::new()), "undefined");
}

#[test]
fn torchs_own_memory_is_lent_only_on_a_promise_that_it_is_initialised() {
    let ones = TensorPtr::try_from(Tensor::ones([2], (Kind::Float, Device::Cpu))).unwrap();
    let failure = ones.try_into_unique::<f32>().unwrap_err();
    assert_fails(Err::<(), _>(failure.error), "may not have initialised");
    // SAFETY: `ones` wrote every element.
    let unique = unsafe { failure.tensor.try_into_unique_assume_init::<f32>() };
    assert_eq!(*unique.unwrap(), [1., 1.]);
}

#[test]
fn a_tensor_that_tch_can_reach_is_not_unique() {
    let ours = Drops::default().tensor();
    let _detached = Tensor::from(&ours).detach();
    assert_fails(ours.try_into_unique::<f32>(), "shares its storage");
}

#[test]
fn ndarray_views_have_the_tensors_strides() {
    let tensor = Drops::default().tensor();
    // SAFETY: nothing else uses the memory while each view lives.
    unsafe {
        let transposed = view(&tensor, &[3, 2], &[1, 3], 0);
        assert_eq!(transposed.as_array::<f32>().unwrap()[[2, 1]], 5.);
        transposed.as_array_mut::<f32>().unwrap()[[0, 1]] = -3.;
        let repeated = view(&tensor, &[4], &[0], 3);
        assert_eq!(repeated.as_array::<f32>().unwrap().sum(), -12.);
        assert_fails(repeated.as_array_mut::<f32>(), "overlap");
        assert!(view(&tensor, &[0, 9], &[99, 99], 0).as_array_mut::<f32>().unwrap().is_empty());
    }
    let mut unique = tensor.try_into_unique::<f32>().unwrap();
    unique.as_array_mut()[[0, 0]] = 8.;
    assert_eq!((unique.as_array()[[1, 0]], unique[0]), (-3., 8.));
}
