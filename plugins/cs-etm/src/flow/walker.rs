//! Turns what a trace says (atoms, addresses, contexts, times) into steps, events and problems.

use std::ops::RangeInclusive;

use hwtrace_plugin_api::{
    Branch, Chunk, Event, EventKind, Host, NO_TIME, Request, Residence, Sink,
};

use super::blocks::BlockGraph;
use super::context::{Context, LookupTime, ResidenceCache};
use super::fast_path::{Atoms, Cursor, FastPath, SkipState};
use super::link::Link;
use super::output::{FlowOutput, LossCause, StepBuffer};
use super::pc::Pc;
use super::returns::ReturnStack;
use crate::isa::{StopReason, Waypoints};
use crate::topology::TraceUnit;

/// The caches and buffers that a decoding thread keeps from one work unit to the next.
pub struct WorkerState<'a> {
    host: Host<'a>,
    /// There is a graph for each set of waypoints, since the set decides where blocks end.
    blocks: Vec<(Waypoints, BlockGraph<'a>)>,
    residences: ResidenceCache,
    steps: StepBuffer,
    wants_time: bool,
    until: u64,
}

impl<'a> WorkerState<'a> {
    pub fn new(request: &Request<'_>, host: Host<'a>) -> Self {
        Self {
            host,
            blocks: Vec::new(),
            residences: ResidenceCache::default(),
            steps: StepBuffer::new(request.batch_len),
            wants_time: request.wants_time != 0,
            until: request.until,
        }
    }
}

/// The address of the next instruction, while the walker has no position in the block graph.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NextAddress {
    Unknown,
    At(Pc),
    /// An exception was taken at this address. Flow resumes here, unless the trace gives another.
    Interrupted(Pc),
}

/// Follows one source's program through one segment of its trace.
pub struct Walker<'w, 'a, 's> {
    pub(super) host: &'w mut Host<'a>,
    pub(super) blocks: &'w mut BlockGraph<'a>,
    pub(super) out: FlowOutput<'w, 's>,
    pub(super) residences: &'w mut ResidenceCache,
    pub(super) unit: &'w TraceUnit,
    pub(super) chunk: &'w Chunk<'w>,
    pub(super) chunk_index: usize,
    wants_time: bool,
    pub(super) until: u64,

    pub(super) at: Link,
    /// Valid only while `at` is [`Link::NONE`].
    pub(super) next_address: NextAddress,
    /// During a loss for lack of code, the surrounding addresses that have no code either.
    pub(super) missing: Option<RangeInclusive<u64>>,

    pub(super) stack: ReturnStack,
    pub(super) has_return_stack: bool,
    /// The loss that cleared `stack`, while the trace unit's own stack may still have entries.
    pub(super) stack_lost_to: Option<LossCause>,
    /// The trace unit's return stack stays empty until the next address.
    pub(super) restarting: bool,

    pub(super) context: Option<Context>,
    /// The host's answer for `context`. It is valid only once there is a context.
    pub(super) residence: Residence,
    pub(super) time: u64,
    pub(super) lookup_time: LookupTime,
    /// The stream position of the bytes that the protocol's decoder was last given.
    pub(super) base: u64,
}

impl<'w, 'a, 's> Walker<'w, 'a, 's> {
    pub fn new(
        worker: &'w mut WorkerState<'a>,
        sink: &'w mut Sink<'s>,
        unit: &'w TraceUnit,
        chunk: &'w Chunk<'w>,
        chunk_index: usize,
    ) -> Self {
        let WorkerState { host, blocks, residences, steps, wants_time, until } = worker;
        let waypoints = unit.config.waypoints();
        let index = blocks.iter().position(|(known, _)| *known == waypoints).unwrap_or_else(|| {
            blocks.push((waypoints, BlockGraph::new(waypoints)));
            blocks.len() - 1
        });
        Self {
            host,
            blocks: &mut blocks[index].1,
            out: FlowOutput::new(sink, steps),
            residences,
            unit,
            chunk,
            chunk_index,
            wants_time: *wants_time,
            until: *until,
            at: Link::NONE,
            next_address: NextAddress::Unknown,
            missing: None,
            stack: ReturnStack::default(),
            has_return_stack: unit.config.features().return_stack,
            stack_lost_to: None,
            restarting: false,
            context: None,
            residence: Residence::default(),
            time: chunk.time,
            lookup_time: LookupTime::default(),
            base: 0,
        }
    }
}

