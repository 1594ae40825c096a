//! From ETMv3 and PTM packets to the walker.

use std::fmt::Write;

use hwtrace_plugin_api::{Event, EventKind, Isa, ProblemKind};

use super::Config;
use super::packet::{Address, Body, Exception, InstructionSet, Isync, Packet, Reason, exception};
use super::parser::{Fault, Parser};
use crate::flow::{self, Atoms, Cause, Context, Pc, Progress, Walker};
use crate::listing::Listing;
use crate::protocol::{Alignment, Derailed, Protocol};

const OTHER_SET: Cause = Cause::new(ProblemKind::UNSUPPORTED, "Jazelle or ThumbEE code");
const SPLIT_THUMB: Cause =
    Cause::new(ProblemKind::UNSUPPORTED, "Thumb code that is traced by halfwords");
const DATA_ONLY: Cause = Cause::new(ProblemKind::UNSUPPORTED, "a trace of data alone");

/// The trace gives no privilege level. This is where 32-bit Linux starts its modules and kernel.
const KERNEL_START: u32 = 0xbf00_0000;

pub struct Decoder {
    config: Config,
    parser: Parser,
    /// `None` until an I-sync, before which addresses cannot be expanded.
    context: Option<Context>,
    /// ETMv3: the last atom, which an exception may yet cancel.
    held: Option<bool>,
    progress: Progress,
}

impl Protocol for Decoder {
    fn alignment(&self) -> Alignment {
        Alignment {
            zeros: 5,
            padding: &[0],
            sync_text: "A-sync",
            unsynced_text: "Before the first A-sync",
            incomplete_text: "Cut short",
        }
    }

    fn first_timestamp(&self, mut bytes: &[u8]) -> Option<u64> {
        let mut parser = self.config.features().timestamps.then_some(self.parser)?;
        loop {
            match parser.parse(&self.config, bytes).ok()? {
                Packet { body: Body::Timestamp(ticks), .. } => return ticks,
                Packet { len, .. } => bytes = &bytes[len..],
            }
        }
    }

    fn reset(&mut self) {
        *self = Self::new(self.config);
    }

    fn follow(
        &mut self,
        bytes: &[u8],
        _: Option<&[u8]>,
        walker: &mut Walker,
    ) -> Result<usize, Derailed> {
        let mut index = 0;
        loop {
            let packet = match self.parser.parse(&self.config, &bytes[index..]) {
                Ok(packet) => packet,
                Err(Fault::CutShort) => return Ok(index),
                Err(Fault::Malformed(detail)) => {
                    return Err(Derailed { index, cause: Cause::bad_packet(detail) });
                }
            };
            walker.seek(index);
            self.take(packet.body, walker);
            if let Some(cycles @ 1..) = packet.cycles {
                walker.cycles(cycles.into());
            }
            index += packet.len;
        }
    }

    fn settle(&mut self, walker: &mut Walker) {
        if let Some(executed) = self.held.take() {
            walker.instruction(&mut self.progress, executed);
        }
        walker.catch_up(&mut self.progress);
    }

    fn list(&mut self, bytes: &[u8], listing: &mut Listing) -> usize {
        let mut index = 0;
        loop {
            let rest = &bytes[index..];
            index += match self.parser.parse(&self.config, rest) {
                Ok(packet) => {
                    listing.push(index, &rest[..packet.len], |line| _ = write!(line, "{packet}"));
                    packet.len
                }
                Err(Fault::Malformed(detail)) => {
                    listing.push(index, &rest[..1], |line| line.extend(["Bad packet: ", detail]));
                    1
                }
                Err(Fault::CutShort) => return index,
            };
        }
    }
}

impl Decoder {
    pub fn new(config: Config) -> Self {
        let (parser, progress) = Default::default();
        Self { config, parser, context: None, held: None, progress }
    }

