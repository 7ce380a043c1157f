//! Layouts and memory formats.

use std::fmt;

/// How a tensor stores its elements. It prints as torch names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Dense, in one storage.
    Strided,
    /// Sparse, as coordinates.
    SparseCoo,
    /// Sparse, as compressed rows.
    SparseCsr,
    /// In oneDNN's own format.
    Mkldnn,
    /// Sparse, as compressed columns.
    SparseCsc,
    /// Sparse, as compressed rows of blocks.
    SparseBsr,
    /// Sparse, as compressed columns of blocks.
    SparseBsc,
    /// Nested, with one ragged dimension.
    Jagged,
}

impl Layout {
    /// In the order of `c10::Layout`.
    const ALL: [(Self, &str); 8] = [
        (Self::Strided, "strided"),
        (Self::SparseCoo, "sparse_coo"),
        (Self::SparseCsr, "sparse_csr"),
        (Self::Mkldnn, "_mkldnn"),
        (Self::SparseCsc, "sparse_csc"),
        (Self::SparseBsr, "sparse_bsr"),
        (Self::SparseBsc, "sparse_bsc"),
        (Self::Jagged, "jagged"),
    ];

    /// torch's name for it, without the `torch.`.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// From a `c10::Layout`.
    #[doc(hidden)]
    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.get(code as usize).map(|&(layout, _)| layout)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// An order of dimensions in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryFormat {
    /// Row-major.
    #[default]
    Contiguous,
    /// That of an operator's input.
    Preserve,
    /// NHWC.
    ChannelsLast,
    /// NDHWC.
    ChannelsLast3d,
}

impl MemoryFormat {
    /// From a `c10::MemoryFormat`.
    pub(crate) fn from_code(code: i8) -> Option<Self> {
        let all = [Self::Contiguous, Self::Preserve, Self::ChannelsLast, Self::ChannelsLast3d];
        all.get(code as usize).copied()
    }
}
