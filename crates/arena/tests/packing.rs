//! Views arrive with their values and their overlaps, in no more bytes than they need.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use rtorchptr_arena::{DType, Error, Geometry, Queue, Result, Tensor};

const NOW: Option<Duration> = Some(Duration::ZERO);
const SIDE: usize = 512;

fn table() -> Vec<u8> {
    let mut bytes = vec![0; SIDE * SIDE * 4];
    Rng::with_seed(0).fill(&mut bytes);
    bytes
}

fn view(dtype: DType, dims: &[(usize, usize)], offset: usize) -> Geometry {
    let (shape, strides): (Vec<_>, Vec<_>) = dims.iter().copied().unzip();
    Geometry::strided(dtype, &shape, &strides).unwrap().with_offset(offset).unwrap()
}

/// Of each byte of each element, in row-major order.
fn offsets(view: &Geometry) -> Vec<usize> {
    let mut elements = vec![view.offset()];
    for (&size, &stride) in view.shape().iter().zip(view.strides()) {
        elements =
            elements.iter().flat_map(|at| (0..size).map(move |it| at + it * stride)).collect();
    }
    let size = view.dtype().size();
    elements.iter().flat_map(|at| at * size..(at + 1) * size).collect()
}

/// Checks that each byte has its value and one place, and gives what arrived.
fn through(capacity: usize, table: &[u8], views: &[Geometry]) -> Result<Vec<Tensor>> {
    let queue = Queue::new(0, capacity)?;
    queue.put(&Vec::from_iter(views.iter().map(|it| Tensor::new(table, it.clone()))), &[], NOW)?;
    let received = queue.get(NOW)?.tensors;
    let bytes = received[0].storage.read(0..received[0].storage.len())?;
    let (mut there, mut back) = (BTreeMap::new(), BTreeMap::new());
    for (sent, Tensor { geometry, .. }) in views.iter().zip(&received) {
        assert_eq!(sent.shape(), geometry.shape());
        for (from, to) in offsets(sent).into_iter().zip(offsets(geometry)) {
            assert_eq!(table[from], bytes[to], "{views:?}");
            assert_eq!(*there.entry(from).or_insert(to), to, "{views:?}");
            assert_eq!(*back.entry(to).or_insert(from), from, "{views:?}");
        }
    }
    Ok(received)
}

#[test]
fn any_views_keep_their_values_and_overlaps_and_their_strides_if_they_fit() -> Result<()> {
    let (table, mut squeezed) = (table(), 0);
    for seed in 0..1500 {
        let mut random = Rng::with_seed(seed);
        let corner = random.usize(..SIDE / 4) * SIDE + random.usize(..SIDE);
        let any_view = |_| {
            let dtype = [DType::F32, DType::F32, DType::I16, DType::I64][random.usize(..4)];
            let strides = [0, 1, 2, 3, SIDE, SIDE + 1, 2 * SIDE, 6 * SIDE];
            let dim = |_| (random.usize(..12), strides[random.usize(..8)] * 4 / dtype.size());
            let dims = Vec::from_iter((0..1 + seed as usize % 3).map(dim));
            let offset = corner + random.usize(..3) + random.usize(..3) * SIDE;
            view(dtype, &dims, offset * 4 / dtype.size())
        };
        let views = Vec::from_iter((0..1 + seed % 4).map(any_view));
        let same_strides =
            |it: &[Tensor]| it.iter().zip(&views).all(|(a, b)| a.geometry.strides() == b.strides());
        assert!(same_strides(&through(2 << 20, &table, &views)?));
        match through(8 << 10, &table, &views) {
            Err(Error::TooLarge { .. }) => {}
            received => squeezed += usize::from(!same_strides(&received?)),
        }
    }
    assert!(squeezed > 200, "{squeezed}");
    Ok(())
}

#[test]
fn rows_from_all_over_a_table_take_only_their_own_bytes() -> Result<()> {
    let rows = [500, 3, 250, 3, 77].map(|row| view(DType::F32, &[(SIDE, 1)], row * SIDE));
    assert_eq!(through(1 << 30, &table(), &rows)?[0].storage.len(), 4 * SIDE * 4);
    Ok(())
}

#[test]
fn columns_fit_where_their_spans_would_not() -> Result<()> {
    let column = |at, len| view(DType::F32, &[(len, SIDE)], at);
    let corner = view(DType::F32, &[(8, SIDE), (3, 1)], 6);
    let views = [column(7, SIDE), column(7, 10), corner, column(400, SIDE)];
    assert!(through(16 << 10, &table(), &views)?[0].storage.len() <= 4 * SIDE * 4);
    Ok(())
}

#[test]
fn views_that_overlap_much_still_shed_their_gaps() -> Result<()> {
    let strip = |offset| view(DType::F32, &[(SIDE, SIDE), (64, 1)], offset);
    through(256 << 10, &table(), &[0, 1, 2, 3, 4, 5, 6, 7, 8].map(strip))?;
    let windows = view(DType::F32, &[(SIDE, SIDE), (64, 1), (9, 1)], 0);
    through(256 << 10, &table(), &[windows]).map(drop)
}
