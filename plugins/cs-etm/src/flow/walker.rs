//! Turns what a trace says (atoms, addresses, contexts, times) into steps, events and problems.

use std::ops::RangeInclusive;

use hwtrace_plugin_api::{Branch, Chunk, Event, EventKind, Host, NO_TIME, Residence, Sink};

use super::blocks::{Blocks, Exit, Link};
use super::context::Residences;
use super::dating::Dating;
use super::output::Output;
use super::returns::ReturnStack;
use super::{Atoms, Cause, Context, Cursor, Drift, Pc, Track, Workspace};
use crate::topology::TraceUnit;

/// Where the program is while the walk is outside the graph.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aside {
    Unknown,
    At(Pc),
    /// An exception will return here, and flow goes on here unless the trace says otherwise.
    Interrupted(Pc),
}

/// Follows one source through one chunk.
pub struct Walker<'w, 'a, 's> {
    pub(super) host: &'w mut Host<'a>,
    pub(super) blocks: &'w mut Blocks<'a>,
    pub(super) out: Output<'w, 's>,
    pub(super) residences: &'w mut Residences,
    pub(super) unit: &'w TraceUnit,
    pub(super) chunk: &'w Chunk<'w>,
    pub(super) chunk_index: usize,
    wants_time: bool,
    pub(super) until: u64,

    pub(super) at: Link,
    /// Holds when `at` is [`Link::NONE`].
    pub(super) aside: Aside,
    /// The addresses around a loss that have no code either.
    pub(super) missing: Option<RangeInclusive<u64>>,

    pub(super) stack: ReturnStack,
    pub(super) has_return_stack: bool,
    /// What made us forget entries that the trace unit may still have.
    pub(super) stack_lost_to: Option<Cause>,
    /// The trace unit's return stack stays empty until the next address.
    pub(super) restarting: bool,

    pub(super) context: Option<Context>,
    /// Holds once there is a `context`.
    pub(super) home: Residence,
    pub(super) time: u64,
    pub(super) dating: Dating,
    /// The stream position of the bytes that the protocol was last given.
    pub(super) base: u64,
}

impl<'w, 'a, 's> Walker<'w, 'a, 's> {
    pub fn new(
        workspace: &'w mut Workspace<'a>,
        sink: &'w mut Sink<'s>,
        unit: &'w TraceUnit,
        chunk: &'w Chunk<'w>,
        chunk_index: usize,
    ) -> Self {
        let Workspace { host, blocks, residences, steps, wants_time, until } = workspace;
        let waypoints = unit.config.waypoints();
        let index = blocks.iter().position(|(known, _)| *known == waypoints).unwrap_or_else(|| {
            blocks.push((waypoints, Blocks::new(waypoints)));
            blocks.len() - 1
        });
        Self {
            host,
            blocks: &mut blocks[index].1,
            out: Output::new(sink, steps),
            residences,
            unit,
            chunk,
            chunk_index,
            wants_time: *wants_time,
            until: *until,
            at: Link::NONE,
            aside: Aside::Unknown,
            missing: None,
            stack: ReturnStack::default(),
            has_return_stack: unit.config.features().return_stack,
            stack_lost_to: None,
            restarting: false,
            context: None,
            home: Residence::default(),
            time: chunk.time,
            dating: Dating::default(),
            base: 0,
        }
    }
}

