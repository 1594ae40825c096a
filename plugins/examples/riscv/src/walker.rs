//! Follows the code as far as the messages say, and passes on its blocks.

use std::collections::{HashMap, VecDeque};

use hwtrace_plugin_api::*;

use crate::isa::{Instruction, isa_of};
use crate::message::{Progress, Target};

/// More returns than any encoder remembers.
const STACK_DEPTH: usize = 64;
/// Code that runs this many blocks with no conditional branch is taken to be an endless loop.
const MAX_BLOCKS_PER_BRANCH: u64 = 1 << 12;

/// Why the flow cannot be followed, and the address where that showed.
pub type Fault = (ProblemKind, &'static str, u64);

pub struct Walker<'a> {
    host: Host<'a>,
    xlen: u8,
    batch_len: usize,
    residence: Residence,
    /// Whole blocks and their ids, by address space and address.
    blocks: HashMap<(u32, u64), (Block, u32)>,
    steps: Vec<Step>,
    /// [`NO_ADDRESS`] after a branch whose target the code does not give.
    pub pc: u64,
    /// The last address that a message gave.
    reference: u64,
    /// What to add to the next count: more for a full counter, less for what histories have covered.
    pub count_offset: i64,
    returns: VecDeque<u64>,
}

impl<'a> Walker<'a> {
    pub fn new(host: Host<'a>, xlen: u8, batch_len: usize) -> Self {
        let (residence, blocks, steps, returns) = Default::default();
        let (pc, reference, count_offset) = (NO_ADDRESS, 0, 0);
        Self {
            host,
            xlen,
            batch_len,
            residence,
            blocks,
            steps,
            pc,
            reference,
            count_offset,
            returns,
        }
    }

    /// Starts afresh at a sync point. Nothing may carry over, since a unit can start here.
    pub fn sync(&mut self, address: u64, who: &Whereabouts, sink: &mut Sink<'_>) {
        self.residence = self.host.locate(who);
        self.event(Event::new(EventKind::CONTEXT, self.residence.context.0.into()), sink);
        (self.pc, self.reference, self.count_offset) = (address, address, 0);
        self.returns.clear();
    }

    pub fn flush(&mut self, sink: &mut Sink<'_>) {
        sink.steps(self.steps.as_slice().into());
        self.steps.clear();
    }

    pub fn event(&mut self, event: Event, sink: &mut Sink<'_>) {
        self.flush(sink);
        sink.event(&event);
    }

    pub fn follow(&mut self, progress: Progress, sink: &mut Sink<'_>) -> Result<(), Fault> {
        let count = progress.count.checked_add_signed(std::mem::take(&mut self.count_offset));
        let count = count.ok_or(self.mismatch())?;
        // A count can stand for any number of turns of a loop that has no conditional branch.
        if count > MAX_BLOCKS_PER_BRANCH {
            self.event(Event::new(EventKind::REPEAT, count), sink);
        }
        self.walk(Some(count), progress.history, progress.ends_taken, sink)?;
        // An exception comes after the steps that ran, with the address that it returns to.
        if progress.branch_type != 0 {
            let kind =
                if progress.branch_type == 3 { EventKind::INTERRUPT } else { EventKind::FAULT };
            self.event(Event::new(kind, 0).at(self.pc), sink);
        }
        if let Target::Relative(difference) = progress.target {
            self.reference ^= difference;
            self.pc = self.reference;
        }
        Ok(())
    }

    /// Runs `count` 16-bit units of code, or with `None` up to the last branch of `history`.
    pub fn walk(
        &mut self,
        mut count: Option<u64>,
        history: u64,
        ends_taken: bool,
        sink: &mut Sink<'_>,
    ) -> Result<(), Fault> {
        let (mut outcomes, mut since_branch) = (history.checked_ilog2().unwrap_or(0), 0);
        while count.map_or(outcomes > 0, |count| count > 0) {
            let (block, id) = self.block(count)?;
            let len = (block.end - block.start) / 2;
            match &mut count {
                Some(count) => *count -= len,
                None if since_branch > MAX_BLOCKS_PER_BRANCH => return Err(self.mismatch()),
                None => {
                    (self.count_offset, since_branch) =
                        (self.count_offset - len as i64, since_branch + 1)
                }
            }
            let taken = match block.flags & BLOCK_CONDITIONAL {
                0 => block.branch != Branch::NONE,
                _ if outcomes == 0 => ends_taken && count == Some(0),
                _ => {
                    (outcomes, since_branch) = (outcomes - 1, 0);
                    history >> outcomes & 1 == 1
                }
            };
            self.take(&block, Step::new(id, taken), sink);
        }
        if outcomes > 0 { Err(self.mismatch()) } else { Ok(()) }
    }

    fn take(&mut self, block: &Block, step: Step, sink: &mut Sink<'_>) {
        self.steps.push(step);
        if self.steps.len() >= self.batch_len {
            self.flush(sink);
        }
        if block.branch == Branch::CALL {
            self.returns.truncate(STACK_DEPTH - 1);
            self.returns.push_front(block.end);
        }
        self.pc = match block.branch {
            _ if !step.taken() => block.end,
            // An encoder may leave out a return to where its call came from.
            Branch::RETURN => self.returns.pop_front().unwrap_or(NO_ADDRESS),
            _ if block.flags & BLOCK_INDIRECT != 0 => NO_ADDRESS,
            _ => block.target,
        };
    }

    fn mismatch(&self) -> Fault {
        (ProblemKind::WRONG_CODE, "the trace does not fit the code", self.pc)
    }

    /// The block at `pc`, cut short if it has more than `count` 16-bit units.
    fn block(&mut self, count: Option<u64>) -> Result<(Block, u32), Fault> {
        let (key, room) = ((self.residence.space, self.pc), count.map_or(u64::MAX, |it| 2 * it));
        if let Some(&known) = self.blocks.get(&key).filter(|(it, _)| it.end - it.start <= room) {
            return Ok(known);
        }
        if self.pc == NO_ADDRESS {
            return Err(self.mismatch());
        }
        let (start, region) = (self.pc, self.host.region(self.residence.context, self.pc));
        let code = region.code.get((start - region.start) as usize..).unwrap_or_default();
        let mut block = Block {
            start,
            end: start,
            region: region.id,
            isa: isa_of(self.xlen),
            ..Block::default()
        };
        while block.branch == Branch::NONE
            && block.end - start < room
            && let Some(next) = Instruction::read(&code[(block.end - start) as usize..], self.xlen)
        {
            block.target = next.offset.map_or(0, |offset| block.end.wrapping_add_signed(offset));
            block.end += u64::from(next.size);
            (block.instructions, block.last_size) = (block.instructions + 1, next.size);
            block.branch = next.branch;
            if next.is_conditional {
                block.flags = BLOCK_CONDITIONAL;
            } else if next.branch != Branch::NONE && next.offset.is_none() {
                block.flags = BLOCK_INDIRECT;
            }
        }
        if block.instructions == 0 {
            return Err((ProblemKind::NO_CODE, "", start));
        }
        if block.end - start > room {
            return Err(self.mismatch());
        }
        let defined = (block, self.host.define_block(&block));
        if block.branch != Branch::NONE {
            self.blocks.insert(key, defined);
        }
        Ok(defined)
    }
}
