//! A function's code, in the terms by which a compiler finds it again in the next build.

use std::ops::Range;

/// A place in a function that outlasts edits to the rest of its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceOffset {
    /// The lines since the function's declaration, modulo 2^16; or the index of a pseudo-probe.
    pub line: u32,
    /// Tells apart the blocks that share a line.
    pub discriminator: u32,
}

/// One function that is not inlined, with all that is inlined into it.
#[derive(Default)]
pub struct FunctionMap {
    /// The link address that calls go to. A part that was split off from a function has none.
    pub entry: Option<u64>,
    /// The function itself comes first, and each inlined call after its caller.
    pub bodies: Vec<FunctionBody>,
    pub rows: Vec<FunctionRow>,
}

pub struct FunctionBody {
    /// The linkage name, if it has one.
    pub name: String,
    /// The index of the body that it is inlined into, and the place there that calls it.
    pub caller: Option<(usize, SourceOffset)>,
    /// With pseudo-probes, the compiler's checksum of its control flow.
    pub checksum: Option<u64>,
}

pub struct FunctionRow {
    pub addresses: Range<u64>,
    /// An index into [`FunctionMap::bodies`].
    pub body: usize,
    pub offset: SourceOffset,
    pub kind: FunctionRowKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionRowKind {
    Line,
    /// Code that the compiler gave line 0.
    NoLine,
    /// A pseudo-probe, which marks one instruction of a block, or a call.
    BlockProbe,
    CallProbe,
}
