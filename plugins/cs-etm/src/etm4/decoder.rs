//! Turns ETMv4 and ETE packets into trace elements, and applies those to the walker.

use hwtrace_plugin_api::{Event, EventKind, ProblemKind};

use super::address::{Address, AddressHistory};
use super::element::Element;
use super::fast_path::follow_fast;
use super::lookahead::{Lookahead, next_timestamp};
use super::packet::{ContextUpdate, Etm4Packet};
use super::parser::{Etm4Parser, IGNORE, SYNC_ZEROS};
use super::speculation::Speculation;
use super::text;
use crate::config::Etm4Config;
use crate::evidence::Evidence;
use crate::flow::{Atoms, Context, LossCause, Pc, Walker};
use crate::listing::Listing;
use crate::protocol::{Protocol, SyncFormat, SyncLoss};

const LOADS_AND_STORES: LossCause =
    LossCause::new(ProblemKind::UNSUPPORTED, "loads and stores have atoms too, as in data trace");
const NO_TRACE_INFO: LossCause =
    LossCause::new(ProblemKind::UNSYNCHRONISED, "before a Trace Info packet");
const NO_ADDRESS: LossCause = LossCause::bad_packet("an exception or Q element has no address");

/// The bit of a Trace Info packet's INFO section that says the core is in a transaction.
const IN_TRANSACTION: u32 = 1 << 6;

/// What the next packet has to be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expecting {
    Anything,
    /// Addresses cannot be decompressed before a Trace Info packet.
    TraceInfo {
        is_reported: bool,
    },
    ReturnAddress {
        number: u16,
        is_at_target: bool,
    },
    AddressAfterQ {
        count: Option<u32>,
    },
}

pub struct Etm4Decoder {
    config: Etm4Config,
    parser: Etm4Parser,
    expecting: Expecting,
    speculation: Speculation,
    context: Context,
}

impl Protocol for Etm4Decoder {
    fn sync_format(&self) -> SyncFormat {
        SyncFormat {
            zeros: SYNC_ZEROS,
            padding: &[0, IGNORE],
            sync_text: "I_ASYNC",
            unsynced_text: "I_NOT_SYNC",
            incomplete_text: "I_INCOMPLETE_EOT",
        }
    }

    fn first_timestamp(&self, mut bytes: &[u8]) -> Option<u64> {
        let mut parser = self.config.features().timestamps.then_some(self.parser)?;
        loop {
            match parser.parse(bytes)? {
                (Etm4Packet::Timestamp { ticks, .. }, _) => return Some(ticks),
                (Etm4Packet::Reserved | Etm4Packet::Malformed, _) => return None,
                (_, len) => bytes = &bytes[len..],
            }
        }
    }

    fn reset(&mut self) {
        *self = Self::new(self.config);
    }

    fn follow(
        &mut self,
        bytes: &[u8],
        after_sync: Option<&[u8]>,
        walker: &mut Walker,
    ) -> Result<usize, SyncLoss> {
        let (features, mut index) = (self.config.features(), 0);
        loop {
            if walker.needs_next_timestamp() {
                match next_timestamp(self.parser, &bytes[index..], after_sync) {
                    Lookahead::Timestamp(ticks) => walker.next_timestamp(Some(ticks)),
                    Lookahead::NoTimestamp => walker.next_timestamp(None),
                    Lookahead::NeedsMoreBytes => return Ok(index),
                }
            }
            if !features.speculation && self.expecting == Expecting::Anything {
                index = match self.parser.aarch64 {
                    true => follow_fast::<true>(&mut self.parser, features, bytes, index, walker),
                    false => follow_fast::<false>(&mut self.parser, features, bytes, index, walker),
                };
            }
            let Some((packet, len)) = self.parser.parse(&bytes[index..]) else { return Ok(index) };
            walker.seek(index);
            self.handle(packet, walker).map_err(|cause| SyncLoss { index, cause })?;
            index += len;
        }
    }

    fn list(&mut self, bytes: &[u8], listing: &mut Listing) -> usize {
        let mut index = 0;
        while let Some((packet, len)) = self.parser.parse(&bytes[index..]) {
            let own = &bytes[index..index + len];
            listing.push(index, own, |line| text::describe(&packet, own[0], &self.config, line));
            index += len;
        }
        index
    }

