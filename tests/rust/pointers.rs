use std::collections::{BTreeSet, HashSet};
use std::{mem, ptr};

use rtorchptr::{
    Counted, DType, DataPtr, Geometry, IntrusivePtr, MaybeOwned, StoragePtr, TensorPtr,
};

use crate::support::Drops;

/// Makes a test of a generic function for each kind of pointer.
macro_rules! for_both {
    ($($test:ident),* $(,)?) => {
        for_both!(tensor: $($test),*);
        for_both!(storage: $($test),*);
    };
    ($kind:ident: $($test:ident),*) => {
        mod $kind {$(
            #[test]
            fn $test() {
                super::$test(super::Drops::$kind);
            }
        )*}
    };
}

for_both! {
    the_last_reference_frees_once,
    assigning_releases_and_swapping_does_not,
    a_weak_pointer_upgrades_until_the_bytes_are_freed,
    a_reference_is_handed_out_and_taken_back,
    collections_go_by_identity,
    a_borrow_adds_no_count,
}

type Make<T> = fn(&Drops) -> IntrusivePtr<T>;

fn the_last_reference_frees_once<T: Counted>(make: Make<T>) {
    let drops = Drops::default();
    let first = make(&drops);
    assert!(first.is_unique());
    let (second, third) = (first.clone(), IntrusivePtr::retain(&*first));
    assert_eq!((first.use_count(), first.is_unique()), (3, false));
    drop((first, second));
    assert_eq!(drops.count(), 0);
    drop(third);
    assert_eq!(drops.count(), 1);
    assert_eq!(size_of::<Option<IntrusivePtr<T>>>(), size_of::<usize>());
}

fn assigning_releases_and_swapping_does_not<T: Counted>(make: Make<T>) {
    let drops = Drops::default();
    let (mut a, mut b) = (make(&drops), make(&drops));
    let address = a.address();
    mem::swap(&mut a, &mut b);
    assert_eq!((b.address(), drops.count()), (address, 0));
    a.clone_from(&b);
    assert_eq!((a.use_count(), drops.count()), (2, 1));
}

fn a_weak_pointer_upgrades_until_the_bytes_are_freed<T: Counted>(make: Make<T>) {
    let drops = Drops::default();
    let strong = make(&drops);
    let weak = strong.downgrade();
    let again = weak.clone();
    assert_eq!((strong.weak_use_count(), weak.use_count()), (3, 1));
    assert!(weak == again && weak.upgrade().is_some_and(|upgraded| upgraded == strong));
    drop(strong);
    assert!(weak.is_expired() && again.upgrade().is_none());
    assert_eq!((drops.count(), weak.weak_use_count()), (1, 2));
}

fn a_reference_is_handed_out_and_taken_back<T: Counted>(make: Make<T>) {
    let drops = Drops::default();
    // SAFETY: one reference goes out, one is added, and both are taken back.
    unsafe {
        let raw = make(&drops).into_raw();
        let added = IntrusivePtr::from_borrowed(raw).unwrap();
        assert_eq!((added.as_ptr(), added.use_count()), (raw, 2));
        drop(added);
        assert_eq!(drops.count(), 0);
        drop(IntrusivePtr::from_raw(raw));
        assert!(IntrusivePtr::<T>::from_raw(ptr::null_mut()).is_none());
    }
    assert_eq!(drops.count(), 1);
}

fn collections_go_by_identity<T: Counted>(make: Make<T>) {
    let drops = Drops::default();
    let (a, b) = (make(&drops), make(&drops));
    let all = [a.clone(), b, a];
    assert_eq!(HashSet::<_>::from_iter(all.clone()).len(), 2);
    assert_eq!(BTreeSet::from_iter(all).len(), 2);
    assert_eq!(drops.count(), 2);
}

fn a_borrow_adds_no_count<T: Counted>(make: Make<T>) {
    let source = make(&Drops::default());
    let mut maybe = MaybeOwned::Borrowed(&*source);
    assert!(maybe.is_borrowed() && maybe.clone().is_borrowed() && source.is_unique());
    maybe = MaybeOwned::Owned(maybe.into_owned());
    assert!(!maybe.is_borrowed() && ptr::eq(&*maybe, &*source));
    assert_eq!(source.use_count(), 2);
}

#[test]
fn the_count_deletes_an_object_from_new_but_not_one_in_an_arena() {
    let drops = Drops::default();
    let geometry = Geometry::contiguous(DType::U8, &[8]).unwrap();
    // SAFETY: each object is fresh, and is deleted once, after its last reference.
    unsafe {
        let storage = || StoragePtr::new_uncounted(DataPtr::from_owner(drops.owner(vec![0u8; 8])));
        let tensor = |storage| TensorPtr::new_uncounted(storage, &geometry).unwrap();

        assert!(TensorPtr::from_new(tensor(StoragePtr::from_new(storage()))).is_unique());
        assert_eq!(drops.count(), 1);

        let arena_storage = storage();
        let arena_tensor = tensor(StoragePtr::from_arena(arena_storage, 1));
        assert_eq!(TensorPtr::from_arena(arena_tensor, 1).to_vec::<u8>().unwrap(), [0; 8]);
        TensorPtr::delete_uncounted(arena_tensor);
        assert_eq!(drops.count(), 1);
        StoragePtr::delete_uncounted(arena_storage);
        assert_eq!(drops.count(), 2);
    }
}
