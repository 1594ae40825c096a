//! One block of the program, as its code describes it.

use hwtrace_plugin_api::{Block, Branch, Isa, Region};

use super::link::Link;
use super::pc::Pc;
use crate::isa::{self, StopReason, Waypoints};

#[derive(Clone, Copy)]
pub struct Node {
    pub block: Block,
    pub stop: StopReason,
    /// [`Link::NONE`] unless it is in the graph. A block that cannot run never is.
    pub link: Link,
    /// The instruction set at the target, if the block ends in a direct branch.
    pub target_isa: Option<Isa>,
}

impl Node {
    /// Reads the block at `pc`, up to its first waypoint but no further than `len` bytes.
    pub fn scan(region: &Region<'_>, pc: Pc, len: u64, waypoints: Waypoints) -> Self {
        let code = code_from(region, pc.address());
        let code = &code[..len.min(code.len() as u64) as usize];
        let scan = isa::scan(code, pc.address(), pc.isa(), waypoints);
        let last = &scan.waypoint;
        let block = Block {
            start: pc.address(),
            end: pc.address().wrapping_add(scan.bytes),
            target: last.target.map_or(0, |target| target.address),
            region: region.id,
            instructions: scan.instructions,
            last_size: scan.last_size,
            isa: pc.isa(),
            branch: last.branch,
            flags: last.block_flags(),
        };
        Self { block, stop: scan.stop, link: Link::NONE, target_isa: last.target.map(|to| to.isa) }
    }

    #[must_use]
    pub fn moved_by(&self, distance: u64) -> Self {
        Self { block: self.block.moved_by(distance), ..*self }
    }

    pub fn start(&self) -> Pc {
        Pc::new(self.block.start, self.block.isa)
    }

    pub fn end(&self) -> Pc {
        Pc::new(self.block.end, self.block.isa)
    }

    pub fn can_run(&self) -> bool {
        matches!(self.stop, StopReason::Waypoint { .. } | StopReason::EndOfCode)
    }

    /// Whether the block ends in a waypoint that can have this atom.
    pub fn takes_atom(&self, taken: bool) -> bool {
        matches!(self.stop, StopReason::Waypoint { may_fall_through } if taken || may_fall_through)
    }

    /// The address that follows its waypoint; `None` for an indirect branch that is taken.
    pub fn successor(&self, taken: bool) -> Option<Pc> {
        match taken && self.block.branch != Branch::NONE {
            true => self.target_isa.map(|isa| Pc::new(self.block.target, isa)),
            false => Some(self.end()),
        }
    }
}

/// The bytes from `address` to the end of its region.
pub fn code_from<'a>(region: &Region<'a>, address: u64) -> &'a [u8] {
    let offset = usize::try_from(address.wrapping_sub(region.start)).ok();
    offset.and_then(|offset| region.code.as_slice().get(offset..)).unwrap_or_default()
}
