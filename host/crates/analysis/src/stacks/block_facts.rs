//! What stacks need to know about each block, worked out once for all threads.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use hwtrace_engine::Input;
use hwtrace_plugin_api::{Block, BlockMap, NO_ADDRESS, Step};
use hwtrace_program::isa::a64::Idioms;
use hwtrace_program::lock;
use hwtrace_program::machine::Mapping;

use super::functions::{FunctionId, FunctionKind, Functions, ResolvedAddress};
use super::pending::{Cause, PendingTransfer};
use crate::flow::TransferKind;
use crate::function_finder::FunctionFinder;

/// Three counts in one word, so that a step costs one load and one addition: the steps that may
/// leave their function, all steps, and their instructions.
#[derive(Clone, Copy, Default)]
pub(super) struct StepTally(pub u32);

impl StepTally {
    /// The most steps that can be added up, and the most instructions that each can have.
    pub const MAX: usize = 255;

    #[inline(always)]
    pub fn exits(self) -> usize {
        self.0 as u8 as usize
    }

    #[inline(always)]
    pub fn steps(self) -> usize {
        (self.0 >> 8) as u8 as usize
    }

    #[inline(always)]
    pub fn instructions(self) -> u32 {
        self.0 >> 16
    }
}

/// How a block ends when its branch is taken. Any other way makes it an [`OddBlock`].
pub(super) mod ending {
    pub const CALL: u8 = 0;
    pub const RETURN: u8 = 1;
    pub const JUMP: u8 = 2;
    pub const FALL_THROUGH: u8 = 3;
    pub const ODD: u8 = 4;
}

/// One block. Threads that learn it at once write the same values, and its tallies last. Addresses
/// are the block's own, before any slide.
#[derive(Default)]
pub(super) struct BlockFacts {
    start: AtomicU64,
    region: AtomicU32,
    function: AtomicU32,
    /// From `start`; [`INDIRECT`] if the code does not give it.
    target: AtomicI32,
    len: AtomicU16,
    ending: AtomicU8,
    /// The number of the function's kind, and the two flags below.
    flags: AtomicU8,
}

const INDIRECT: i32 = i32::MIN;
const IS_ENTRY: u8 = 0x40;
const FOLLOWS_NO_CALL: u8 = 0x80;

impl BlockFacts {
    fn copy(&self) -> Self {
        Self {
            start: self.start.load(Relaxed).into(),
            region: self.region.load(Relaxed).into(),
            function: self.function.load(Relaxed).into(),
            target: self.target.load(Relaxed).into(),
            len: self.len.load(Relaxed).into(),
            ending: self.ending.load(Relaxed).into(),
            flags: self.flags.load(Relaxed).into(),
        }
    }

    #[inline(always)]
    pub fn region(&self) -> u32 {
        self.region.load(Relaxed)
    }

    #[inline(always)]
    pub fn start(&self, slide: u64) -> ResolvedAddress {
        let flags = self.flags.load(Relaxed);
        ResolvedAddress {
            address: self.start.load(Relaxed).wrapping_add(slide),
            function: FunctionId(self.function.load(Relaxed)),
            kind: FunctionKind::from_number(flags & !(IS_ENTRY | FOLLOWS_NO_CALL)),
            is_entry: flags & IS_ENTRY != 0,
            follows_no_call: flags & FOLLOWS_NO_CALL != 0,
        }
    }

    /// One of the constants in [`ending`].
    #[inline(always)]
    pub fn ending(&self, step: Step) -> u8 {
        let ending = self.ending.load(Relaxed);
        if step.taken() || ending == ending::ODD { ending } else { ending::FALL_THROUGH }
    }

    /// The transfer out of it, given its [`ending`](Self::ending), which must not be odd.
    #[inline(always)]
    pub fn exit(&self, ending: u8, slide: u64) -> PendingTransfer {
        let start = self.start.load(Relaxed).wrapping_add(slide);
        let next = start.wrapping_add(self.len.load(Relaxed).into());
        let branch = |kind| {
            let offset = self.target.load(Relaxed);
            let target = if offset == INDIRECT {
                NO_ADDRESS
            } else {
                start.wrapping_add_signed(offset.into())
            };
            PendingTransfer { cause: Cause::Transfer(kind), next, target }
        };
        match ending {
            ending::CALL => branch(TransferKind::Call),
            ending::RETURN => PendingTransfer::at(Cause::Transfer(TransferKind::Return), next),
            ending::JUMP => branch(TransferKind::Jump),
            _ => PendingTransfer::falling_to(next),
        }
    }
}

/// Consecutive instructions of a block that are in one function.
#[derive(Clone, Copy)]
pub(super) struct FunctionPart {
    pub start: ResolvedAddress,
    pub instructions: u32,
    /// With `--inline`, the innermost function, and whether this part is where a call of it starts.
    pub inlined: Option<(FunctionId, bool)>,
}

