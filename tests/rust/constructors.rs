use std::io::Write;
use std::panic::{catch_unwind, panic_any};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{Mmap, MmapMut};
use rtorchptr::half::{bf16, f16};
use rtorchptr::num_complex::Complex;
use rtorchptr::{DType, DataPtr, Device, Element, Geometry, Layout, StoragePtr, TensorPtr};

use crate::support::{Drops, assert_fails, view};

#[test]
fn a_tensor_lies_over_its_owners_memory() {
    let values = vec![0i64; 6];
    let address = values.as_ptr().addr();
    let tensor = TensorPtr::from_owner(values, &[2, 3]).unwrap();
    assert_eq!(tensor.data_address().unwrap(), address);
    assert_eq!(tensor.sizes().unwrap(), [2, 3]);
    assert_eq!(tensor.strides().unwrap(), [3, 1]);
    assert_eq!((tensor.dim().unwrap(), tensor.numel().unwrap()), (2, 6));
    assert_eq!((tensor.dtype().unwrap(), tensor.device().unwrap()), (DType::I64, Device::CPU));
    assert_eq!((tensor.layout().unwrap(), tensor.version().unwrap()), (Layout::Strided, 0));
    assert_eq!(tensor.storage().unwrap().nbytes().unwrap(), 48);
}

#[test]
fn any_kind_of_owner_serves() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&[0, 0]).unwrap();
    // SAFETY: nobody else has the file.
    let map = unsafe { Mmap::map(&file) }.unwrap();
    for tensor in [
        TensorPtr::from_owner(Box::<[u8]>::from([0, 0]), &[2]),
        TensorPtr::from_owner([0u8, 0], &[2]),
        TensorPtr::from_owner(MmapMut::map_anon(2).unwrap(), &[2]),
        TensorPtr::from_shared(Arc::<[u8]>::from([0, 0]), DType::U8, &[2]),
        TensorPtr::from_shared(Bytes::from_static(&[0, 0]), DType::U8, &[2]),
        TensorPtr::from_shared(map, DType::U8, &[2]),
    ] {
        let tensor = tensor.unwrap();
        assert_eq!(tensor.to_vec::<u8>().unwrap(), [0, 0]);
        tensor.copy_from(&[1u8, 2]).unwrap();
        assert_eq!(tensor.to_vec::<u8>().unwrap(), [1, 2]);
    }
}

#[test]
fn each_element_type_has_its_dtype() {
    fn check<T: Element + PartialEq + std::fmt::Debug>(value: T, name: &str) {
        let tensor = TensorPtr::from_owner(vec![value], &[]).unwrap();
        assert_eq!(tensor.dtype().unwrap().name(), name);
        assert_eq!(tensor.to_vec::<T>().unwrap(), [value]);
    }
    check(-1i8, "int8");
    check(u64::MAX, "uint64");
    check(f16::ONE, "float16");
    check(bf16::PI, "bfloat16");
    check(Complex::new(1f32, 2.), "complex64");
    check(Complex::new(1f64, 2.), "complex128");
}

#[test]
fn bool_and_float8_are_held_as_bytes() {
    for dtype in [DType::Bool, DType::F8E4M3Fn, DType::F8E5M2] {
        let geometry = Geometry::contiguous(dtype, &[2]).unwrap();
        let tensor = TensorPtr::from_data_ptr(DataPtr::from_owner([7u8, 0]), &geometry).unwrap();
        assert_eq!((tensor.dtype().unwrap(), tensor.to_vec::<u8>().unwrap()), (dtype, vec![7, 0]));
    }
}

#[test]
fn empty_tensors_are_ordinary() {
    let owned = TensorPtr::from_owner(Vec::<f64>::new(), &[3, 0]).unwrap();
    let shared = TensorPtr::from_shared(Vec::new(), DType::F64, &[0]).unwrap();
    for tensor in [owned, shared] {
        tensor.copy_from::<f64>(&[]).unwrap();
        assert!(tensor.to_vec::<f64>().unwrap().is_empty());
        // SAFETY: there are no elements.
        assert!(unsafe { tensor.as_slice::<f64>() }.unwrap().is_empty());
    }
}

