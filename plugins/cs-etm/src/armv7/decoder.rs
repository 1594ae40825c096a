//! Applies ETMv3 and PTM packets to the walker.

use std::fmt::Write;

use hwtrace_plugin_api::{Event, EventKind, Isa, ProblemKind};

use super::fields::{ParseError, ParserState};
use super::packet::{
    Armv7Packet, CodeAddress, Exception, InstructionSet, Isync, IsyncReason, PacketBody, exception,
};
use super::parser::parse;
use crate::config::Armv7Config;
use crate::evidence::Evidence;
use crate::flow::{Atoms, BlockProgress, Context, LossCause, Pc, Security, Walker};
use crate::listing::Listing;
use crate::protocol::{Protocol, SyncFormat, SyncLoss};

const OTHER_SET: LossCause = LossCause::new(ProblemKind::UNSUPPORTED, "Jazelle or ThumbEE code");
const SPLIT_THUMB: LossCause =
    LossCause::new(ProblemKind::UNSUPPORTED, "Thumb code that is traced by halfwords");
const DATA_ONLY: LossCause = LossCause::new(
    ProblemKind::UNSUPPORTED,
    "the trace unit traced only data, and no instructions",
);

/// The trace gives no privilege level, so it is guessed from the address. 32-bit Linux maps its
/// modules and kernel from here up.
const KERNEL_START: u32 = 0xbf00_0000;

pub struct Armv7Decoder {
    config: Armv7Config,
    state: ParserState,
    /// `None` until an I-sync, before which addresses cannot be expanded.
    context: Option<Context>,
    /// ETMv3: the last atom, which an exception may yet cancel.
    held: Option<bool>,
    progress: BlockProgress,
}

impl Protocol for Armv7Decoder {
    fn sync_format(&self) -> SyncFormat {
        SyncFormat {
            zeros: 5,
            padding: &[0],
            sync_text: "A-sync",
            unsynced_text: "Before the first A-sync",
            incomplete_text: "Cut short",
        }
    }

