use rtorchptr::{Buffer, Pool};

use crate::support::{assert_fails, view};

#[test]
fn a_buffer_starts_zeroed_and_aligned() {
    for len in [0, 1, 1000, 1 << 18] {
        let buffer = Buffer::<u16>::zeroed(len).unwrap();
        assert_eq!((buffer.len(), buffer.as_ptr().addr() % 64), (len, 0));
        assert!(buffer.iter().all(|&value| value == 0));
    }
}

#[test]
fn a_buffer_too_large_is_an_error() {
    assert_fails(Buffer::<f64>::zeroed(usize::MAX), "out of memory");
    assert_fails(Pool::<u8>::new(1 << 60, usize::MAX).take(), "out of memory");
}

#[test]
fn a_buffer_comes_back_after_the_last_view_of_its_tensor() {
    let pool = Pool::<f32>::new(4, 1);
    let mut buffer = pool.take().unwrap();
    buffer.fill(1.);
    let address = buffer.as_ptr();
    let part = view(&buffer.into_tensor(&[4]).unwrap(), &[2], &[1], 0);
    assert_eq!(pool.idle(), 0);
    drop(part);

    let dirty = pool.take_dirty().unwrap();
    assert_eq!((dirty.as_ptr(), &*dirty), (address, &[1f32; 4][..]));
    drop(dirty);
    let clean = pool.take().unwrap();
    assert_eq!((clean.as_ptr(), &*clean), (address, &[0f32; 4][..]));
}

#[test]
fn a_pool_keeps_no_more_than_its_limit_and_may_die_first() {
    let pool = Pool::<u8>::new(1, 2);
    drop([(); 5].map(|()| pool.take().unwrap()));
    assert_eq!(pool.idle(), 2);
    let tensor = pool.take().unwrap().into_tensor(&[1]).unwrap();
    drop(pool);
    assert_eq!(tensor.to_vec::<u8>().unwrap(), [0]);
}
