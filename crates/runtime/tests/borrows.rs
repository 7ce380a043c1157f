//! The borrows, against a set of the bytes that each covers.

#[path = "../../types/tests/support/mod.rs"]
mod support;

use std::collections::BTreeSet;

use proptest::prelude::*;
use rtorchptr_runtime::borrows::{Borrower, Borrows, Kind};
use rtorchptr_types::{Access, DType, Geometry, GeometryRef};
use support::{geometries, places, seeded};

const WRITE: Kind = Kind { access: Access::Write, borrower: Borrower::GUARD };
const BORROWERS: [Borrower; 3] = [Borrower::GUARD, Borrower::COPY, Borrower::call_on(100)];

fn bytes(address: usize, geometry: &Geometry) -> BTreeSet<usize> {
    let width = geometry.dtype().size();
    let starts = places(geometry).into_iter().map(|place| address + place * width);
    starts.flat_map(|start| start..start + width).collect()
}

fn conflict(a: (usize, &Geometry), b: (usize, &Geometry)) -> bool {
    let mut borrows = Borrows::new();
    borrows.insert(a.0 + a.1.byte_range().start, &a.1.by_ref(), WRITE).unwrap();
    borrows.insert(b.0 + b.1.byte_range().start, &b.1.by_ref(), WRITE).is_none()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn two_conflict_just_when_they_share_a_byte(a in geometries(), b in geometries(), shift in 0..40usize) {
        prop_assert_eq!(conflict((0, &a), (shift, &b)), !bytes(0, &a).is_disjoint(&bytes(shift, &b)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, ..seeded() })]

    #[test]
    fn any_sequence_keeps_the_rule(
        steps in prop::collection::vec((0..8000usize, geometries(), (any::<bool>(), prop::sample::select(&BORROWERS)), 0..600usize), 300),
    ) {
        let (mut borrows, mut alive) = (Borrows::new(), Vec::new());
        for (address, geometry, (writes, borrower), ending) in steps {
            let kind = Kind { access: if writes { Access::Write } else { Access::Read }, borrower };
            let covered = bytes(address, &geometry);
            let is_free = alive.iter().all(|(_, other, theirs): &(_, Kind, BTreeSet<_>)| {
                let both_read = !writes && other.access == Access::Read;
                both_read || borrower != Borrower::GUARD && borrower == other.borrower || theirs.is_disjoint(&covered)
            });
            let id = borrows.insert(address + geometry.byte_range().start, &geometry.by_ref(), kind);
            prop_assert_eq!(id.is_some(), is_free);
            alive.extend(id.map(|id| (id, kind, covered)));
            if ending < alive.len() {
                borrows.remove(alive.swap_remove(ending).0);
            }
        }
    }
}

#[test]
fn slices_of_a_huge_tensor_are_told_apart() {
    let floats =
        |shape: &[usize], strides: &[usize]| Geometry::strided(DType::F32, shape, strides).unwrap();
    let (by_two, by_four, by_six) =
        (floats(&[1 << 30], &[2]), floats(&[1 << 29], &[4]), floats(&[1 << 28], &[6]));
    assert!(!conflict((0, &by_two), (4, &by_four)) && conflict((0, &by_two), (8, &by_four)));
    assert!(!conflict((0, &by_four), (4, &by_six)) && conflict((0, &by_four), (8, &by_six)));
    // The heads of one projection, and the two halves of each.
    let half = floats(&[64, 8192, 32, 64], &[8192 * 12288, 12288, 128, 1]);
    assert!(!conflict((0, &half), (4 * 64, &half)) && !conflict((0, &half), (4 * 4096, &half)));
    assert!(conflict((0, &half), (4 * 63, &half)));
}

#[test]
fn a_forked_child_keeps_the_guards_and_forgets_the_copies() {
    let (mut borrows, byte) = (Borrows::new(), GeometryRef::SCALAR);
    // Enough for some to have moved into the trees.
    for address in 0..20 {
        borrows.insert(address, &byte, Kind { borrower: BORROWERS[address % 2], ..WRITE }).unwrap();
    }
    borrows.after_fork();
    assert!((0..20).all(|at| borrows.insert(at, &byte, WRITE).is_some() == (at % 2 == 1)));
}