    fn first_timestamp(&self, mut bytes: &[u8]) -> Option<u64> {
        let mut state = self.config.features().timestamps.then_some(self.state)?;
        loop {
            match parse(&mut state, &self.config, bytes).ok()? {
                Armv7Packet { body: PacketBody::Timestamp(ticks), .. } => return ticks,
                Armv7Packet { len, .. } => bytes = &bytes[len..],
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
    ) -> Result<usize, SyncLoss> {
        let mut index = 0;
        loop {
            let packet = match parse(&mut self.state, &self.config, &bytes[index..]) {
                Ok(packet) => packet,
                Err(ParseError::CutShort) => return Ok(index),
                Err(ParseError::Malformed(detail)) => {
                    return Err(SyncLoss { index, cause: LossCause::bad_packet(detail) });
                }
            };
            walker.seek(index);
            self.handle(packet.body, walker);
            if let Some(cycles @ 1..) = packet.cycles {
                walker.cycles(cycles.into());
            }
            index += packet.len;
        }
    }

    fn flush(&mut self, walker: &mut Walker) {
        if let Some(executed) = self.held.take() {
            walker.instruction(&mut self.progress, executed);
        }
        walker.end_partial_block(&mut self.progress);
    }

    fn list(&mut self, bytes: &[u8], listing: &mut Listing) -> usize {
        let mut index = 0;
        loop {
            let rest = &bytes[index..];
            index += match parse(&mut self.state, &self.config, rest) {
                Ok(packet) => {
                    listing.push(index, &rest[..packet.len], |line| _ = write!(line, "{packet}"));
                    packet.len
                }
                Err(ParseError::Malformed(detail)) => {
                    listing.push(index, &rest[..1], |line| line.extend(["Bad packet: ", detail]));
                    1
                }
                Err(ParseError::CutShort) => return index,
            };
        }
    }

    fn examine(&mut self, mut bytes: &[u8], evidence: &mut Evidence) -> bool {
        loop {
            let packet = match parse(&mut self.state, &self.config, bytes) {
                Ok(packet) => packet,
                Err(ParseError::CutShort) => return true,
                Err(ParseError::Malformed(_)) => return bytes.iter().all(|&byte| byte == 0),
            };
            if packet.cycles.is_some() && !self.config.cycle_accurate() {
                return false;
            }
            evidence.add_packet(&packet);
            match packet.body {
                PacketBody::Isync(isync) => {
                    evidence.starts += 1;
                    evidence.addresses.extend(isync.address.map(|it| u64::from(it.value)));
                }
                PacketBody::Branch(target, _) => evidence.addresses.push(target.value.into()),
                PacketBody::Timestamp(_) => evidence.has_timestamps = true,
                _ => {}
            }
            bytes = &bytes[packet.len..];
        }
    }
}

impl Armv7Decoder {
    pub fn new(config: Armv7Config) -> Self {
        let (state, progress) = Default::default();
        Self { config, state, context: None, held: None, progress }
    }

    fn handle(&mut self, body: PacketBody, walker: &mut Walker) {
        match (body, self.context) {
            (PacketBody::Isync(isync), _) => self.isync(isync, walker),
            (PacketBody::Timestamp(Some(ticks)), _) => walker.timestamp(ticks),
            // Before an I-sync the walker has no address, so it reports the atoms as lost.
            (PacketBody::Atoms(atoms), None) => walker.atoms(atoms),
            (_, None) => {}
            (PacketBody::Atoms(atoms), _) => self.atoms(atoms, walker),
            (PacketBody::Branch(target, Some(exception @ Exception { number: 1.., .. })), _) => {
                self.exception(exception, target, walker);
            }
            (PacketBody::Branch(target, _), _) => {
                self.flush(walker);
                if self.config.is_ptm() {
                    walker.atoms(Atoms::one(true));
                }
                self.jump(target, walker);
            }
            (PacketBody::WaypointUpdate(last), _) => {
                let least_size = if last.set == InstructionSet::Arm { 4 } else { 2 };
                walker.run_to(u64::from(last.value) + least_size);
            }
            (PacketBody::ContextId(id), Some(context)) => {
                self.set_context(Context { context_id: Some(process_of(id)), ..context }, walker);
            }
            (PacketBody::Vmid(id), Some(context)) => {
                self.set_context(Context { vmid: Some(id.into()), ..context }, walker);
            }
            // On other cores, the code shows which instructions return from an exception.
            (PacketBody::ExceptionReturn, _) if self.config.m_profile => {
                self.flush(walker);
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
        self.flush(walker);
        match isync.reason {
            IsyncReason::Periodic => walker.restart(),
            IsyncReason::TraceOn | IsyncReason::DebugExit => walker.gap(),
            IsyncReason::Overflow => walker.lose(LossCause::OVERFLOW),
        }
        let Some(address) = isync.address else { return walker.lose(DATA_ONLY) };
        let context =
            Context { context_id: isync.context_id.map(process_of), ..self.context_at(address) };
        self.set_context(context, walker);
        self.jump(address, walker);
    }

    fn exception(&mut self, exception: Exception, vector: CodeAddress, walker: &mut Walker) {
        self.held.take_if(|_| exception.cancels);
        self.flush(walker);
        let resume = walker.next_pc();
        let kind = exception_kind(exception.number, self.config.m_profile);
        walker.exception(kind, exception.number.into(), resume);
        if exception.number == exception::DEBUG_HALT && !self.config.m_profile {
            walker.gap();
        } else {
            self.jump(vector, walker);
        }
    }

    fn jump(&mut self, target: CodeAddress, walker: &mut Walker) {
        self.set_context(self.context_at(target), walker);
        match target.set {
            InstructionSet::Arm => walker.jump(Pc::new(target.value.into(), Isa::A32)),
            InstructionSet::Thumb if self.config.splits_wide_thumb() => walker.lose(SPLIT_THUMB),
            InstructionSet::Thumb => walker.jump(Pc::new(target.value.into(), Isa::T32)),
            InstructionSet::ThumbEe | InstructionSet::Jazelle => walker.lose(OTHER_SET),
        }
    }

    fn context_at(&self, address: CodeAddress) -> Context {
        let bits = self.state.security;
        Context {
            exception_level: if bits.hyp { 2 } else { (address.value >= KERNEL_START).into() },
            security: if bits.non_secure { Security::NonSecure } else { Security::Secure },
            ..self.context.unwrap_or_default()
        }
    }

    fn set_context(&mut self, context: Context, walker: &mut Walker) {
        if self.context.replace(context) != Some(context) {
            self.flush(walker);
            walker.context(context);
        }
    }
}

/// The PID in a CONTEXTIDR value, whose low byte is the ASID.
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