    fn take(&mut self, body: Body, walker: &mut Walker) {
        match (body, self.context) {
            (Body::Isync(isync), _) => self.isync(isync, walker),
            (Body::Timestamp(Some(ticks)), _) => walker.timestamp(ticks),
            // The walker has no address either, and counts them as lost.
            (Body::Atoms(atoms), None) => walker.atoms(atoms),
            (_, None) => {}
            (Body::Atoms(atoms), _) => self.atoms(atoms, walker),
            (Body::Branch(target, Some(exception @ Exception { number: 1.., .. })), _) => {
                self.exception(exception, target, walker);
            }
            (Body::Branch(target, _), _) => {
                self.settle(walker);
                if self.config.is_ptm() {
                    walker.atoms(Atoms::one(true));
                }
                self.jump(target, walker);
            }
            (Body::WaypointUpdate(last), _) => {
                let least_size = if last.set == InstructionSet::Arm { 4 } else { 2 };
                walker.run_to(u64::from(last.value) + least_size);
            }
            (Body::ContextId(id), Some(context)) => {
                self.enter(Context { context_id: Some(process_of(id)), ..context }, walker);
            }
            (Body::Vmid(id), Some(context)) => {
                self.enter(Context { vmid: Some(id.into()), ..context }, walker);
            }
            // On other cores, the code shows which instructions return from an exception.
            (Body::ExceptionReturn, _) if self.config.m_profile => {
                self.settle(walker);
                walker.event(Event::new(EventKind::EXCEPTION_RETURN, 0));
            }
            _ => {}
        }
    }

    fn atoms(&mut self, atoms: Atoms, walker: &mut Walker) {
        if !self.config.is_ptm() {
            for executed in atoms.iter().filter_map(|executed| self.held.replace(executed)) {
                walker.instruction(&mut self.progress, executed);
            }
        } else if self.config.features().return_stack {
            for taken in atoms.iter() {
                walker.atoms(Atoms::one(taken));
                walker.return_before_link();
            }
        } else {
            walker.atoms(atoms);
        }
    }

    fn isync(&mut self, isync: Isync, walker: &mut Walker) {
        self.settle(walker);
        match isync.reason {
            Reason::Periodic => walker.restart(),
            Reason::TraceOn | Reason::DebugExit => walker.gap(),
            Reason::Overflow => walker.lose(Cause::OVERFLOW),
        }
        let Some(address) = isync.address else { return walker.lose(DATA_ONLY) };
        let context =
            Context { context_id: isync.context_id.map(process_of), ..self.context_at(address) };
        self.enter(context, walker);
        self.jump(address, walker);
    }

    fn exception(&mut self, exception: Exception, vector: Address, walker: &mut Walker) {
        self.held.take_if(|_| exception.cancels);
        self.settle(walker);
        let resume = walker.next_pc();
        let kind = exception_kind(exception.number, self.config.m_profile);
        walker.exception(kind, exception.number.into(), resume);
        if exception.number == exception::DEBUG_HALT && !self.config.m_profile {
            walker.gap();
        } else {
            self.jump(vector, walker);
        }
    }

    fn jump(&mut self, target: Address, walker: &mut Walker) {
        self.enter(self.context_at(target), walker);
        match target.set {
            InstructionSet::Arm => walker.jump(Pc::new(target.value.into(), Isa::A32)),
            InstructionSet::Thumb if self.config.splits_wide_thumb() => walker.lose(SPLIT_THUMB),
            InstructionSet::Thumb => walker.jump(Pc::new(target.value.into(), Isa::T32)),
            InstructionSet::ThumbEe | InstructionSet::Jazelle => walker.lose(OTHER_SET),
        }
    }

    fn context_at(&self, address: Address) -> Context {
        let state = self.parser.security;
        Context {
            exception_level: if state.hyp { 2 } else { (address.value >= KERNEL_START).into() },
            security: if state.non_secure {
                flow::Security::NonSecure
            } else {
                flow::Security::Secure
            },
            ..self.context.unwrap_or_default()
        }
    }

    fn enter(&mut self, context: Context, walker: &mut Walker) {
        if self.context.replace(context) != Some(context) {
            self.settle(walker);
            walker.context(context);
        }
    }
}

/// CONTEXTIDR keeps its low byte for the ASID.
fn process_of(context_id: u32) -> u32 {
    context_id >> 8
}

fn exception_kind(number: u16, m_profile: bool) -> EventKind {
    use exception::*;
    match (m_profile, number) {
        (false, SMC | SVC) | (true, 11) => EventKind::SYSTEM_CALL,
        (false, DEBUG_HALT | ASYNCHRONOUS_ABORT | RESET | IRQ | FIQ) => EventKind::INTERRUPT,
        // IRQs, NMI, PendSV, SysTick and reset.
        (true, 1..=8 | 10 | 14 | 15 | 17 | 24..) => EventKind::INTERRUPT,
        _ => EventKind::FAULT,
    }
}