    fn examine(&mut self, mut bytes: &[u8], evidence: &mut Evidence) -> bool {
        let mut precedes_atoms = true;
        while let Some((packet, len)) = self.parser.parse(bytes) {
            evidence.add_packet(&packet);
            match packet {
                Etm4Packet::Reserved | Etm4Packet::Malformed => {
                    return bytes.iter().all(|&byte| byte == 0);
                }
                Etm4Packet::TraceInfo { speculation, .. } => {
                    evidence.starts += usize::from(precedes_atoms);
                    evidence.has_speculation |= speculation > 0;
                    if speculation > self.config.max_speculation() {
                        return false;
                    }
                }
                Etm4Packet::AddressContext { address, context } => {
                    if self.config.m_profile && context.is_some_and(|it| it.aarch64) {
                        return false;
                    }
                    evidence.addresses.extend(address);
                }
                Etm4Packet::Timestamp { .. } => evidence.has_timestamps = true,
                Etm4Packet::CycleCount { .. } => evidence.has_cycle_counts = true,
                Etm4Packet::Commit(_) | Etm4Packet::Cancel { .. } => {
                    evidence.has_speculation = true;
                    if self.config.max_speculation() == 0 {
                        return false;
                    }
                }
                _ => {}
            }
            precedes_atoms &= !matches!(packet, Etm4Packet::Atoms(_));
            bytes = &bytes[len..];
        }
        true
    }
}

impl Etm4Decoder {
    pub fn new(config: Etm4Config) -> Self {
        Self {
            config,
            parser: Etm4Parser::new(config),
            expecting: Expecting::TraceInfo { is_reported: false },
            speculation: Speculation::default(),
            context: Context::default(),
        }
    }

    fn handle(&mut self, packet: Etm4Packet, walker: &mut Walker) -> Result<(), LossCause> {
        match (self.expecting, packet) {
            (_, Etm4Packet::Reserved) => Err(LossCause::bad_packet("a reserved packet header")),
            (_, Etm4Packet::Malformed) => Err(LossCause::bad_packet("a malformed packet")),
            (Expecting::Anything, _) | (_, Etm4Packet::Overflow | Etm4Packet::Discard) => {
                self.handle_in_sync(packet, walker)
            }
            (Expecting::TraceInfo { .. }, Etm4Packet::TraceInfo { info, speculation, .. }) => {
                if self.config.traces_loads_or_stores() {
                    return Err(LOADS_AND_STORES);
                }
                self.expecting = Expecting::Anything;
                self.speculation = Speculation::starting_with(speculation);
                if info & IN_TRANSACTION != 0 {
                    walker.event(Event::new(EventKind::TRANSACTION_START, 0));
                }
                self.push(Element::TraceInfo, walker)
            }
            (Expecting::TraceInfo { is_reported: false }, Etm4Packet::Atoms(_)) => {
                self.expecting = Expecting::TraceInfo { is_reported: true };
                walker.lose(NO_TRACE_INFO);
                Ok(())
            }
            (Expecting::TraceInfo { .. }, _) => Ok(()),
            (_, Etm4Packet::AddressContext { address: address @ Some(_), context }) => {
                self.complete(address, context, walker)
            }
            (Expecting::ReturnAddress { .. }, Etm4Packet::Ignore) => {
                self.parser.history.push(0);
                self.complete(None, None, walker)
            }
            (_, Etm4Packet::Atoms(_) | Etm4Packet::Exception { .. } | Etm4Packet::Q { .. }) => {
                Err(NO_ADDRESS)
            }
            _ => self.handle_in_sync(packet, walker),
        }
    }

    /// Gives an exception or a Q element the address that it waits for.
    fn complete(
        &mut self,
        address: Option<Address>,
        context: Option<ContextUpdate>,
        walker: &mut Walker,
    ) -> Result<(), LossCause> {
        let pc = address.map(|address| self.pc(address));
        match (std::mem::replace(&mut self.expecting, Expecting::Anything), pc) {
            (Expecting::ReturnAddress { number, is_at_target }, resume) => {
                self.push_address_context(address.filter(|_| is_at_target), context, walker)?;
                self.push(Element::Exception { number, resume }, walker)
            }
            (Expecting::AddressAfterQ { count }, Some(next)) => {
                self.push(Element::Q { count, next }, walker)?;
                self.push_address_context(None, context, walker)
            }
            _ => Err(NO_ADDRESS),
        }
    }