/// The operations that a protocol's decoder calls.
impl Walker<'_, '_, '_> {
    /// Sets the index of the current packet in the bytes being decoded, which locates any problem.
    #[inline]
    pub fn seek(&mut self, index: usize) {
        self.out.position = self.base + index as u64;
    }

    /// Runs a packet loop on the fast path, and takes over the position that it reaches.
    #[inline(always)]
    pub fn with_cursor<const RETURN_STACK: bool, R>(
        &mut self,
        run: impl FnOnce(&mut Cursor<'_, RETURN_STACK>) -> R,
    ) -> R {
        let mut cursor = Cursor {
            edges: &self.blocks.edges,
            returns: &self.blocks.returns,
            targets: self.blocks.targets.view(),
            stack: &mut self.stack,
            steps: self.out.steps.writer(),
            space: self.residence.space,
            at: self.at,
        };
        let result = run(&mut cursor);
        let count = cursor.steps.count;
        self.at = cursor.at;
        self.out.steps.count = count;
        result
    }

    /// Runs a packet loop that skips lost trace. Returns `None` if there is no loss to skip.
    #[inline(always)]
    pub fn with_skip_state<R>(&mut self, run: impl FnOnce(&mut SkipState) -> R) -> Option<R> {
        if !self.out.is_losing() || self.restarting {
            return None;
        }
        let mut skip = SkipState { missing: self.missing.clone(), latest: None };
        let result = run(&mut skip);
        skip.latest.inspect(|&address| self.out.move_loss(address));
        Some(result)
    }

    /// Whether a cursor can take atoms and addresses now.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.at != Link::NONE && !self.restarting
    }

    /// Runs to one waypoint for each atom.
    pub fn atoms(&mut self, mut atoms: Atoms) {
        while !atoms.is_empty() {
            self.out.make_room();
            let Some(link) = self.next_block() else { return };
            if self.blocks.edges[link.edge(atoms.first())].next == Link::NONE {
                atoms = if self.run_unlinked(link, atoms.first()) { atoms.rest() } else { atoms };
            } else if self.has_return_stack {
                atoms = self.with_cursor::<true, _>(|cursor| cursor.atoms(atoms));
            } else {
                atoms = self.with_cursor::<false, _>(|cursor| cursor.atoms(atoms));
            }
        }
    }

    /// Handles an address packet: the next instruction is at `pc`.
    pub fn jump(&mut self, pc: Pc) {
        if self.inferred_pc().is_some_and(|inferred| inferred.address() != pc.address()) {
            self.lose(LossCause::wrong_code(
                "the trace gives an address where the code does not lead",
                self.destination(),
            ));
        }
        if std::mem::take(&mut self.restarting) {
            self.empty_return_stack();
        }
        if self.missing.as_ref().is_some_and(|missing| missing.contains(&pc.address())) {
            return self.out.move_loss(pc.address());
        }
        self.out.end_loss();
        self.missing = None;
        self.set_traced_address(NextAddress::At(pc));
    }

    /// Applies an execution state to the address that the trace has just given.
    pub fn execution_state(&mut self, aarch64: bool) {
        self.leave_graph();
        if self.inferred_pc().is_none()
            && let NextAddress::At(pc) = &mut self.next_address
        {
            *pc = pc.in_state(aarch64);
        }
    }

    /// Switches to `context`. No instruction is decoded before the first context.
    pub fn context(&mut self, context: Context) {
        let before = self.context.replace(context);
        if before.is_some_and(|before| before.exception_level != context.exception_level) {
            self.mark_time_stale();
        }
        self.update_residence(context, before.is_none());
    }

    pub fn cycles(&mut self, cycles: u64) {
        if self.wants_time {
            self.event(Event::new(EventKind::CYCLES, cycles));
        }
    }

    pub fn event(&mut self, event: Event) {
        // Without a context of its own, the host would attribute the event to the previous chunk's.
        if self.context.is_none() {
            self.locate(Context::default());
            self.announce_context();
        }
        self.out.event(event);
    }

    /// The trace unit has emptied its return stack, and pushes nothing until the next address.
    pub fn restart(&mut self) {
        self.take_return();
        self.stack.clear();
        self.restarting = true;
    }
}

