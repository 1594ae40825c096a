//! Finds waypoints: the instructions whose outcome a trace reports, and which therefore end a
//! block.

mod a32;
mod a64;
mod instruction;
mod t32;
#[cfg(test)]
mod tests;

use hwtrace_plugin_api::{Branch, Isa};

use instruction::{Instruction, InstructionKind};

/// The instructions that are waypoints only in some protocols and configurations.
///
/// Branches and `ISB` always are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Waypoints {
    /// `DMB` and `DSB`: PTM with ETMCCER bit 24.
    pub data_barriers: bool,
    /// `WFI`, `WFE`, `WFIT` and `WFET`: ETMv4.3 and ETE with TRCIDR2.WFXMODE.
    pub waits: bool,
    /// `TSTART`: ETE.
    pub transactions: bool,
}

impl Waypoints {
    /// Whether an instruction of this kind ends a scan.
    #[inline]
    fn stops_at(self, kind: InstructionKind) -> bool {
        match kind {
            InstructionKind::Plain => false,
            InstructionKind::Branch | InstructionKind::Isb | InstructionKind::Invalid => true,
            InstructionKind::DataBarrier => self.data_barriers,
            InstructionKind::Wait => self.waits,
            InstructionKind::TransactionStart => self.transactions,
        }
    }
}

/// A run of instructions, up to and including a waypoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scan {
    pub instructions: u32,
    pub bytes: u64,
    pub last_size: u8,
    pub stop: StopReason,
    /// The waypoint that ended the run. If none did, this is a plain instruction.
    pub waypoint: Instruction,
}

/// Why a [`Scan`] stopped. What kind of branch a waypoint is, if any, is its [`Branch`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StopReason {
    /// The last instruction is a waypoint, and so has an atom.
    Waypoint {
        /// Whether that atom may be N. This holds for more than conditional instructions, since
        /// T32 code can be entered inside an IT block.
        may_fall_through: bool,
    },
    /// The code ends after at least one instruction. The program may go on in another region.
    EndOfCode,
    /// The next instruction, which is not counted, is one that no program runs.
    InvalidOpcode,
    /// The code does not hold even one whole instruction.
    #[default]
    NoCode,
}

/// The most instructions that one `IT` makes conditional.
const IT_REACH: u32 = 4;

/// The instruction at the start of `code`; `None` if it is cut short or `isa` is not Arm's.
#[inline]
pub fn decode(code: &[u8], address: u64, isa: Isa) -> Option<Instruction> {
    let word = || code.first_chunk().copied().map(u32::from_le_bytes);
    match isa {
        Isa::A64 => Some(a64::decode(word()?, address)),
        Isa::A32 => Some(a32::decode(word()?, address as u32)),
        Isa::T32 => t32::decode(code, address as u32),
        _ => None,
    }
}

/// Whether any place in `code` at which an instruction could start holds a `WFI` or a `WFE`.
pub fn has_wait(code: &[u8], isa: Isa) -> bool {
    let starts = (0..code.len()).step_by(if isa == Isa::T32 { 2 } else { 4 });
    starts.filter_map(|at| decode(&code[at..], 0, isa)).any(|it| it.kind == InstructionKind::Wait)
}

/// Decodes `code`, which is at `address`, up to the first waypoint.
pub fn scan(code: &[u8], address: u64, isa: Isa, options: Waypoints) -> Scan {
    let code = &code[..code.len().min(u32::MAX as usize)];
    let mut scan = Scan::default();
    let mut left_in_it_block = 0;
    loop {
        let rest = &code[scan.bytes as usize..];
        let Some(mut instruction) = decode(rest, address.wrapping_add(scan.bytes), isa) else {
            let stop =
                if scan.instructions == 0 { StopReason::NoCode } else { StopReason::EndOfCode };
            return Scan { stop, ..scan };
        };
        if instruction.kind == InstructionKind::Invalid {
            return Scan { stop: StopReason::InvalidOpcode, ..scan };
        }
        scan.instructions += 1;
        scan.bytes += u64::from(instruction.size);
        scan.last_size = instruction.size;
        if options.stops_at(instruction.kind) {
            instruction.conditional |= left_in_it_block > 0;
            let unseen_it = isa == Isa::T32 && scan.instructions <= IT_REACH;
            // Some trace units mark a branch to the next instruction as not taken.
            let next = address.wrapping_add(scan.bytes);
            let goes_to_next = instruction.branch == Branch::NONE
                || instruction.target.is_some_and(|target| target.address == next);
            let may_fall_through = instruction.conditional || unseen_it || goes_to_next;
            let stop = StopReason::Waypoint { may_fall_through };
            return Scan { stop, waypoint: instruction, ..scan };
        }
        if isa == Isa::T32 {
            left_in_it_block = t32::it_block_len(rest).unwrap_or(left_in_it_block.max(1) - 1);
        }
    }
}