    fn handle_in_sync(&mut self, packet: Etm4Packet, walker: &mut Walker) -> Result<(), LossCause> {
        let element = match packet {
            Etm4Packet::Atoms(atoms) => return self.atoms(atoms, walker),
            Etm4Packet::AddressContext { address, context } => {
                return self.push_address_context(address, context, walker);
            }
            Etm4Packet::SourceAddress(address) => Element::SourceAddress(self.pc(address)),
            Etm4Packet::Q { count, address: Some(next) } => {
                Element::Q { count, next: self.pc(next) }
            }
            Etm4Packet::Q { count, address: None } => {
                self.expecting = Expecting::AddressAfterQ { count };
                return Ok(());
            }
            Etm4Packet::Exception { number, is_at_target } => {
                self.expecting = Expecting::ReturnAddress { number, is_at_target };
                return Ok(());
            }
            Etm4Packet::Reset => Element::Exception { number: 0, resume: None },
            Etm4Packet::ExceptionReturn => Element::ExceptionReturn,
            Etm4Packet::FunctionReturn => Element::FunctionReturn,
            Etm4Packet::TraceInfo { .. } => Element::TraceInfo,
            Etm4Packet::TraceOn => Element::TraceOn,
            Etm4Packet::Timestamp { ticks, .. } => Element::Timestamp(ticks),
            Etm4Packet::Instrumentation { value, .. } => {
                Element::Event(Event::new(EventKind::INSTRUMENTATION, value))
            }
            Etm4Packet::Events(fired) => {
                let numbers = (0..4).filter(|number| fired >> number & 1 == 1);
                let mut events =
                    numbers.map(|number| Event::new(EventKind::HARDWARE_EVENT, number));
                return events.try_for_each(|event| self.push(Element::Event(event), walker));
            }
            Etm4Packet::TransactionStart => Element::TransactionStart,
            Etm4Packet::TransactionCommit => Element::TransactionCommit,
            Etm4Packet::TransactionFailure => Element::TransactionFailure,
            _ => return self.resolve(packet, walker),
        };
        self.push(element, walker)
    }

    /// Takes the packets that decide what becomes of speculative elements.
    fn resolve(&mut self, packet: Etm4Packet, walker: &mut Walker) -> Result<(), LossCause> {
        match packet {
            Etm4Packet::Commit(count) => self.commit(count, walker)?,
            Etm4Packet::CycleCount { cycles, commit } => {
                self.commit(commit.unwrap_or(0), walker)?;
                cycles.inspect(|&cycles| walker.cycles(cycles.into()));
            }
            Etm4Packet::Cancel { atoms, count, mispredict } => {
                self.atoms(atoms, walker)?;
                self.speculation.cancel(count)?;
                if mispredict {
                    self.speculation.mispredict()?;
                }
                self.apply_committed(walker);
            }
            Etm4Packet::Discard | Etm4Packet::Overflow => {
                self.speculation.discard();
                self.apply_committed(walker);
                if packet == Etm4Packet::Overflow {
                    self.overflow(walker);
                } else {
                    walker.gap();
                }
                if !matches!(self.expecting, Expecting::TraceInfo { .. }) {
                    self.expecting = Expecting::Anything;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn overflow(&mut self, walker: &mut Walker) {
        walker.lose(LossCause::OVERFLOW);
        // The lost packets may have changed the address history, so wait for a Trace Info packet.
        // An empty history means that one has just reset it.
        if self.parser.history != AddressHistory::default() {
            self.expecting = Expecting::TraceInfo { is_reported: true };
        }
    }

    fn pc(&self, address: Address) -> Pc {
        Pc::interworking(address, self.parser.aarch64)
    }

    fn atoms(&mut self, atoms: Atoms, walker: &mut Walker) -> Result<(), LossCause> {
        if self.config.max_speculation() == 0 {
            walker.atoms(atoms);
            return Ok(());
        }
        atoms.iter().try_for_each(|taken| self.push(Element::Atom { taken }, walker))
    }

    fn push_address_context(
        &mut self,
        address: Option<Address>,
        context: Option<ContextUpdate>,
        walker: &mut Walker,
    ) -> Result<(), LossCause> {
        if let Some(context) = context {
            self.push(Element::Context(context), walker)?;
        }
        address.map_or(Ok(()), |address| self.push(Element::Target(self.pc(address)), walker))
    }

    #[inline]
    fn push(&mut self, element: Element, walker: &mut Walker) -> Result<(), LossCause> {
        if self.config.max_speculation() == 0 {
            element.apply(&self.config, &mut self.context, walker);
        } else {
            self.speculation.push(element, &self.config)?;
            self.apply_committed(walker);
        }
        Ok(())
    }

    fn commit(&mut self, count: u32, walker: &mut Walker) -> Result<(), LossCause> {
        if self.config.max_speculation() != 0 {
            self.speculation.commit(count)?;
            self.apply_committed(walker);
        }
        Ok(())
    }

    fn apply_committed(&mut self, walker: &mut Walker) {
        while let Some(element) = self.speculation.pop() {
            element.apply(&self.config, &mut self.context, walker);
        }
    }
}
