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

/// An axis up to this long is not worth a loop of its own, as that of a pixel's channels is not.
const SHORT: usize = 8;
/// How many steps of a long axis are taken for each step of a short one.
const BLOCK: usize = 512;

/// A dimension, and the elements from one to the next along it on each side of the copy.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    to: usize,
    from: isize,
}

impl Axis {
    /// Of a geometry, whose strides fit an `isize`.
    fn new(size: usize, to: usize, from: usize) -> Self {
        Self { size, to, from: from as isize }
    }

    /// Both pointers, `steps` further along.
    #[inline]
    fn advance<T>(self, steps: usize, to: *mut T, from: *const T) -> (*mut T, *const T) {
        (to.wrapping_add(steps * self.to), from.wrapping_offset(steps as isize * self.from))
    }
}

/// Reads the elements that start at `first` into `flat`, in row-major order.
///
/// # Safety
/// Both are valid for that, and do not overlap unless the elements are contiguous.
#[inline]
pub unsafe fn gather(geometry: &GeometryRef<'_>, first: *const u8, flat: *mut u8) {
    // SAFETY: the axes reach just the elements of `geometry` and of `flat`, which the caller vouches
    // for.
    unsafe { copy(axes(geometry, Axis::new), geometry.width(), flat, first) }
}

/// As [`gather`], for the bytes that lie along `dims`. Each is a size and a stride, which may be
/// negative, and the last is innermost.
///
/// # Safety
/// Both are valid for that, and do not overlap.
#[inline]
pub unsafe fn gather_bytes(dims: &[(usize, isize)], first: *const u8, flat: *mut u8) {
    let mut dims = SmallVec::<[_; 5]>::from_iter(dims.iter().copied().filter(|dim| dim.0 != 1));
    let mut run = 1;
    while let Some(&(size, _)) = dims.last().filter(|dim| dim.1 == run as isize) {
        run *= size;
        dims.pop();
    }
    // The widest elements that the run and every stride are made of.
    let shift =
        dims.iter().fold(run | 16, |bits, dim| bits | dim.1.unsigned_abs()).trailing_zeros();
    let dims =
        dims.iter().map(|&(size, stride)| (size, stride >> shift)).chain([(run >> shift, 1)]);
    let axes = dims.rev().scan(1, |flat, (size, from)| {
        Some(Axis { size, to: std::mem::replace(flat, *flat * size), from })
    });
    // SAFETY: the axes reach just those bytes on each side, which the caller vouches for.
    unsafe { copy(axes, 1 << shift, flat, first) }
}

/// Writes the elements that start at `first` from `flat`, in row-major order.
///
/// # Safety
/// As for [`gather`].
#[inline]
pub unsafe fn scatter(geometry: &GeometryRef<'_>, first: *mut u8, flat: *const u8) {
    // SAFETY: as in `gather`, with the two sides exchanged.
    unsafe {
        copy(
            axes(geometry, |size, from, to| Axis::new(size, to, from)),
            geometry.width(),
            first,
            flat,
        )
    }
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
    let axes = dims.map(|((&size, &from), &to)| Axis::new(size, to, from));
    // SAFETY: the axes reach no more than the elements on each side, which the caller vouches for.
    unsafe { copy(axes.filter(|axis| axis.size == 0 || axis.to > 0), geometry.width(), to, from) }
}

/// Innermost first. `axis` takes a size, the stride of the flat side and that of the other.
fn axes(
    geometry: &GeometryRef<'_>,
    axis: impl Fn(usize, usize, usize) -> Axis,
) -> impl Iterator<Item = Axis> {
    geometry.shape().iter().zip(geometry.strides()).rev().scan(
        1,
        move |flat: &mut usize, (&size, &stride)| {
            Some(axis(size, std::mem::replace(flat, flat.wrapping_mul(size)), stride))
        },
    )
}

/// # Safety
/// Both pointers are valid for every element of `width` bytes that `all` reach.
unsafe fn copy(all: impl Iterator<Item = Axis>, width: usize, to: *mut u8, from: *const u8) {
    // Merged wherever one continues another. Sizes can overflow only if a later one is 0.
    let mut axes = SmallVec::<[Axis; 5]>::new();
    for next in all.filter(|axis| axis.size != 1) {
        match axes.last_mut() {
            _ if next.size == 0 => return,
            Some(inner)
                if (
                    inner.to.wrapping_mul(inner.size),
                    inner.from.wrapping_mul(inner.size as isize),
                ) == (next.to, next.from) =>
            {
                inner.size = inner.size.wrapping_mul(next.size);
            }
            _ => axes.push(next),
        }
    }
    axes.sort_unstable_by_key(|axis| axis.to);
    let copy_items = match width {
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
    let moving = (0..axes.len()).filter(|&at| axes[at].from != 0);
    let tightest = moving.min_by_key(|&at| axes[at].from.unsigned_abs());
    let is_tiled = tightest.is_some_and(|at| at > 0 && axes[0].from != 0);
    if let Some(at) = tightest.filter(|_| is_tiled) {
        axes.swap(1, at);
    }
    // SAFETY: between them, the outer loops and the inner visit just the elements that `axes` reach.
    unsafe {
        match *axes {
            [] => to.write(ptr::read(from)),
            [short, long, ref outer @ ..] if short.size <= SHORT && long.size > short.size => {
                each(outer, to, from, &|to, from| blocks(long, short, to, from));
            }
            [long, short, ref outer @ ..] if is_tiled && short.size <= SHORT => {
                each(outer, to, from, &|to, from| blocks(long, short, to, from));
            }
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
        let (to, from) = axis.advance(at, to, from);
        each(rest, to, from, inner);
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
            let (to, from) = axis.advance(at, to, from);
            to.write(from.read());
        }
    }
}

/// Copies lines along `long`, in blocks that stay in the cache while `short` is gone through.
///
/// # Safety
/// Both pointers are valid over the plane of the two axes.
unsafe fn blocks<T>(long: Axis, short: Axis, to: *mut T, from: *const T) {
    for start in (0..long.size).step_by(BLOCK) {
        let (block, (to, from)) =
            (Axis { size: BLOCK.min(long.size - start), ..long }, long.advance(start, to, from));
        for at in 0..short.size {
            let (to, from) = short.advance(at, to, from);
            // SAFETY: the block lies in the plane.
            unsafe { line(block, to, from) };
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
            let write =
                Axis { size: TILE.min(along.size - column), to: along.to, from: TILE as isize };
            // SAFETY: the tile lies in the plane, and the second loop reads what the first wrote.
            unsafe {
                let (to, from) = across.advance(row, to, from);
                let (to, from) = along.advance(column, to, from);
                for at in 0..write.size {
                    line(read, tile.add(at * TILE), along.advance(at, to, from).1);
                }
                for at in 0..read.size {
                    line(write, to.add(at * across.to), tile.add(at));
                }
            }
        }
    }
}
