use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use rtorchptr::{Error, Pool, TensorPtr, Untyped};

use crate::support::{Drops, assert_fails, view};

#[test]
fn a_guard_outlives_its_tensor_on_another_thread() {
    let drops = Drops::default();
    let guard = drops.tensor().read::<f32>().unwrap();
    assert_eq!(drops.count(), 0);
    assert_eq!(thread::spawn(move || guard.iter().sum::<f32>()).join().unwrap(), 15.);
    assert_eq!(drops.count(), 1);
}

#[test]
fn strided_elements_are_reached_by_index_by_row_and_by_copy() {
    let tensor = Drops::default().tensor();
    let mut columns = view(&tensor, &[3, 2], &[1, 3], 0).write::<f32>().unwrap();
    assert_eq!((columns[[2, 1]], columns.iter().next_back()), (5., Some(&5.)));
    assert_fails(columns.rows(), "not contiguous");
    assert_fails(columns.copy_from(&[0.]), "has 6 elements");
    columns.copy_from(&[1., 2., 3., 4., 5., 6.]).unwrap();
    columns[[0, 0]] = 0.;
    for index in [[3, 0], [0, 2]] {
        assert!(catch_unwind(AssertUnwindSafe(|| columns[index])).is_err());
    }
    drop(columns);

    let mut right = view(&tensor, &[2, 2], &[3, 1], 1).write::<f32>().unwrap();
    right.rows_mut().unwrap().for_each(<[f32]>::reverse);
    drop(right);
    assert_eq!(tensor.to_vec::<f32>().unwrap(), [0., 5., 3., 2., 6., 4.]);
}

#[test]
fn a_refused_guard_borrows_nothing_and_bumps_nothing() {
    let tensor = Drops::default().tensor();
    assert_fails(tensor.write::<i32>(), "holds float32, not int32");
    let reader = tensor.read::<Untyped>().unwrap();
    assert!(matches!(tensor.write::<f32>(), Err(Error::Borrowed)));
    assert_fails(reader.with_rank::<1>(), "expected a 1-dimensional tensor");
    assert_eq!(tensor.version().unwrap(), 0);
    drop(tensor.write::<f32>().unwrap());
    assert_eq!(tensor.version().unwrap(), 2);
}

#[test]
fn a_panic_ends_the_borrow() {
    let tensor = Drops::default().tensor();
    let guard = tensor.write::<f32>().unwrap();
    assert!(thread::spawn(move || guard[[9, 9]]).join().is_err());
    assert!(tensor.write::<f32>().is_ok());
}

#[test]
fn a_guard_stops_the_tensor_from_being_unique() {
    let tensor = Drops::default().tensor();
    let guard = tensor.read::<f32>().unwrap();
    let tensor = tensor.try_into_unique::<f32>().unwrap_err().tensor;
    assert_ne!(tensor.into_bytes().unwrap().as_ptr(), guard.as_bytes().unwrap().as_ptr());
}

#[test]
fn writers_that_race_lose_no_update() {
    let tensor = TensorPtr::from_owner(vec![0i64], &[1]).unwrap();
    let add =
        || (0..5000).filter_map(|_| tensor.write::<i64>().ok()).map(|mut it| it[[0]] += 1).count();
    let added =
        thread::scope(|scope| [scope.spawn(add), scope.spawn(add)].map(|it| it.join().unwrap()));
    assert_eq!(tensor.to_vec::<i64>().unwrap(), [(added[0] + added[1]) as i64]);
}

#[test]
fn a_short_batch_is_zeroed_and_its_whole_buffer_comes_back_after_its_bytes() {
    let pool = Pool::<u8>::new(4, 1);
    pool.take().unwrap().fill(7);
    let bytes = pool.take_len(2).unwrap().into_tensor(&[2]).unwrap().into_bytes().unwrap();
    assert_eq!((&*bytes, pool.idle()), (&[0, 0][..], 0));
    drop(bytes);
    assert_eq!(*pool.take_dirty().unwrap(), [0, 0, 7, 7]);
    assert_fails(pool.take_len(5), "have 4 elements, not 5");
}
