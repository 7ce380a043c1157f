//! How elements lie in memory.

use crate::Result;

rtorchptr_types::own_geometry! {
    /// A dtype, a shape, strides and an offset. As in torch, the last two count elements.
    Geometry
}
