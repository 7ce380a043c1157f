use std::ptr::NonNull;
use std::sync::Arc;

use rtorchptr::{DType, Dlpack, TensorPtr};

use crate::support::{Drops, assert_fails, view};

#[test]
fn an_export_keeps_the_owner_and_the_geometry() {
    let drops = Drops::default();
    let tensor = TensorPtr::from_owner(drops.owner(vec![0f32, 1., 2., 3., 4., 5.]), &[6]).unwrap();
    let managed = view(&tensor, &[2, 2], &[1, 3], 1).to_dlpack(None).unwrap();
    drop(tensor);
    let alias = TensorPtr::from_dlpack(managed).unwrap();
    assert_eq!((alias.to_vec::<f32>().unwrap(), drops.count()), (vec![1., 4., 2., 5.], 0));
    drop(alias);
    assert_eq!(drops.count(), 1);
}

#[test]
fn read_only_memory_stays_read_only_and_is_not_copied() {
    let bytes = Arc::<[u8]>::from([1, 2]);
    let tensor = TensorPtr::from_shared(bytes.clone(), DType::U8, &[2]).unwrap();
    let alias = TensorPtr::from_dlpack(tensor.to_dlpack(None).unwrap()).unwrap();
    let seen = alias.storage().unwrap().data_ptr().unwrap();
    assert_eq!((seen.address, seen.read_only), (bytes.as_ptr().addr(), true));
    alias.copy_from(&[7u8, 7]).unwrap();
    assert_eq!(*bytes, [1, 2]);
}

#[test]
fn one_of_another_version_is_refused_and_released() {
    let drops = Drops::default();
    let raw = NonNull::new(drops.tensor().to_dlpack(None).unwrap().into_raw()).unwrap();
    // SAFETY: we own it, and its first field is the major version.
    let managed = unsafe {
        raw.cast::<u32>().write(9);
        Dlpack::from_raw(raw)
    };
    assert_eq!(drops.count(), 0);
    assert_fails(TensorPtr::from_dlpack(managed), "DLPack version 9");
    assert_eq!(drops.count(), 1);
}

#[test]
fn an_empty_export_has_a_null_pointer() {
    let empty = TensorPtr::from_owner(Vec::<f32>::new(), &[2, 0]).unwrap();
    let managed = NonNull::new(empty.to_dlpack(None).unwrap().into_raw()).unwrap();
    // SAFETY: it is a live `DLManagedTensorVersioned`, whose fifth word is `data`. We own it.
    let (data, managed) =
        unsafe { (managed.cast::<usize>().add(4).read(), Dlpack::from_raw(managed)) };
    assert_eq!(data, 0);
    assert_eq!(TensorPtr::from_dlpack(managed).unwrap().numel().unwrap(), 0);
}
