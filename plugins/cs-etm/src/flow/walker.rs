//! Turns what a trace says (atoms, addresses, contexts, times) into steps, events and problems.

use std::ops::RangeInclusive;

use hwtrace_plugin_api::{
    Chunk, Event, EventKind, Host, NO_TIME, Product, Request, Residence, Sink,
};

use super::atoms::Atoms;
use super::blocks::{BlockReader, PlacedLink};
use super::context::{Context, LookupTime, ResidenceCache};
use super::graph::{GraphKind, Graphs};
use super::link::{Edge, Link};
use super::node::Node;
use super::output::{FlowOutput, LossCause, StepBuffer};
use super::pc::Pc;
use super::returns::ReturnStack;
use crate::isa::StopReason;
use crate::topology::TraceUnit;

/// The caches and buffers that a decoding thread keeps from one work unit to the next.
pub struct WorkerState<'a> {
    host: Host<'a>,
    graphs: &'a Graphs,
    /// One for each kind of graph.
    blocks: Vec<BlockReader<'a>>,
    is_relative: bool,
    residences: ResidenceCache,
    steps: StepBuffer,
    wants_time: bool,
    until: u64,
}

impl<'a> WorkerState<'a> {
    pub fn new(request: &Request<'_>, host: Host<'a>, graphs: &'a Graphs) -> Self {
        Self {
            host,
            graphs,
            blocks: Vec::new(),
            is_relative: request.product == Product::RELATIVE_FLOW,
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
    pub(super) blocks: &'w mut BlockReader<'a>,
    pub(super) out: FlowOutput<'w, 's>,
    pub(super) residences: &'w mut ResidenceCache,
    pub(super) unit: &'w TraceUnit,
    pub(super) chunk: &'w Chunk<'w>,
    pub(super) chunk_index: usize,
    pub(super) wants_time: bool,
    pub(super) until: u64,

    pub(super) at: Link,
    /// While `at` is [`Link::INDIRECT`], the block that ends in that branch.
    pub(super) last_block: PlacedLink,
    /// Valid only while `at` is [`Link::NONE`].
    pub(super) next_address: NextAddress,
    /// During a loss for lack of code, the surrounding addresses that have no code either.
    pub(super) missing: Option<RangeInclusive<u64>>,

    pub(super) stack: ReturnStack,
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
        let WorkerState { host, graphs, blocks, is_relative, residences, steps, wants_time, until } =
            worker;
        let has_return_stack = unit.config.features().return_stack;
        let kind = GraphKind { waypoints: unit.config.waypoints(), has_return_stack };
        let index = blocks.iter().position(|known| known.kind == kind).unwrap_or_else(|| {
            blocks.push(BlockReader::new(graphs, kind, *is_relative));
            blocks.len() - 1
        });
        blocks[index].limit_memory();
        Self {
            host,
            blocks: &mut blocks[index],
            out: FlowOutput::new(sink, steps),
            residences,
            unit,
            chunk,
            chunk_index,
            wants_time: *wants_time,
            until: *until,
            at: Link::NONE,
            last_block: PlacedLink::NONE,
            next_address: NextAddress::Unknown,
            missing: None,
            stack: ReturnStack::new(),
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

    /// Runs to one waypoint for each atom.
    pub fn atoms(&mut self, mut atoms: Atoms) {
        while !atoms.is_empty() {
            if !self.at.is_block() && self.next_link().is_none() {
                return;
            }
            let step = self.at.step(atoms.first());
            match self.blocks.edges.view().get(step) {
                Edge::UNLINKED if !self.run_unlinked(step.taken()) => continue,
                Edge::UNLINKED => {}
                edge => {
                    self.out.step(step);
                    self.cross(edge);
                }
            }
            atoms = atoms.skip(1);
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
        self.leave_graph(self.residence.space);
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
        let before = self.residence;
        self.locate(context);
        if is_first || self.residence.context != before.context {
            self.leave_graph(before.space);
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
        self.out.has_run_since_address = false;
    }

    /// Replaces the current block with its address in `space`, which stays valid in any context.
    fn leave_graph(&mut self, space: u32) {
        if self.at.is_block() {
            let node = self.blocks.node(PlacedLink { link: self.at, space });
            self.set_next_address(NextAddress::At(node.start()));
        }
    }

    fn placed(&self, link: Link) -> PlacedLink {
        PlacedLink { link, space: self.residence.space }
    }

    /// The start of the block that runs next, if that is known.
    pub fn next_pc(&self) -> Option<Pc> {
        match (self.at, self.next_address) {
            (Link::NONE, NextAddress::At(pc) | NextAddress::Interrupted(pc)) => Some(pc),
            (at, _) => at.is_block().then(|| self.blocks.node(self.placed(at)).start()),
        }
    }

    /// The next address, if it was inferred from the code and not just given by the trace.
    pub(super) fn inferred_pc(&self) -> Option<Pc> {
        self.out.has_run_since_address.then(|| self.next_pc()).flatten()
    }

    pub(super) fn empty_return_stack(&mut self) {
        self.stack.clear();
        self.stack_lost_to = None;
    }

    /// Resolves a pending indirect branch. One that got no address went to the top of the return
    /// stack.
    pub(super) fn take_return(&mut self) {
        if self.at.awaits_target()
            && let Some(call) = self.stack.pop()
        {
            let pc = self.blocks.return_address(self.host, &self.residence, call);
            self.set_traced_address(NextAddress::At(pc));
        }
    }

    /// Whether both the context and the next address are known, so that a block can be looked up.
    pub(super) fn has_position(&self) -> bool {
        let has_address = self.at == Link::NONE && self.next_address != NextAddress::Unknown;
        self.context.is_some() && (self.at.is_block() || has_address)
    }

    /// Looks up the block that runs next. If its address is not known, this starts or continues a
    /// loss. The link is [`Link::NONE`] if the code there cannot run.
    fn next_link(&mut self) -> Option<Link> {
        self.take_return();
        if !self.has_position() {
            if !self.out.is_losing() {
                self.lose_without_address();
            }
            return None;
        }
        if self.at == Link::NONE {
            let pc = self.next_pc()?;
            self.next_address = NextAddress::At(pc);
            self.at = self.blocks.find(self.host, &self.residence, pc);
        }
        Some(self.at)
    }

    /// The block that runs next. If that is not known, this starts or continues a loss.
    pub(super) fn next_block(&mut self) -> Option<Node> {
        Some(match self.next_link()? {
            Link::NONE => self.scan(self.next_pc()?, u64::MAX),
            link => self.blocks.node(self.placed(link)),
        })
    }

    pub(super) fn scan(&mut self, pc: Pc, len: u64) -> Node {
        self.blocks.scan(self.host, &self.residence, pc, len)
    }

    /// Runs the next block, whose edge is not linked. Returns whether that consumed the atom, which
    /// a block that ends with its region does not.
    pub(super) fn run_unlinked(&mut self, taken: bool) -> bool {
        let Some(node) = self.next_block() else { return true };
        match node.stop {
            StopReason::InvalidOpcode | StopReason::NoCode => self.lose_at(&node),
            StopReason::EndOfCode => {
                self.out.step(node.link.step(false));
                self.set_next_address(NextAddress::At(node.end()));
                return false;
            }
            StopReason::Waypoint { .. } if !node.takes_atom(taken) => {
                let branch = node.block.last_address();
                self.lose(LossCause::wrong_code("an unconditional branch was not taken", branch));
            }
            StopReason::Waypoint { .. } => {
                self.out.step(node.link.step(taken));
                self.cross_waypoint(&node, taken);
            }
        }
        true
    }

    /// Moves past the waypoint of `node`, which is the current block.
    pub(super) fn cross_waypoint(&mut self, node: &Node, taken: bool) {
        let edge = self.blocks.link(self.host, &self.residence, node.link.step(taken));
        self.cross(edge);
        if let Some(pc) = node.successor(taken) {
            self.next_address = NextAddress::At(pc);
        }
    }

    #[inline]
    fn cross(&mut self, edge: Edge) {
        self.last_block = self.placed(self.at);
        if edge.pushes() {
            self.stack.push(self.last_block);
        }
        self.at = edge.next();
    }
}