/// What a protocol calls.
impl Walker<'_, '_, '_> {
    /// Says where the current packet starts in the bytes being followed, for problems to point to.
    #[inline]
    pub fn seek(&mut self, index: usize) {
        self.out.position = self.base + index as u64;
    }

    /// Lends the state of the walk to a hot loop.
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
            steps: self.out.steps.lend(),
            space: self.home.space,
            at: self.at,
        };
        let result = run(&mut cursor);
        let fill = cursor.steps.fill;
        self.at = cursor.at;
        self.out.steps.fill = fill;
        result
    }

    /// Lends a hot loop a way through trace that is being lost, if some is.
    #[inline(always)]
    pub fn with_drift<R>(&mut self, run: impl FnOnce(&mut Drift) -> R) -> Option<R> {
        if !self.out.is_losing() || self.restarting {
            return None;
        }
        let mut drift = Drift { missing: self.missing.clone(), latest: None };
        let result = run(&mut drift);
        drift.latest.inspect(|&address| self.out.move_loss(address));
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
            let Some(link) = self.enter() else { return };
            if self.blocks.edges[link.edge(atoms.first())].next == Link::NONE {
                atoms = if self.leave(link, atoms.first()) { atoms.rest() } else { atoms };
            } else if self.has_return_stack {
                atoms = self.with_cursor::<true, _>(|cursor| cursor.atoms(atoms));
            } else {
                atoms = self.with_cursor::<false, _>(|cursor| cursor.atoms(atoms));
            }
        }
    }

    /// The next instruction is at `pc`.
    pub fn jump(&mut self, pc: Pc) {
        if self.reached().is_some_and(|reached| reached.address() != pc.address()) {
            self.lose(Cause::wrong_code("the trace goes where the code does not", self.heading()));
        }
        if std::mem::take(&mut self.restarting) {
            self.empty_return_stack();
        }
        if self.missing.as_ref().is_some_and(|missing| missing.contains(&pc.address())) {
            return self.out.move_loss(pc.address());
        }
        self.out.end_loss();
        self.missing = None;
        self.land(Aside::At(pc));
    }

    /// The address that the trace just gave is in this execution state.
    pub fn execution_state(&mut self, aarch64: bool) {
        self.step_aside();
        if self.reached().is_none()
            && let Aside::At(pc) = &mut self.aside
        {
            *pc = pc.in_state(aarch64);
        }
    }

    /// What follows runs in `context`. Nothing is decoded before the first.
    pub fn context(&mut self, context: Context) {
        let before = self.context.replace(context);
        if before.is_some_and(|before| before.exception_level != context.exception_level) {
            self.outdate();
        }
        self.relocate(context, before.is_none());
    }

    pub fn cycles(&mut self, cycles: u64) {
        if self.wants_time {
            self.event(Event::new(EventKind::CYCLES, cycles));
        }
    }

    pub fn event(&mut self, event: Event) {
        // An event before the trace's first context must not fall to the previous chunk's.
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
        self.out.event(Event::new(EventKind::CONTEXT, self.home.context.0.into()));
    }

    pub(super) fn relocate(&mut self, context: Context, is_first: bool) {
        let before = self.home.context;
        self.locate(context);
        if is_first || self.home.context != before {
            self.step_aside();
            self.out.split_loss();
            self.missing = None;
            self.announce_context();
        }
    }

    pub(super) fn stand(&mut self, aside: Aside) {
        (self.at, self.aside) = (Link::NONE, aside);
    }

    /// Stands where the trace says, rather than where the code has led.
    pub(super) fn land(&mut self, aside: Aside) {
        self.stand(aside);
        self.out.steps.fill.mark();
    }

    /// Trades the current block for its address, which holds in any context.
    pub(super) fn step_aside(&mut self) {
        if self.at.is_block() {
            self.stand(Aside::At(self.blocks.node(self.at).start));
        }
    }

    /// The start of the block that runs next, if that is known.
    pub fn next_pc(&self) -> Option<Pc> {
        match (self.at, self.aside) {
            (Link::NONE, Aside::At(pc) | Aside::Interrupted(pc)) => Some(pc),
            (at, _) => at.is_block().then(|| self.blocks.node(at).start),
        }
    }

    /// Where the code has led since the last address, if anywhere.
    pub(super) fn reached(&self) -> Option<Pc> {
        self.next_pc().filter(|_| self.out.steps.fill.is_past_mark())
    }

    pub(super) fn empty_return_stack(&mut self) {
        self.stack.clear();
        self.stack_lost_to = None;
    }

    /// An indirect branch that got no address went to the top of the return stack.
    pub(super) fn take_return(&mut self) {
        if self.at.awaits_target()
            && let Some(pc) = self.stack.pop()
        {
            self.land(Aside::At(pc));
        }
    }

    /// Whether [`Self::enter`] has an address to go by.
    pub(super) fn is_placed(&self) -> bool {
        self.context.is_some() && self.next_pc().is_some()
    }

    /// The block that runs next. If that is not known, trace is being lost.
    pub(super) fn enter(&mut self) -> Option<Link> {
        self.take_return();
        if !self.is_placed() {
            if !self.out.is_losing() {
                self.lose_for_want_of_address();
            }
            return None;
        }
        if let (Link::NONE, Some(pc)) = (self.at, self.next_pc()) {
            self.at = self.blocks.find_target(self.host, &self.home, pc);
        }
        Some(self.at)
    }

    /// Leaves the block at `link` by an edge that has no end yet. Says if that took the atom.
    pub(super) fn leave(&mut self, link: Link, taken: bool) -> bool {
        let node = *self.blocks.node(link);
        match node.exit {
            Exit::Invalid | Exit::NoCode => self.lose_at(&node),
            Exit::Region => {
                self.out.step(self.blocks.edges[link.edge(false)].step);
                self.stand(Aside::At(node.end()));
                return false;
            }
            Exit::Waypoint { may_fall_through: false } if !taken => {
                let branch = node.block.last_address();
                self.lose(Cause::wrong_code("an unconditional branch was not taken", branch));
            }
            Exit::Waypoint { .. } => {
                self.out.step(self.blocks.edges[link.edge(taken)].step);
                self.cross(link, taken);
            }
        }
        true
    }

    /// Moves past the waypoint of the block at `link`, and links the edge if it always leads there.
    pub(super) fn cross(&mut self, link: Link, taken: bool) {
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
        self.at = self.blocks.find(self.host, &self.home, next);
        // Another process can have the same region here, and a different one there.
        if self.blocks.node(self.at).block.region == node.block.region {
            self.blocks.edges[edge].next = self.at;
        }
    }
}
