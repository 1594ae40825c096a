//! From packets to elements, and on to the walker.

use hwtrace_plugin_api::{Event, EventKind, ProblemKind};

use super::address::{Address, History};
use super::element::Element;
use super::hot::common_packets;
use super::lookahead::{Lookahead, next_timestamp};
use super::packet::{ContextUpdate, Packet};
use super::parser::{IGNORE, Parser, SYNC_ZEROS};
use super::speculation::Speculation;
use super::{Config, text};
use crate::flow::{Atoms, Cause, Context, Pc, Walker};
use crate::listing::Listing;
use crate::protocol::{Alignment, Derailed, Protocol};

const LOADS_AND_STORES: Cause =
    Cause::new(ProblemKind::UNSUPPORTED, "atoms for loads and stores, as in data trace");
const NO_TRACE_INFO: Cause = Cause::new(ProblemKind::UNSYNCHRONISED, "before a Trace Info packet");
const NO_ADDRESS: Cause = Cause::bad_packet("an exception or Q element has no address");

/// `TraceInfo::info`: the core is in a transaction.
const IN_TRANSACTION: u32 = 1 << 6;

/// What the next packet has to be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expecting {
    Anything,
    /// Until then, addresses cannot be expanded.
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

pub struct Decoder {
    config: Config,
    parser: Parser,
    expecting: Expecting,
    speculation: Speculation,
    context: Context,
}

