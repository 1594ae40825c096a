//! Whole SPE records.

use super::Packets;

/// Bits of the events packet.
pub mod event {
    pub const EXCEPTION: u64 = 1;
    pub const RETIRED: u64 = 1 << 1;
    pub const L1D_ACCESS: u64 = 1 << 2;
    pub const L1D_REFILL: u64 = 1 << 3;
    pub const TLB_ACCESS: u64 = 1 << 4;
    pub const TLB_WALK: u64 = 1 << 5;
    pub const NOT_TAKEN: u64 = 1 << 6;
    pub const MISPREDICTED: u64 = 1 << 7;
    pub const LLC_ACCESS: u64 = 1 << 8;
    pub const LLC_MISS: u64 = 1 << 9;
    pub const REMOTE_ACCESS: u64 = 1 << 10;
    pub const MISALIGNED: u64 = 1 << 11;
    pub const L2_ACCESS: u64 = 1 << 19;
    pub const L2_MISS: u64 = 1 << 20;
    pub const MODIFIED: u64 = 1 << 21;
    pub const RECENTLY_FETCHED: u64 = 1 << 22;
    pub const SNOOPED: u64 = 1 << 23;
}

/// Bits of a branch's subclass.
pub mod branch {
    pub const CONDITIONAL: u8 = 1;
    pub const INDIRECT: u8 = 2;
    pub const CALL: u8 = 1 << 3;
    pub const RETURN: u8 = 2 << 3;
}

/// The class of an operation, with its subclass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Other(u8),
    /// Bit 0 marks a store.
    Memory(u8),
    Branch(u8),
}

/// One sampled operation. A field that is `None` gets no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub pc: u64,
    /// Of the PC and both targets.
    pub el: u8,
    pub operation: Operation,
    pub events: u64,
    pub context: Option<u32>,
    pub context_el2: Option<u32>,
    pub total_latency: Option<u16>,
    pub issue_latency: Option<u16>,
    pub translation_latency: Option<u16>,
    pub virtual_address: Option<u64>,
    pub physical_address: Option<u64>,
    pub data_source: Option<u16>,
    pub target: Option<u64>,
    pub previous_target: Option<u64>,
    pub timestamp: Option<u64>,
}

const NON_SECURE: u64 = 1 << 63;

impl Record {
    /// An operation that retired at `pc`, in the kernel at EL1 if that is in the upper half.
    pub fn other(pc: u64) -> Self {
        Self {
            pc,
            el: (pc >> 63) as u8,
            operation: Operation::Other(0),
            events: event::RETIRED,
            context: None,
            context_el2: None,
            total_latency: None,
            issue_latency: None,
            translation_latency: None,
            virtual_address: None,
            physical_address: None,
            data_source: None,
            target: None,
            previous_target: None,
            timestamp: None,
        }
    }

    pub fn load(pc: u64, address: u64) -> Self {
        Self { operation: Operation::Memory(0), virtual_address: Some(address), ..Self::other(pc) }
            .with(event::L1D_ACCESS | event::TLB_ACCESS)
    }

    pub fn store(pc: u64, address: u64) -> Self {
        Self { operation: Operation::Memory(1), ..Self::load(pc, address) }
    }

    /// `kind` has bits from [`branch`].
    pub fn branch(pc: u64, target: u64, kind: u8) -> Self {
        Self { operation: Operation::Branch(kind), target: Some(target), ..Self::other(pc) }
    }

    /// Adds bits from [`event`].
    #[must_use]
    pub fn with(self, events: u64) -> Self {
        Self { events: self.events | events, ..self }
    }

    #[must_use]
    pub fn at(self, timestamp: u64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    pub fn encode(&self, out: &mut Packets) {
        self.encode_aligned(out, 1);
    }

    /// Writes packets in a Neoverse core's order, with padding before the last so that the record
    /// ends at a multiple of `alignment`.
    pub fn encode_aligned(&self, out: &mut Packets, alignment: usize) {
        let code = |address: u64| NON_SECURE | u64::from(self.el) << 61 | address << 8 >> 8;
        out.address(0, code(self.pc));
        for (index, id) in present([self.context, self.context_el2]) {
            out.context(index == 1, id);
        }
        for (index, count) in present([self.total_latency, self.issue_latency]).rev() {
            out.counter(index, count);
        }
        out.events(self.events, payload_size(self.events).max(2));
        match self.operation {
            Operation::Other(subclass) => out.operation(0, subclass),
            Operation::Memory(subclass) => out.operation(1, subclass),
            Operation::Branch(subclass) => out.operation(2, subclass),
        };
        let physical = self.physical_address.map(|address| NON_SECURE | address);
        let (target, previous) = (self.target.map(code), self.previous_target.map(code));
        for (index, payload) in present([None, target, self.virtual_address, physical, previous]) {
            out.address(index, payload);
        }
        if let Some(count) = self.translation_latency {
            out.counter(2, count);
        }
        if let Some(source) = self.data_source.map(u64::from) {
            out.data_source(source, payload_size(source));
        }
        let end = out.0.len() + if self.timestamp.is_some() { 9 } else { 1 };
        out.padding(end.next_multiple_of(alignment) - end);
        match self.timestamp {
            Some(time) => out.timestamp(time),
            None => out.end(),
        };
    }
}

/// The records, one straight after another.
pub fn encode(records: &[Record]) -> Vec<u8> {
    let mut out = Packets::new();
    records.iter().for_each(|record| record.encode(&mut out));
    out.0
}

/// The fields that have a value, with their indexes.
fn present<T, const N: usize>(fields: [Option<T>; N]) -> impl DoubleEndedIterator<Item = (u8, T)> {
    fields.into_iter().enumerate().filter_map(|(index, field)| Some((index as u8, field?)))
}

fn payload_size(value: u64) -> usize {
    (value.max(1).ilog2() as usize / 8 + 1).next_power_of_two()
}
