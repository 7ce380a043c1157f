//! Non-maximum suppression, which keeps one box for each object that a detector has found.

use std::iter::zip;

use multiversion::multiversion;
use rtorchptr_ext::prelude::*;

/// How many kept boxes a candidate is compared with at once, so that the compiler can use vectors.
const BLOCK: usize = 64;

/// The indices of the boxes that no better one overlaps by more than `iou_threshold`, best first.
///
/// Each row of `boxes` is `x1, y1, x2, y2`.
#[op(
    "ranking::nms",
    pure,
    autocast = F32,
    signature = (boxes, scores, iou_threshold = 0.5),
    shape = Spec::new(DType::I64, [SymInt::unknown()]),
)]
pub fn nms(boxes: Contiguous<f32, 2>, scores: &TensorPtr, iou_threshold: f64) -> Result<TensorPtr> {
    let [count, corners] = boxes.dims();
    ensure!(corners == 4, "a box has 4 coordinates, not {corners}");
    ensure!(scores.sizes()? == [count], "there must be a score for each of the {count} boxes");

    let order = scores.argsort(0, true)?.read::<i64>()?;
    let (boxes, mut kept) = (boxes.as_chunks::<4>().0, Kept::default());
    let is_kept = |&index: &i64| kept.admit(boxes[index as usize], iou_threshold);
    let indices = Buffer::collect(order.iter().copied().filter(is_kept))?;
    let count = indices.len();
    indices.into_tensor(&[count])
}

/// Each of the four coordinates of the boxes so far.
#[derive(Default)]
struct Kept([Vec<f32>; 4]);

impl Kept {
    /// Adds the box unless it overlaps one that is there, and says whether it has.
    fn admit(&mut self, candidate: [f32; 4], threshold: f64) -> bool {
        let is_new = !overlaps_any(candidate, &self.0, threshold);
        if is_new {
            zip(&mut self.0, candidate).for_each(|(all, coordinate)| all.push(coordinate));
        }
        is_new
    }
}

#[multiversion(targets = "simd")]
fn overlaps_any(candidate: [f32; 4], kept: &[Vec<f32>; 4], threshold: f64) -> bool {
    let [x1, y1, x2, y2] = kept.each_ref().map(|all| all.chunks(BLOCK));
    for ((x1, y1), (x2, y2)) in zip(zip(x1, y1), zip(x2, y2)) {
        let mut is_found = false;
        for ((&x1, &y1), (&x2, &y2)) in zip(zip(x1, y1), zip(x2, y2)) {
            is_found |= f64::from(intersection_over_union(candidate, [x1, y1, x2, y2])) > threshold;
        }
        if is_found {
            return true;
        }
    }
    false
}

#[inline(always)]
fn intersection_over_union(a: [f32; 4], b: [f32; 4]) -> f32 {
    let area = |[x1, y1, x2, y2]: [f32; 4]| (x2 - x1) * (y2 - y1);
    let width = (a[2].min(b[2]) - a[0].max(b[0])).max(0.);
    let height = (a[3].min(b[3]) - a[1].max(b[1])).max(0.);
    width * height / (area(a) + area(b) - width * height)
}