impl Walker<'_, '_, '_> {
    pub(super) fn announce_time(&mut self) {
        if self.wants_time && self.time != NO_TIME {
            self.out.event(Event::new(EventKind::TIME, self.time));
        }
    }

    pub(super) fn announce_context(&mut self) {
        self.out.event(Event::new(EventKind::CONTEXT, self.residence.context.0.into()));
    }

    /// Looks `context` up again, and reports it if the host's answer has changed.
    pub(super) fn update_residence(&mut self, context: Context, is_first: bool) {
        let before = self.residence.context;
        self.locate(context);
        if is_first || self.residence.context != before {
            self.leave_graph();
            self.out.split_loss();
            self.missing = None;
            self.announce_context();
        }
    }

    pub(super) fn set_next_address(&mut self, next_address: NextAddress) {
        (self.at, self.next_address) = (Link::NONE, next_address);
    }

    /// Moves to an address that the trace gave, as opposed to one inferred from the code.
    pub(super) fn set_traced_address(&mut self, next_address: NextAddress) {
        self.set_next_address(next_address);
        self.out.steps.count.mark();
    }

    /// Replaces the current block with its address, which stays valid if the context or graph
    /// changes.
    pub(super) fn leave_graph(&mut self) {
        if self.at.is_block() {
            self.set_next_address(NextAddress::At(self.blocks.node(self.at).start));
        }
    }

    /// The start of the block that runs next, if that is known.
    pub fn next_pc(&self) -> Option<Pc> {
        match (self.at, self.next_address) {
            (Link::NONE, NextAddress::At(pc) | NextAddress::Interrupted(pc)) => Some(pc),
            (at, _) => at.is_block().then(|| self.blocks.node(at).start),
        }
    }

    /// The next address, if it was inferred from the code and not just given by the trace.
    pub(super) fn inferred_pc(&self) -> Option<Pc> {
        self.next_pc().filter(|_| self.out.steps.count.is_past_mark())
    }

    pub(super) fn empty_return_stack(&mut self) {
        self.stack.clear();
        self.stack_lost_to = None;
    }

    /// Resolves a pending indirect branch. One that got no address went to the top of the return
    /// stack.
    pub(super) fn take_return(&mut self) {
        if self.at.awaits_target()
            && let Some(pc) = self.stack.pop()
        {
            self.set_traced_address(NextAddress::At(pc));
        }
    }

    /// Whether both the context and the next address are known, so that a block can be looked up.
    pub(super) fn has_position(&self) -> bool {
        self.context.is_some() && self.next_pc().is_some()
    }

    /// The block that runs next. If that is not known, this starts or continues a loss.
    pub(super) fn next_block(&mut self) -> Option<Link> {
        self.take_return();
        if !self.has_position() {
            if !self.out.is_losing() {
                self.lose_without_address();
            }
            return None;
        }
        if let (Link::NONE, Some(pc)) = (self.at, self.next_pc()) {
            self.at = self.blocks.find_target(self.host, &self.residence, pc);
        }
        Some(self.at)
    }

    /// Runs the block at `link`, whose edge is not linked yet. Returns whether that consumed the
    /// atom, which a block that ends with its region does not.
    pub(super) fn run_unlinked(&mut self, link: Link, taken: bool) -> bool {
        let node = *self.blocks.node(link);
        match node.stop {
            StopReason::InvalidOpcode | StopReason::NoCode => self.lose_at(&node),
            StopReason::EndOfCode => {
                self.out.step(self.blocks.edges[link.edge(false)].step);
                self.set_next_address(NextAddress::At(node.end()));
                return false;
            }
            StopReason::Waypoint { may_fall_through: false } if !taken => {
                let branch = node.block.last_address();
                self.lose(LossCause::wrong_code("an unconditional branch was not taken", branch));
            }
            StopReason::Waypoint { .. } => {
                self.out.step(self.blocks.edges[link.edge(taken)].step);
                self.cross_waypoint(link, taken);
            }
        }
        true
    }

    /// Moves past the waypoint of the block at `link`, and links the edge if it always leads there.
    pub(super) fn cross_waypoint(&mut self, link: Link, taken: bool) {
        let (node, edge) = (*self.blocks.node(link), link.edge(taken));
        if self.has_return_stack {
            self.stack.push(self.blocks.returns[edge]);
        }
        let branches = taken && node.block.branch != Branch::NONE;
        let Some(next) = (if branches { node.target } else { Some(node.end()) }) else {
            self.at = link.after_indirect();
            self.blocks.edges[edge].next = self.at;
            return;
        };
        self.at = self.blocks.find(self.host, &self.residence, next);
        // An edge into another region stays unlinked. Processes that share this region may map
        // different code at the target.
        if self.blocks.node(self.at).block.region == node.block.region {
            self.blocks.edges[edge].next = self.at;
        }
    }
}
