//! A guard's iterators, rows and indices, against the tiled copy of the same elements.

use proptest::prelude::*;
use rtorchptr::{Buffer, DType, Device, Error, Result, TensorPtr};

/// Each dimension's size, how many steps it takes in its parent, and where it goes.
fn view(dims: &[(usize, usize, u8)]) -> Result<TensorPtr> {
    let shape = Vec::from_iter(dims.iter().map(|(size, step, _)| size * step));
    let numel: usize = shape.iter().product();
    let mut view = TensorPtr::arange(DType::I64, numel, Device::CPU)?.view(shape)?;
    for (dim, &(_, step, _)) in dims.iter().enumerate() {
        view = view.slice(dim, None, None, step)?;
    }
    let mut order = Vec::from_iter(0..dims.len());
    order.sort_by_key(|&dim| dims[dim].2);
    view.permute(order)
}

fn check(tensor: &TensorPtr, ends: &[bool]) -> Result<()> {
    let expected = tensor.to_vec::<i64>()?;
    let mut guard = tensor.write::<i64>()?;
    assert!(guard.iter().eq(&expected) && guard.iter().rev().eq(expected.iter().rev()));
    assert!(guard.iter().skip(2).step_by(3).eq(expected.iter().skip(2).step_by(3)));
    let (mut ours, mut theirs) = (guard.iter_mut(), expected.iter());
    for &is_back in ends {
        let (a, b) = if is_back {
            (ours.next_back(), theirs.next_back())
        } else {
            (ours.next(), theirs.next())
        };
        assert_eq!((a.as_deref(), ours.len()), (b, theirs.len()));
    }
    drop(ours);
    if let Ok(rows) = guard.rows() {
        let rows = Vec::from_iter(rows);
        assert_eq!(rows.concat(), expected);
        assert!((0..rows.len()).all(|row| guard.row(row).is_ok_and(|it| it == rows[row])));
        assert!(matches!(guard.row(rows.len()), Err(Error::Invalid(_))));
    }
    match (guard.shape(), expected.last()) {
        (&[a, b], Some(&last)) => assert_eq!(guard[[a - 1, b - 1]], last),
        (&[a, b, c, d, e], Some(&last)) => {
            assert_eq!(guard[[a, b, c, d, e].map(|it| it - 1)], last)
        }
        _ => {}
    }
    drop(guard);
    let flat = tensor.read::<i64>()?.contiguous()?;
    assert!(*flat == expected && Vec::from_iter(flat.rows()).concat() == expected);
    let is_in_place = flat.as_ptr().addr() == tensor.data_address()?;
    assert!(expected.is_empty() || is_in_place == tensor.is_contiguous()?);
    Ok(())
}

proptest! {
    #![proptest_config(crate::support::seeded())]

    #[test]
    fn every_way_to_loop_gives_row_major_order(
        dims in prop::collection::vec((prop_oneof![1 => Just(0), 15 => 1..4usize], 1..3usize, 0..2u8), 0..6),
        ends in prop::collection::vec(any::<bool>(), 0..30),
    ) {
        check(&view(&dims)?, &ends)?;
    }
}

#[test]
#[should_panic = "index [1, 3] is not within shape [2, 3]"]
fn an_index_is_checked_in_each_dimension() {
    _ = view(&[(2, 2, 0), (3, 2, 0)]).unwrap().read::<i64>().unwrap()[[1, 3]];
}

#[test]
#[should_panic = "index [0] is not within shape [2, 3]"]
fn an_index_has_the_tensors_rank() {
    _ = view(&[(2, 1, 0), (3, 1, 0)]).unwrap().read::<i64>().unwrap()[[0]];
}

#[test]
fn a_buffer_collects_no_more_than_an_iterator_has_or_claims() -> Result<()> {
    struct Claims(usize, std::ops::Range<u8>);
    impl Iterator for Claims {
        type Item = u8;
        fn next(&mut self) -> Option<u8> {
            self.1.next()
        }
        fn size_hint(&self) -> (usize, Option<usize>) {
            (self.0, Some(self.0))
        }
    }
    assert_eq!(*Buffer::collect(Claims(2, 1..9))?, [1, 2]);
    assert_eq!(*Buffer::collect(Claims(9, 1..3))?, [1, 2]);
    assert_eq!(*Buffer::collect((1..9u8).filter(|it| it % 4 == 0))?, [4, 8]);
    assert!(matches!(Buffer::collect(Claims(usize::MAX, 1..3)), Err(Error::OutOfMemory { .. })));
    Ok(())
}
