//! SPE packets, one at a time.

/// A stream of packets. An index above 7 gets an extended header.
#[derive(Clone, Debug, Default)]
pub struct Packets(pub Vec<u8>);

impl Packets {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn padding(&mut self, bytes: usize) -> &mut Self {
        self.0.resize(self.0.len() + bytes, 0);
        self
    }

    /// Ends a record that has no timestamp.
    pub fn end(&mut self) -> &mut Self {
        self.0.push(0x01);
        self
    }

    /// Ends a record.
    pub fn timestamp(&mut self, time: u64) -> &mut Self {
        self.packet(0x41, time, 8)
    }

    /// Index 0 is the PC, 1 the target, 2 the virtual and 3 the physical data address, 4 the
    /// previous branch's target. `payload` includes the top byte.
    pub fn address(&mut self, index: u8, payload: u64) -> &mut Self {
        self.indexed(0x80, index, payload, 8)
    }

    /// Index 0 is the total latency, 1 the issue latency, 2 that of translation.
    pub fn counter(&mut self, index: u8, count: u16) -> &mut Self {
        self.indexed(0x88, index, count.into(), 2)
    }

    /// CONTEXTIDR_EL1, or with `el2` CONTEXTIDR_EL2.
    pub fn context(&mut self, el2: bool, id: u32) -> &mut Self {
        self.packet(0x44 | u8::from(el2), id.into(), 4)
    }

    /// Class 0 is other, 1 load or store, 2 branch.
    pub fn operation(&mut self, class: u8, subclass: u8) -> &mut Self {
        self.packet(0x48 | class, subclass.into(), 1)
    }

    /// `size` is 1, 2, 4 or 8 bytes.
    pub fn events(&mut self, events: u64, size: usize) -> &mut Self {
        self.packet(0x42, events, size)
    }

    /// `size` is 1, 2, 4 or 8 bytes.
    pub fn data_source(&mut self, source: u64, size: usize) -> &mut Self {
        self.packet(0x43, source, size)
    }

    /// The alignment packet, and zeros up to a multiple of `unit`, which is 2, 4, 8 or 16.
    pub fn align(&mut self, unit: usize) -> &mut Self {
        self.0.extend([0x20 | (unit.ilog2() - 1) as u8, 0]);
        self.0.resize(self.0.len().next_multiple_of(unit), 0);
        self
    }

    fn indexed(&mut self, header: u8, index: u8, payload: u64, size: usize) -> &mut Self {
        self.0.extend((index > 7).then_some(0x20 | index >> 3));
        self.packet(header | index & 7, payload, size)
    }

    /// Bits 5:4 of the header give the payload's size.
    fn packet(&mut self, header: u8, payload: u64, size: usize) -> &mut Self {
        self.0.push(header | (size.ilog2() as u8) << 4);
        self.0.extend_from_slice(&payload.to_le_bytes()[..size]);
        self
    }
}
