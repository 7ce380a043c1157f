//! Copies between strided elements and a flat run of them.
//!
//! The entries are `#[inline]` so that only an extension that copies has to compile them.

#![expect(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;

use smallvec::SmallVec;

use crate::GeometryRef;

/// The side of a tile, in elements.
const TILE: usize = 64;

/// A dimension, and the elements from one to the next along it on each side of the copy.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    to: usize,
    from: usize,
}

/// Reads the elements that start at `first` into `flat`, in row-major order.
///
/// # Safety
/// Both are valid for that, and do not overlap unless the elements are contiguous.
#[inline]
pub unsafe fn gather(geometry: &GeometryRef<'_>, first: *const u8, flat: *mut u8) {
    // SAFETY: the axes reach just the elements of `geometry` and of `flat`, which the caller vouches
    // for.
    unsafe { copy(axes(geometry, |size, to, from| Axis { size, to, from }), geometry, flat, first) }
}

/// Writes the elements that start at `first` from `flat`, in row-major order.
///
/// # Safety
/// As for [`gather`].
#[inline]
pub unsafe fn scatter(geometry: &GeometryRef<'_>, first: *mut u8, flat: *const u8) {
    // SAFETY: as in `gather`, with the two sides exchanged.
    unsafe { copy(axes(geometry, |size, from, to| Axis { size, to, from }), geometry, first, flat) }
}

/// Copies the elements that start at `from` to those that start at `to`, `strides` apart. Along a
/// dimension where those stand still, only the first is copied.
///
/// # Safety
/// Both are valid for that, and do not overlap.
#[inline]
pub unsafe fn restride(
    geometry: &GeometryRef<'_>,
    from: *const u8,
    to: *mut u8,
    strides: &[usize],
) {
    let dims = geometry.shape().iter().zip(geometry.strides()).zip(strides).rev();
    let axes = dims.map(|((&size, &from), &to)| Axis { size, to, from });
    // SAFETY: the axes reach no more than the elements on each side, which the caller vouches for.
    unsafe { copy(axes.filter(|axis| axis.size > 1 && axis.to > 0), geometry, to, from) }
}

/// Innermost first. `axis` takes a size, the stride of the flat side and that of the other.
fn axes(
    geometry: &GeometryRef<'_>,
    axis: impl Fn(usize, usize, usize) -> Axis,
) -> impl Iterator<Item = Axis> {
    geometry.steps().rev().scan(1, move |flat, (size, stride)| {
        Some(axis(size, std::mem::replace(flat, *flat * size), stride))
    })
}

/// # Safety
/// Both pointers are valid for every element that `all` reach.
unsafe fn copy(
    all: impl Iterator<Item = Axis>,
    geometry: &GeometryRef<'_>,
    to: *mut u8,
    from: *const u8,
) {
    if geometry.numel() == 0 {
        return;
    }
    // Merged wherever one continues another.
    let mut axes = SmallVec::<[Axis; 5]>::new();
    for next in all {
        match axes.last_mut() {
            Some(inner)
                if (inner.to * inner.size, inner.from * inner.size) == (next.to, next.from) =>
            {
                inner.size *= next.size;
            }
            _ => axes.push(next),
        }
    }
    axes.sort_unstable_by_key(|axis| axis.to);
    let copy_items = match geometry.width() {
        1 => copy_items::<1>,
        2 => copy_items::<2>,
        4 => copy_items::<4>,
        8 => copy_items::<8>,
        _ => copy_items::<16>,
    };
    // SAFETY: merging and sorting axes changes the order of the elements, and not which they are.
    unsafe { copy_items(&mut axes, to, from) }
}

/// `axes` are in order of their stride in `to`.
///
/// # Safety
/// As for [`copy`], with elements of `WIDTH` bytes.
unsafe fn copy_items<const WIDTH: usize>(axes: &mut [Axis], to: *mut u8, from: *const u8) {
    let (to, from) = (to.cast::<MaybeUninit<[u8; WIDTH]>>(), from.cast());
    // Each side is fastest along its smallest stride. Where those differ, go by tiles.
    let tightest = (0..axes.len()).filter(|&at| axes[at].from > 0).min_by_key(|&at| axes[at].from);
    let is_tiled = tightest.is_some_and(|at| at > 0 && axes[0].from > 0);
    if let Some(at) = tightest.filter(|_| is_tiled) {
        axes.swap(1, at);
    }
    // SAFETY: the caller's promise. Between them, the outer loops and the inner visit each element.
    unsafe {
        match *axes {
            [] => to.write(ptr::read(from)),
            [along, across, ref outer @ ..] if is_tiled => {
                each(outer, to, from, &|to, from| tiles(along, across, to, from));
            }
            [along, ref outer @ ..] => each(outer, to, from, &|to, from| line(along, to, from)),
        }
    }
}

/// Calls `inner` at each index of `axes`, of which the last is outermost.
fn each<T>(axes: &[Axis], to: *mut T, from: *const T, inner: &impl Fn(*mut T, *const T)) {
    let Some((axis, rest)) = axes.split_last() else { return inner(to, from) };
    for at in 0..axis.size {
        each(rest, to.wrapping_add(at * axis.to), from.wrapping_add(at * axis.from), inner);
    }
}

/// # Safety
/// Both pointers are valid along `axis`.
#[inline]
unsafe fn line<T>(axis: Axis, to: *mut T, from: *const T) {
    // SAFETY: each step stays on `axis`, along which the caller says that both pointers are valid.
    unsafe {
        if (axis.to, axis.from) == (1, 1) {
            return ptr::copy(from, to, axis.size);
        }
        for at in 0..axis.size {
            to.add(at * axis.to).write(from.add(at * axis.from).read());
        }
    }
}

/// Reads lines `across` and writes lines `along`. A tile passes through the stack, since with a
/// stride that is a power of two its lines would evict one another from the cache.
///
/// # Safety
/// Both pointers are valid over the plane of the two axes.
unsafe fn tiles<T: Copy>(along: Axis, across: Axis, to: *mut T, from: *const T) {
    let mut tile = MaybeUninit::<[[T; TILE]; TILE]>::uninit();
    let tile = tile.as_mut_ptr().cast::<T>();
    for row in (0..across.size).step_by(TILE) {
        let read = Axis { size: TILE.min(across.size - row), to: 1, from: across.from };
        for column in (0..along.size).step_by(TILE) {
            let write = Axis { size: TILE.min(along.size - column), to: along.to, from: TILE };
            // SAFETY: the tile lies in the plane, and the second loop reads what the first wrote.
            unsafe {
                let to = to.add(row * across.to + column * along.to);
                let from = from.add(row * across.from + column * along.from);
                for at in 0..write.size {
                    line(read, tile.add(at * TILE), from.add(at * along.from));
                }
                for at in 0..read.size {
                    line(write, to.add(at * across.to), tile.add(at));
                }
            }
        }
    }
}
