use std::cmp::Ordering;
use std::fs::File;
use std::io::Seek;
use std::process::Command;

use rtorchptr::{
    Allocator, AllocatorRef, DataPtr, Device, Error, Result, StorageCreate, StoragePtr,
};

use crate::support::{Drops, assert_fails};

#[test]
fn bytes_are_filled_copied_and_compared() {
    let storage = StoragePtr::from_owner(*b"abcdef");
    storage.copy_from(2, &storage, ..4).unwrap();
    storage.fill(..=0, b'x').unwrap();
    storage.zero(5..).unwrap();
    // SAFETY: nothing else has the storage.
    assert_eq!(unsafe { storage.as_bytes() }.unwrap(), b"xbabc\0");
    let mut middle = [0; 2];
    storage.read(2, &mut middle).unwrap();
    assert_eq!(&middle, b"ab");

    let compare = |other: &'static [u8]| storage.compare(&StoragePtr::from_shared(other)).unwrap();
    let expected = [Ordering::Equal, Ordering::Greater, Ordering::Less];
    assert_eq!([compare(b"xbabc\0"), compare(b"xba"), compare(b"y")], expected);
}

#[test]
fn bytes_outside_the_storage_are_refused() {
    let storage = StoragePtr::from_owner([1u8; 4]);
    assert_fails(storage.fill(2..5, 0), "bytes 2 to 5 are not within the 4");
    assert_fails(storage.zero(..=usize::MAX), "not within");
    assert_fails(storage.write(usize::MAX, &[0]), "not within");
    assert_fails(storage.read(1, &mut [0; 4]), "not within");
    assert_fails(storage.copy_from(1, &storage, ..), "not within");
    assert_eq!(storage.to_vec().unwrap(), [1; 4]);
}

#[test]
fn another_process_shares_a_storage_by_descriptor() {
    let rewound = |storage: &StoragePtr| {
        let mut file = File::from(storage.dup_fd().unwrap());
        file.rewind().map(|()| file).unwrap()
    };
    let storage = StoragePtr::new_shared(4).unwrap();
    storage.write(0, b"rust").unwrap();
    let read = Command::new("cat").stdin(rewound(&storage)).output().unwrap();
    assert_eq!(read.stdout, b"rust");

    let storage = StoragePtr::new_shared(4).unwrap();
    Command::new("printf").arg("back").stdout(rewound(&storage)).status().unwrap();
    assert_eq!(storage.to_vec().unwrap(), b"back");
}

/// Gives up to 64 bytes, fails up to 128, and panics beyond.
struct Small(Drops);

// SAFETY: it uses no tensor or storage.
unsafe impl Allocator for Small {
    fn allocate(&self, nbytes: usize) -> Result<DataPtr> {
        assert!(nbytes <= 128, "far too much");
        let block = (nbytes <= 64).then(|| DataPtr::from_owner(self.0.owner(vec![0u64; 8])));
        block.ok_or(Error::OutOfMemory { nbytes })
    }
}

#[test]
fn a_rust_allocator_makes_storages_and_its_failures_come_back() {
    let drops = Drops::default();
    let allocator = AllocatorRef::new(Small(drops.clone()));
    let storage = StoragePtr::allocate(3, allocator, false).unwrap();
    assert_eq!((storage.to_vec().unwrap(), storage.is_resizable()), (vec![0; 3], false));
    drop(storage);
    assert_eq!(drops.count(), 1);
    assert!(matches!(allocator.allocate(65), Err(Error::OutOfMemory { nbytes: 65 })));
    assert_fails(allocator.allocate(129), "the allocator panicked");
}

#[cfg(feature = "tch")]
#[test]
fn torch_grows_a_storage_through_its_rust_allocator() {
    use rtorchptr::{DType, Geometry, TensorPtr};

    let drops = Drops::default();
    let storage = StoragePtr::allocate(2, AllocatorRef::new(Small(drops.clone())), true).unwrap();
    storage.write(0, &[7, 8]).unwrap();
    let geometry = Geometry::contiguous(DType::U8, &[2]).unwrap();
    let mut tensor = tch::Tensor::from(TensorPtr::from_storage(storage, &geometry).unwrap());
    assert_eq!((tensor.resize_([64]).int64_value(&[1]), drops.count()), (8, 1));
    assert_fails(tensor.f_resize_([65]), "the allocator failed: out of memory");
}

#[test]
fn torchs_own_allocator_is_found_by_device() {
    let bytes = AllocatorRef::of(Device::CPU).unwrap().allocate(5).unwrap();
    assert_eq!((bytes.nbytes(), bytes.address() % 64), (5, 0));
    assert_fails(AllocatorRef::of("xla".parse().unwrap()), "no allocator for xla");
}

#[test]
fn only_the_private_device_takes_a_storage_hook() {
    assert_fails(StorageCreate::set(Device::CPU, |request| request.build()), "not cpu");
    assert_eq!(StorageCreate::get(Device::CPU), None);
}