#[test]
fn a_bad_shape_names_its_cause_and_drops_the_owner() {
    let cases: [(&[usize], _); 5] = [
        (&[7], "needs 28 bytes and there are 24"),
        (&[5], "takes 20 bytes and the owner has 24"),
        (&[usize::MAX, 2], "overflows"),
        (&[0, 1 << 40, 1 << 40], "overflows"),
        (&[1; 65], "64 dimensions, not 65"),
    ];
    for (shape, cause) in cases {
        let drops = Drops::default();
        assert_fails(TensorPtr::from_owner(drops.owner(vec![0f32; 6]), shape), cause);
        assert_eq!(drops.count(), 1);
    }
}

#[test]
fn misaligned_bytes_are_refused() {
    let bytes = Bytes::from(vec![0; 9]);
    let odd = bytes.slice((bytes.as_ptr().addr() + 1) % 2..).slice(..4);
    assert_fails(TensorPtr::from_shared(odd, DType::F32, &[1]), "not aligned for float32");
}

#[test]
fn read_only_memory_is_copied_on_the_first_write_and_kept_until_the_end() {
    let drops = Drops::default();
    let tensor = TensorPtr::from_shared(drops.owner(vec![0; 8]), DType::F32, &[2]).unwrap();
    let (second, source) = (view(&tensor, &[], &[], 1), tensor.data_address().unwrap());
    assert_eq!(tensor.to_vec::<f32>().unwrap(), [0., 0.]);
    assert!(tensor.storage().unwrap().data_ptr().unwrap().read_only);
    tensor.copy_from(&[1f32, 2.]).unwrap();
    assert_ne!(tensor.data_address().unwrap(), source);
    assert_eq!((second.to_vec::<f32>().unwrap(), drops.count()), (vec![2.], 0));
    drop((tensor, second));
    assert_eq!(drops.count(), 1);
}

#[test]
fn an_owner_that_panics_when_asked_for_its_bytes_is_still_dropped() {
    struct Shy(#[expect(dead_code)] crate::support::Owner<u8>);
    impl AsMut<[u8]> for Shy {
        fn as_mut(&mut self) -> &mut [u8] {
            panic!("no")
        }
    }
    let drops = Drops::default();
    assert!(catch_unwind(|| StoragePtr::from_owner(Shy(drops.owner(vec![])))).is_err());
    assert_eq!(drops.count(), 1);
}

#[test]
fn a_panic_in_an_owners_drop_does_not_abort() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("even the payload panics");
        }
    }
    let drops = Drops::default();
    let bytes = DataPtr::with_deleter(drops.owner(vec![0u8]), |_| panic_any(Bomb));
    drop(StoragePtr::from_data_ptr(bytes));
    assert_eq!(drops.count(), 1);
}

#[test]
fn a_long_chain_of_owners_is_freed_without_overflowing_the_stack() {
    let drops = Drops::default();
    let mut chain = drops.storage();
    for _ in 0..20_000 {
        chain = StoragePtr::from_data_ptr(DataPtr::default().on_free(|| drop(chain)));
    }
    drop(chain);
    rtorchptr::flush().unwrap();
    assert_eq!(drops.count(), 1);
}

#[test]
fn flush_inside_a_deleter_is_an_error() {
    let (sender, result) = std::sync::mpsc::channel();
    drop(DataPtr::default().on_free(move || sender.send(rtorchptr::flush()).unwrap()));
    assert_fails(result.recv().unwrap(), "inside a deleter");
}

#[test]
fn shared_bytes_are_copied_only_if_they_are_misaligned() {
    let bytes = Bytes::from(bytemuck::cast_slice::<u32, u8>(&[0x0101_0101; 8]).to_vec());
    let aligned = bytes.as_ptr().align_offset(4);
    for start in aligned..aligned + 4 {
        let part = bytes.slice(start..start + 8);
        let tensor = TensorPtr::from_shared_or_copy(part.clone(), DType::I32, &[2]).unwrap();
        assert_eq!(tensor.data_address().unwrap() == part.as_ptr().addr(), start == aligned);
        assert_eq!(tensor.to_vec::<i32>().unwrap(), [0x0101_0101; 2]);
        assert!(TensorPtr::from_shared_or_copy(part, DType::I32, &[1]).is_err());
    }
}