/// A block that spans several functions, that starts an inlined call, or that does not fit in a
/// [`BlockFacts`].
pub(super) struct OddBlock {
    pub parts: Vec<FunctionPart>,
    /// The transfer out of it, by whether its branch is taken.
    pub exits: [PendingTransfer; 2],
}

/// The table is flat, since a [`BlockMap`] would double the cost of a step. To grow it is copied, and
/// what other threads still add to the old one is just learnt again.
#[derive(Clone, Default)]
pub(super) struct FactTable {
    /// A [`StepTally`] for each step, which is 0 until its block is learnt. Every step reads these
    /// and few read the rest, so they have cache lines to themselves.
    pub tallies: Arc<[AtomicU32]>,
    /// By block id.
    pub facts: Arc<[BlockFacts]>,
}

impl FactTable {
    fn grown(&self, blocks: usize) -> Self {
        // The tallies are copied first, so a block that has them also has its facts.
        let tally = |step| self.tallies.get(step).map_or(0, |it: &AtomicU32| it.load(Acquire));
        let tallies = (0..2 * blocks).map(|step| tally(step).into()).collect();
        let facts = |id| self.facts.get(id).map(BlockFacts::copy).unwrap_or_default();
        Self { tallies, facts: (0..blocks).map(facts).collect() }
    }
}

/// One thread's shortcut to [`Functions::resolve`], for as long as code stays in one function.
#[derive(Clone, Default)]
pub(super) struct FunctionCache {
    finder: FunctionFinder,
    /// A mapping's id and the start of a symbol in it, and some address in that symbol.
    last: Option<((u32, Option<u64>), ResolvedAddress)>,
}

impl FunctionCache {
    /// Also gives the addresses around `address` that are known to be in the same function.
    pub fn resolve<'a>(
        &mut self,
        functions: &Functions<'a>,
        mapping: Option<&'a Mapping>,
        address: u64,
    ) -> (ResolvedAddress, Range<u64>) {
        let Some(mapped) = mapping else { return (functions.resolve(None, address), 0..u64::MAX) };
        let (start, known) = self.finder.at(mapped, address);
        self.last.take_if(|(key, _)| *key != (mapped.id, start));
        let resolve = || ((mapped.id, start), functions.resolve(mapping, address));
        let (_, last) = *self.last.get_or_insert_with(resolve);
        (ResolvedAddress { address, is_entry: start == Some(address), ..last }, known)
    }
}

/// What all threads know of the code.
pub(super) struct CodeFacts<'a> {
    pub input: &'a Input<'a>,
    pub functions: Functions<'a>,
    table: Mutex<FactTable>,
    odd: BlockMap<Box<OddBlock>>,
    /// With `--inline`, the innermost function of each block that has DWARF and is not odd.
    pub innermost: Option<BlockMap<FunctionId>>,
}

impl<'a> CodeFacts<'a> {
    pub fn new(input: &'a Input<'a>) -> Self {
        let (functions, table, odd) = Default::default();
        let innermost = input.machine.mappings().any(|it| it.shows_inlined).then(BlockMap::default);
        Self { input, functions, table, odd, innermost }
    }

    /// A table with room for every block so far.
    pub fn table(&self) -> FactTable {
        let (mut table, blocks) = (lock(&self.table), self.input.blocks.count());
        if table.facts.len() < blocks {
            *table = table.grown(2 * blocks);
        }
        table.clone()
    }

    pub fn odd(&self, step: Step) -> &OddBlock {
        self.odd.get(step.block()).expect("the block is odd")
    }

