use proptest::prelude::*;
use rtorchptr::{DType, DataPtr, Device, Geometry, TensorPtr};

use crate::support::{Drops, assert_fails, seeded, view};

/// Where each element lies, in row-major order.
fn places(dims: &[(usize, usize)], offset: usize) -> Vec<usize> {
    dims.iter().fold(vec![offset], |outer, &(size, stride)| {
        outer.iter().flat_map(|start| (0..size).map(move |index| start + index * stride)).collect()
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn copies_follow_any_strides(
        dims in prop::collection::vec((0..4usize, 0..13usize), 0..5),
        offset in 0..5usize,
    ) {
        let mut expected = Vec::from_iter((0..200u8).map(f32::from));
        let base = TensorPtr::from_owner(expected.clone(), &[200]).unwrap();
        let (shape, strides): (Vec<_>, Vec<_>) = dims.iter().copied().unzip();
        let (tensor, places) = (view(&base, &shape, &strides, offset), places(&dims, offset));
        let read = Vec::from_iter(places.iter().map(|&place| expected[place]));
        prop_assert_eq!(tensor.to_vec::<f32>().unwrap(), read);

        let values = Vec::from_iter((0..places.len()).map(|index| -1. - index as f32));
        if tensor.copy_from(&values).is_ok() {
            places.iter().zip(&values).for_each(|(&place, &value)| expected[place] = value);
            // Had any two elements shared a place, one value would be lost.
            prop_assert_eq!(tensor.to_vec::<f32>().unwrap(), values);
        } else {
            prop_assert!(!tensor.is_contiguous().unwrap());
        }
        prop_assert_eq!(base.to_vec::<f32>().unwrap(), expected);
    }
}

#[test]
fn a_copy_checks_the_dtype_the_length_and_overlap() {
    let tensor = Drops::default().tensor();
    assert_fails(tensor.to_vec::<i32>(), "holds float32, not int32");
    assert_fails(tensor.copy_to(&mut [0f32; 5]), "6 elements and the slice has 5");
    assert_fails(tensor.copy_from(&[0f32; 7]), "6 elements and the slice has 7");
    assert_fails(view(&tensor, &[2], &[0], 0).copy_from(&[0f32; 2]), "overlap");
    assert_fails(view(&tensor, &[1 << 60], &[0], 0).to_vec::<f32>(), "out of memory");
    assert_eq!(tensor.version().unwrap(), 0);

    let mut column = [0f32; 2];
    view(&tensor, &[2], &[3], 1).copy_to(&mut column).unwrap();
    assert_eq!(column, [1., 4.]);
}

#[test]
fn a_slice_is_the_tensors_own_memory() {
    let tensor = Drops::default().tensor();
    // SAFETY: nothing else uses the memory while each slice lives.
    unsafe {
        view(&tensor, &[2], &[1], 4).as_mut_slice::<f32>().unwrap().fill(9.);
        assert_eq!(tensor.as_slice::<f32>().unwrap(), [0., 1., 2., 3., 9., 9.]);
        assert_fails(view(&tensor, &[2], &[3], 0).as_slice::<f32>(), "not contiguous");
    }
}

#[test]
fn expect_contiguous_copies_only_when_it_must() {
    let tensor = Drops::default().tensor();
    assert!(tensor.expect_contiguous().unwrap().is_borrowed());
    let transposed = view(&tensor, &[3, 2], &[1, 3], 0);
    let copy = transposed.expect_contiguous().unwrap();
    assert!(!copy.is_borrowed() && copy.is_contiguous().unwrap());
    assert_eq!(copy.to_vec::<f32>().unwrap(), [0., 3., 1., 4., 2., 5.]);
}

#[test]
fn a_tensor_is_unique_once_every_other_user_has_gone() {
    fn refused<U>(tensor: TensorPtr, other: impl Fn(&TensorPtr) -> U, cause: &str) -> TensorPtr {
        let _other = other(&tensor);
        let failure = tensor.try_into_unique::<f32>().unwrap_err();
        assert_fails(Err::<(), _>(failure.error), cause);
        failure.tensor
    }
    let drops = Drops::default();
    let mut tensor = drops.tensor();
    tensor = refused(tensor, TensorPtr::clone, "another reference");
    tensor = refused(tensor, TensorPtr::downgrade, "the tensor has a weak reference");
    tensor = refused(tensor, |tensor| view(tensor, &[], &[], 0), "shares its storage");
    tensor = refused(tensor, |tensor| tensor.storage().unwrap().downgrade(), "storage has a weak");
    assert_eq!(tensor.to_vec::<f32>().unwrap().len(), 6);

    let mut unique = tensor.try_into_unique::<f32>().unwrap();
    unique[0] = 7.;
    assert_eq!(unique.shape(), [2, 3]);
    assert_eq!(unique.into_tensor().to_vec::<f32>().unwrap()[..2], [7., 1.]);
    assert_eq!(drops.count(), 1);
}

#[test]
fn counts_of_one_do_not_make_foreign_or_read_only_memory_unique() {
    let mut values = vec![0u8; 2];
    // SAFETY: the vector keeps its bytes in place.
    let foreign = unsafe { DataPtr::from_foreign(values.as_mut_ptr(), 2, Device::CPU, values) };
    for bytes in [foreign, DataPtr::from_shared([0; 2]), DataPtr::from_owner([0u8; 2]).read_only()]
    {
        let tensor =
            TensorPtr::from_data_ptr(bytes, &Geometry::contiguous(DType::U8, &[2]).unwrap());
        assert_fails(tensor.unwrap().try_into_unique::<u8>(), "foreign deleter");
    }
}
