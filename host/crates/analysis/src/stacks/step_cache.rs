//! What stacks need to know about each step, computed once.

use hwtrace_plugin_api::{Block, NO_ADDRESS, Step};
use hwtrace_program::isa::a64::Idioms;
use rustc_hash::FxHashMap;

use super::functions::ResolvedAddress;
use super::pending::{Cause, PendingTransfer};
use super::rules::SharedState;
use crate::flow::TransferKind;

/// Values for [`StepSummary`] that equal no function's id, and so stop the fast loop.
const SLOW_PATH: u32 = u32::MAX;
const CHANGES_STACK: u32 = u32::MAX - 1;

/// What the fast loop reads: the ids of the functions in which a step starts and ends. The stack
/// does not change while each `starts_in` equals the previous step's `ends_in`.
#[derive(Clone, Copy)]
pub(super) struct StepSummary {
    pub starts_in: u32,
    pub ends_in: u32,
    pub instructions: u32,
}

const UNSEEN: StepSummary = StepSummary { starts_in: SLOW_PATH, ends_in: 0, instructions: 0 };

/// How a step starts and ends, which is read only when the stack changes.
#[derive(Clone, Copy, Default)]
pub(super) struct StepEnds {
    pub start: ResolvedAddress,
    pub pending: PendingTransfer,
}

/// Indexed by step.
#[derive(Default)]
pub(super) struct StepCache {
    pub summaries: Vec<StepSummary>,
    pub ends: Vec<StepEnds>,
    /// For a block that spans several functions, the start and instruction count of each part.
    parts: FxHashMap<Step, Vec<(ResolvedAddress, u32)>>,
}

impl StepCache {
    pub fn resize(&mut self, blocks: usize) {
        self.summaries.resize(2 * blocks, UNSEEN);
        self.ends.resize(2 * blocks, StepEnds::default());
    }

    /// Whether a step needs [`learn`](Self::learn), because it is new or spans several functions.
    #[inline]
    pub fn needs_slow_path(&self, step: Step) -> bool {
        self.summaries[step.0 as usize].starts_in == SLOW_PATH
    }

    /// Caches a step. Returns the parts of its block if it spans several functions.
    #[cold]
    pub fn learn(
        &mut self,
        step: Step,
        block: &Block,
        shared: &mut SharedState<'_>,
    ) -> &[(ResolvedAddress, u32)] {
        let place = step.0 as usize;
        if self.summaries[place].instructions == 0 {
            let idioms = Idioms::of(shared.machine.mapping_of(block.region), block.isa);
            let (mut parts, pending) = (parts(block, shared), transfer_out_of(step, block, idioms));
            parts[0].0.follows_no_call = idioms.follows_no_call(block.start);
            let (start, last) = (parts[0].0, parts[parts.len() - 1].0);
            let stays = pending.is_direct_jump_or_none();
            self.ends[place] = StepEnds { start, pending };
            self.summaries[place] = StepSummary {
                starts_in: if parts.len() == 1 { start.function.0 } else { SLOW_PATH },
                ends_in: if stays { last.function.0 } else { CHANGES_STACK },
                instructions: block.instructions,
            };
            self.parts.extend((parts.len() > 1).then_some((step, parts)));
        }
        self.parts.get(&step).map_or(&[], Vec::as_slice)
    }
}

fn parts(block: &Block, shared: &mut SharedState<'_>) -> Vec<(ResolvedAddress, u32)> {
    let mapping = shared.machine.mapping_of(block.region);
    let start = shared.functions.resolve(mapping, block.start);
    if shared.functions[start.function].symbol.is_some_and(|symbol| block.end <= symbol.end) {
        return vec![(start, block.instructions)];
    }
    let mut parts = vec![(start, 0)];
    for address in shared.machine.instruction_addresses(block) {
        let to = shared.functions.resolve(mapping, address);
        match parts.last_mut().filter(|(last, _)| last.function == to.function) {
            Some((_, instructions)) => *instructions += 1,
            None => parts.push((to, 1)),
        }
    }
    parts
}

/// The transfer that ends a step, corrected for the idioms whose branches are not what they seem.
fn transfer_out_of(step: Step, block: &Block, idioms: Idioms<'_>) -> PendingTransfer {
    use TransferKind::{Call, Jump, Return};
    let next = block.end;
    let Some(kind) = TransferKind::of(step, block) else {
        return PendingTransfer { cause: Cause::FallThrough, next, target: next };
    };
    let target = kind.direct_target(block);
    let cause = match kind {
        Jump | Return if target == NO_ADDRESS && idioms.ends_switch(block.last_address()) => {
            Cause::StackSwitch
        }
        Return if idioms.is_return_stub(block.start) => Cause::StackSwitch,
        Call if idioms.skips_endless_loop(next, target) => Cause::Transfer(Jump),
        Call if idioms.calls_scheduler(next) => Cause::SchedulerCall,
        _ => Cause::Transfer(kind),
    };
    PendingTransfer { cause, next, target }
}
