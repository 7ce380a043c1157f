use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rtorchptr_types::{DType, Geometry};

/// The offset of each element, in row-major order.
pub fn places(geometry: &Geometry) -> Vec<usize> {
    let dims = geometry.shape().iter().zip(geometry.strides());
    dims.fold(vec![geometry.offset()], |outer, (&size, &stride)| {
        outer.iter().flat_map(|first| (0..size).map(move |step| first + step * stride)).collect()
    })
}

prop_compose! {
    pub fn geometries()(
        dtype in prop::sample::select(&[DType::U8, DType::F16, DType::F32, DType::F64, DType::Complex128]),
        dims in prop::collection::vec((0..6usize, 0..12usize), 0..4),
        offset in 0..20usize,
    ) -> Geometry {
        let (shape, strides): (Vec<_>, Vec<_>) = dims.into_iter().unzip();
        Geometry::strided(dtype, &shape, &strides).unwrap().with_offset(offset).unwrap()
    }
}

pub fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 2000, rng_seed, failure_persistence: None, ..Default::default() }
}
