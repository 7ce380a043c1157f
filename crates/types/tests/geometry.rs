//! Geometries, against a list of where each element is.

mod support;

use std::collections::BTreeSet;

use proptest::prelude::*;
use rtorchptr_types::{DType, Geometry, strided};
use support::{geometries, places, seeded};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_geometry_knows_where_its_elements_are(geometry in geometries()) {
        let (places, size) = (places(&geometry), geometry.dtype().size());
        prop_assert_eq!(geometry.numel(), places.len());
        let ends = places.iter().min().zip(places.iter().max());
        let expected = ends.map_or(0..0, |(first, last)| first * size..(last + 1) * size);
        prop_assert_eq!(geometry.byte_range(), expected);
        prop_assert_eq!(geometry.is_contiguous(), places.windows(2).all(|it| it[1] == it[0] + 1));
        if geometry.by_ref().check_no_overlap().is_ok() {
            prop_assert_eq!(BTreeSet::from_iter(&places).len(), places.len());
        }
    }

    #[test]
    fn copies_go_in_row_major_order(geometry in geometries()) {
        check_copies(&geometry);
    }
}

#[test]
fn copies_cross_the_edges_of_tiles() {
    for dtype in [DType::U8, DType::F16, DType::F32, DType::F64, DType::Complex128] {
        check_copies(&Geometry::strided(dtype, &[70, 131], &[1, 75]).unwrap());
        check_copies(&Geometry::strided(dtype, &[65, 2, 66], &[2, 9000, 133]).unwrap());
    }
}

fn check_copies(geometry: &Geometry) {
    let (width, bytes) = (geometry.dtype().size(), geometry.byte_range());
    let storage: Vec<u8> = (0..bytes.end).map(|at| (at % 251) as u8 + 1).collect();
    let touched = || places(geometry).into_iter().flat_map(|at| at * width..(at + 1) * width);
    let mut flat = vec![0; geometry.numel() * width];
    // SAFETY: both have room for the elements.
    unsafe {
        strided::gather(&geometry.by_ref(), storage[bytes.clone()].as_ptr(), flat.as_mut_ptr())
    };
    assert_eq!(flat, Vec::from_iter(touched().map(|at| storage[at])));

    let (mut written, mut expected) = (vec![0; bytes.end], vec![0; bytes.end]);
    touched().for_each(|at| expected[at] = storage[at]);
    // SAFETY: `written` spans the geometry, and `flat` has all its elements.
    unsafe { strided::scatter(&geometry.by_ref(), written[bytes].as_mut_ptr(), flat.as_ptr()) };
    assert_eq!(written, expected);
}