    /// Adds a step's block to `table`.
    pub fn learn(&self, step: Step, table: &FactTable, finder: &mut FunctionCache) {
        let (block, facts) = (&self.input.blocks[step], &table.facts[step.block() as usize]);
        let mapping = self.input.machine.mapping_of(block.region);
        let idioms = Idioms::of(mapping, block.isa);
        let exits = [false, true].map(|taken| exit(Step::new(step.block(), taken), block, idioms));
        let (start, known) = finder.resolve(&self.functions, mapping, block.start);
        let inlining = mapping.filter(|it| it.inlined_at(block.start).1 != u64::MAX);
        let whole = [FunctionPart { start, instructions: block.instructions, inlined: None }];
        let parts: Cow<'_, [_]> = match inlining.is_none() && block.end <= known.end {
            true => whole.as_slice().into(),
            false => self.parts(block, mapping, inlining).into(),
        };
        let inlined = parts[0].inlined;

        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let flags = flag(start.is_entry, IS_ENTRY)
            | flag(idioms.follows_no_call(block.start), FOLLOWS_NO_CALL);
        let (len, taken) = (u16::try_from(block.end - block.start), exits[1]);
        let target = match taken.target {
            NO_ADDRESS => Some(INDIRECT),
            target => i32::try_from(target.wrapping_sub(block.start) as i64)
                .ok()
                .filter(|&it| it != INDIRECT),
        };
        let starts_inlined = inlined.is_some_and(|(_, is_call)| is_call);
        let fits =
            parts.len() == 1 && !starts_inlined && block.instructions as usize <= StepTally::MAX;
        let ending = match taken.cause {
            _ if !fits || len.is_err() || target.is_none() => ending::ODD,
            Cause::Transfer(TransferKind::Call) => ending::CALL,
            Cause::Transfer(TransferKind::Return) => ending::RETURN,
            Cause::Transfer(TransferKind::Jump) => ending::JUMP,
            Cause::FallThrough => ending::FALL_THROUGH,
            _ => ending::ODD,
        };
        if ending == ending::ODD {
            self.odd
                .get_or_init(step.block(), || Box::new(OddBlock { parts: parts.into(), exits }));
        } else if let Some((innermost, (function, _))) = self.innermost.as_ref().zip(inlined) {
            innermost.get_or_init(step.block(), || function);
        }
        facts.start.store(block.start, Relaxed);
        facts.region.store(block.region, Relaxed);
        facts.function.store(start.function.0, Relaxed);
        facts.target.store(target.unwrap_or_default(), Relaxed);
        facts.len.store(len.unwrap_or_default(), Relaxed);
        facts.ending.store(ending, Relaxed);
        facts.flags.store(start.kind as u8 | flags, Relaxed);
        for (tally, exit) in table.tallies[2 * step.block() as usize..].iter().zip(exits) {
            let stays =
                || exit.is_direct_jump_or_none() && self.is_in_function(exit.target, block, &known);
            let (exits, instructions) = match ending {
                ending::ODD => (1, 0),
                _ => (u32::from(!stays()), block.instructions),
            };
            tally.store(exits | 1 << 8 | instructions << 16, Release);
        }
    }

    /// Whether `address` is in the same function and the same region as the start of `block`,
    /// whose symbol is `known` to have some addresses.
    fn is_in_function(&self, address: u64, block: &Block, known: &Range<u64>) -> bool {
        let machine = &self.input.machine;
        let region = machine.start_of(block.region).zip(machine.last_of(block.region));
        let symbol = |address| Some(machine.mapping_of(block.region)?.symbol(address)?.start);
        let inlined = |address| Some(machine.mapping_of(block.region)?.inlined_at(address).0?.id());
        region.is_some_and(|(start, last)| (start..=last).contains(&address))
            && (known.contains(&address) || symbol(address) == symbol(block.start))
            && inlined(address) == inlined(block.start)
    }

    /// `inlining` is the block's mapping if that has inlined calls to show.
    fn parts(
        &self,
        block: &Block,
        mapping: Option<&'a Mapping>,
        inlining: Option<&'a Mapping>,
    ) -> Vec<FunctionPart> {
        let symbol = mapping.and_then(|mapping| mapping.symbol(block.start));
        if inlining.is_none() && symbol.is_some_and(|symbol| block.end <= symbol.end) {
            let start = self.functions.resolve_in(mapping, symbol, block.start);
            return vec![FunctionPart { start, instructions: block.instructions, inlined: None }];
        }
        let mut parts: Vec<FunctionPart> = Vec::new();
        for address in self.input.machine.instruction_addresses(block) {
            let start = self.functions.resolve(mapping, address);
            let innermost = inlining.map(|it| self.add_inlined_calls(it, start, &mut parts));
            let goes_on = |last: &&mut FunctionPart| {
                (last.start.function, last.inlined.map(|it| it.0)) == (start.function, innermost)
            };
            match parts.last_mut().filter(goes_on) {
                Some(last) => last.instructions += 1,
                None => {
                    let inlined = innermost.map(|function| (function, false));
                    parts.push(FunctionPart { start, instructions: 1, inlined });
                }
            }
        }
        parts
    }

    /// Adds an empty part for each inlined call that begins at `start`, the outermost first. Returns
    /// the innermost function there.
    fn add_inlined_calls(
        &self,
        mapping: &'a Mapping,
        start: ResolvedAddress,
        parts: &mut Vec<FunctionPart>,
    ) -> FunctionId {
        let (functions, first) = (&self.functions, parts.len());
        let innermost = functions.inlined_in(start.function, mapping.inlined_at(start.address).0);
        let begins_here = |&id: &FunctionId| {
            let entry = functions[id].inlined.map(|(call, _)| call.entry());
            entry.is_some() && entry == mapping.link_address(start.address)
        };
        let part = |id| FunctionPart { start, instructions: 0, inlined: Some((id, true)) };
        parts.extend(functions.outwards(innermost).filter(begins_here).map(part));
        parts[first..].reverse();
        innermost
    }
}

/// The transfer that ends a step, corrected for the idioms whose branches are not what they seem.
fn exit(step: Step, block: &Block, idioms: Idioms<'_>) -> PendingTransfer {
    use TransferKind::{Call, Jump, Return};
    let next = block.end;
    let Some(kind) = TransferKind::of(step, block) else {
        return PendingTransfer::falling_to(next);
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
