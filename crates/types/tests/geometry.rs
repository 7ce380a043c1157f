//! Geometries, against a list of where each element is.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rtorchptr_types::{DType, Geometry};

/// The offset of each element, in row-major order.
fn places(geometry: &Geometry) -> Vec<usize> {
    let dims = geometry.shape().iter().zip(geometry.strides());
    dims.fold(vec![geometry.offset()], |outer, (&size, &stride)| {
        outer.iter().flat_map(|first| (0..size).map(move |step| first + step * stride)).collect()
    })
}

prop_compose! {
    fn geometries()(
        dtype in prop::sample::select(&[DType::U8, DType::F16, DType::F32, DType::F64, DType::Complex128]),
        dims in prop::collection::vec((0..6usize, 0..12usize), 0..4),
        offset in 0..20usize,
    ) -> Geometry {
        let (shape, strides): (Vec<_>, Vec<_>) = dims.into_iter().unzip();
        Geometry::strided(dtype, &shape, &strides).unwrap().with_offset(offset).unwrap()
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_geometry_knows_where_its_elements_are(geometry in geometries()) {
        let (places, size) = (places(&geometry), geometry.dtype().size());
        prop_assert_eq!(geometry.numel(), places.len());
        let ends = places.iter().min().zip(places.iter().max());
        let expected = ends.map_or(0..0, |(first, last)| first * size..(last + 1) * size);
        prop_assert_eq!(geometry.byte_range(), expected);
        prop_assert_eq!(geometry.is_contiguous(), places.windows(2).all(|it| it[1] == it[0] + 1));
        if geometry.check_no_overlap().is_ok() {
            prop_assert_eq!(BTreeSet::from_iter(&places).len(), places.len());
        }
    }
}