impl Protocol for Decoder {
    fn alignment(&self) -> Alignment {
        Alignment {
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
                (Packet::Timestamp { ticks, .. }, _) => return Some(ticks),
                (Packet::Reserved | Packet::Malformed, _) => return None,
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
    ) -> Result<usize, Derailed> {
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
                index = match (features.return_stack, self.parser.aarch64) {
                    (_, true) if !walker.is_running() => self.drift::<true>(bytes, index, walker),
                    (_, false) if !walker.is_running() => self.drift::<false>(bytes, index, walker),
                    (false, true) => self.sprint::<false, true>(bytes, index, walker),
                    (true, true) => self.sprint::<true, true>(bytes, index, walker),
                    (false, false) => self.sprint::<false, false>(bytes, index, walker),
                    (true, false) => self.sprint::<true, false>(bytes, index, walker),
                };
            }
            let Some((packet, len)) = self.parser.parse(&bytes[index..]) else { return Ok(index) };
            walker.seek(index);
            self.take(packet, walker).map_err(|cause| Derailed { index, cause })?;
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
}

impl Decoder {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            parser: Parser::new(config),
            expecting: Expecting::TraceInfo { is_reported: false },
            speculation: Speculation::default(),
            context: Context::default(),
        }
    }

    /// Follows atoms and target addresses from `index`, and says where other packets start.
    #[inline(never)]
    fn sprint<const RETURN_STACK: bool, const AARCH64: bool>(
        &mut self,
        bytes: &[u8],
        index: usize,
        walker: &mut Walker,
    ) -> usize {
        let (history, bytes_left) = (&mut self.parser.history, &bytes[index..]);
        let (rest, left_over) = walker.with_cursor::<RETURN_STACK, _>(|cursor| {
            common_packets::<AARCH64>(bytes_left, history, cursor)
        });
        let index = bytes.len() - rest.len();
        if !left_over.is_empty() {
            walker.seek(index - 1);
            walker.atoms(left_over);
        }
        index
    }

    /// Like [`Self::sprint`], through trace that is being lost.
    #[inline(never)]
    fn drift<const AARCH64: bool>(
        &mut self,
        bytes: &[u8],
        index: usize,
        walker: &mut Walker,
    ) -> usize {
        let history = &mut self.parser.history;
        let rest =
            walker.with_drift(|drift| common_packets::<AARCH64>(&bytes[index..], history, drift).0);
        rest.map_or(index, |rest| bytes.len() - rest.len())
    }

    fn take(&mut self, packet: Packet, walker: &mut Walker) -> Result<(), Cause> {
        match (self.expecting, packet) {
            (_, Packet::Reserved) => Err(Cause::bad_packet("a reserved packet header")),
            (_, Packet::Malformed) => Err(Cause::bad_packet("a malformed packet")),
            (Expecting::Anything, _) | (_, Packet::Overflow | Packet::Discard) => {
                self.take_any(packet, walker)
            }
            (Expecting::TraceInfo { .. }, Packet::TraceInfo { info, speculation, .. }) => {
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
            (Expecting::TraceInfo { is_reported: false }, Packet::Atoms(_)) => {
                self.expecting = Expecting::TraceInfo { is_reported: true };
                walker.lose(NO_TRACE_INFO);
                Ok(())
            }
            (Expecting::TraceInfo { .. }, _) => Ok(()),
            (_, Packet::Place { address: address @ Some(_), context }) => {
                self.complete(address, context, walker)
            }
            (Expecting::ReturnAddress { .. }, Packet::Ignore) => {
                self.parser.history.push(0);
                self.complete(None, None, walker)
            }
            (_, Packet::Atoms(_) | Packet::Exception { .. } | Packet::Q { .. }) => Err(NO_ADDRESS),
            _ => self.take_any(packet, walker),
        }
    }

    /// Gives an exception or a Q element the address that it waits for.
    fn complete(
        &mut self,
        address: Option<Address>,
        context: Option<ContextUpdate>,
        walker: &mut Walker,
    ) -> Result<(), Cause> {
        let pc = address.map(|address| self.pc(address));
        match (std::mem::replace(&mut self.expecting, Expecting::Anything), pc) {
            (Expecting::ReturnAddress { number, is_at_target }, resume) => {
                self.place(address.filter(|_| is_at_target), context, walker)?;
                self.push(Element::Exception { number, resume }, walker)
            }
            (Expecting::AddressAfterQ { count }, Some(next)) => {
                self.push(Element::Q { count, next }, walker)?;
                self.place(None, context, walker)
            }
            _ => Err(NO_ADDRESS),
        }
    }

    fn take_any(&mut self, packet: Packet, walker: &mut Walker) -> Result<(), Cause> {
        let element = match packet {
            Packet::Atoms(atoms) => return self.atoms(atoms, walker),
            Packet::Place { address, context } => return self.place(address, context, walker),
            Packet::SourceAddress(address) => Element::Source(self.pc(address)),
            Packet::Q { count, address: Some(next) } => Element::Q { count, next: self.pc(next) },
            Packet::Q { count, address: None } => {
                self.expecting = Expecting::AddressAfterQ { count };
                return Ok(());
            }
            Packet::Exception { number, is_at_target } => {
                self.expecting = Expecting::ReturnAddress { number, is_at_target };
                return Ok(());
            }
            Packet::Reset => Element::Exception { number: 0, resume: None },
            Packet::ExceptionReturn => Element::ExceptionReturn,
            Packet::FunctionReturn => Element::FunctionReturn,
            Packet::TraceInfo { .. } => Element::TraceInfo,
            Packet::TraceOn => Element::TraceOn,
            Packet::Timestamp { ticks, .. } => Element::Timestamp(ticks),
            Packet::Instrumentation { value, .. } => {
                Element::Note(Event::new(EventKind::INSTRUMENTATION, value))
            }
            Packet::Events(fired) => {
                let numbers = (0..4).filter(|number| fired >> number & 1 == 1);
                let mut events =
                    numbers.map(|number| Event::new(EventKind::HARDWARE_EVENT, number));
                return events.try_for_each(|event| self.push(Element::Note(event), walker));
            }
            Packet::TransactionStart => Element::TransactionStart,
            Packet::TransactionCommit => Element::TransactionCommit,
            Packet::TransactionFailure => Element::TransactionFailure,
            _ => return self.resolve(packet, walker),
        };
        self.push(element, walker)
    }

    /// Takes the packets that decide what becomes of speculative elements.
    fn resolve(&mut self, packet: Packet, walker: &mut Walker) -> Result<(), Cause> {
        match packet {
            Packet::Commit(count) => self.commit(count, walker)?,
            Packet::CycleCount { cycles, commit } => {
                self.commit(commit.unwrap_or(0), walker)?;
                cycles.inspect(|&cycles| walker.cycles(cycles.into()));
            }
            Packet::Cancel { atoms, count, mispredict } => {
                self.atoms(atoms, walker)?;
                self.speculation.cancel(count)?;
                if mispredict {
                    self.speculation.mispredict()?;
                }
                self.release(walker);
            }
            Packet::Discard | Packet::Overflow => {
                self.speculation.discard();
                self.release(walker);
                if packet == Packet::Overflow {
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
        walker.lose(Cause::OVERFLOW);
        // The lost packets may have changed the history, unless a Trace Info has just reset it.
        if self.parser.history != History::default() {
            self.expecting = Expecting::TraceInfo { is_reported: true };
        }
    }

    fn pc(&self, address: Address) -> Pc {
        Pc::interworking(address, self.parser.aarch64)
    }

    fn atoms(&mut self, atoms: Atoms, walker: &mut Walker) -> Result<(), Cause> {
        if self.config.max_speculation() == 0 {
            walker.atoms(atoms);
            return Ok(());
        }
        atoms.iter().try_for_each(|taken| self.push(Element::Atom { taken }, walker))
    }

    fn place(
        &mut self,
        address: Option<Address>,
        context: Option<ContextUpdate>,
        walker: &mut Walker,
    ) -> Result<(), Cause> {
        if let Some(context) = context {
            self.push(Element::Context(context), walker)?;
        }
        address.map_or(Ok(()), |address| self.push(Element::Target(self.pc(address)), walker))
    }

    #[inline]
    fn push(&mut self, element: Element, walker: &mut Walker) -> Result<(), Cause> {
        if self.config.max_speculation() == 0 {
            element.apply(&self.config, &mut self.context, walker);
        } else {
            self.speculation.push(element, &self.config)?;
            self.release(walker);
        }
        Ok(())
    }

    fn commit(&mut self, count: u32, walker: &mut Walker) -> Result<(), Cause> {
        if self.config.max_speculation() != 0 {
            self.speculation.commit(count)?;
            self.release(walker);
        }
        Ok(())
    }

    fn release(&mut self, walker: &mut Walker) {
        while let Some(element) = self.speculation.pop() {
            element.apply(&self.config, &mut self.context, walker);
        }
    }
}
