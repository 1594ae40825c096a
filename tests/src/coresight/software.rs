//! Encodes the software trace of an ITM and of an STM.

/// The packets of an ITM and its DWT.
#[derive(Clone, Default)]
pub struct Itm(pub Vec<u8>);

impl Itm {
    #[must_use]
    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    #[must_use]
    pub fn sync(self) -> Self {
        self.raw(&[0, 0, 0, 0, 0, 0x80])
    }

    #[must_use]
    pub fn overflow(self) -> Self {
        self.raw(&[0x70])
    }

    /// A write of 1, 2 or 4 bytes to a stimulus port.
    #[must_use]
    pub fn write(self, port: u8, bytes: &[u8]) -> Self {
        self.raw(&[port << 3 | bytes.len().min(3) as u8]).raw(bytes)
    }

    /// A write for each byte of `text`.
    #[must_use]
    pub fn print(self, port: u8, text: &str) -> Self {
        text.bytes().fold(self, |itm, byte| itm.write(port, &[byte]))
    }

    #[must_use]
    pub fn hardware(self, discriminator: u8, bytes: &[u8]) -> Self {
        self.raw(&[discriminator << 3 | 4 | bytes.len().min(3) as u8]).raw(bytes)
    }

    #[must_use]
    pub fn pc(self, address: u32) -> Self {
        self.hardware(2, &address.to_le_bytes())
    }

    /// `function` is 1 for an entry, 2 for an exit and 3 for a return.
    #[must_use]
    pub fn exception(self, number: u16, function: u16) -> Self {
        self.hardware(1, &(number | function << 12).to_le_bytes())
    }

    #[must_use]
    pub fn local_timestamp(self, delta: u16) -> Self {
        match delta {
            1..=6 => self.raw(&[(delta as u8) << 4]),
            _ => self.raw(&[0xc0, delta as u8 | 0x80, (delta >> 7) as u8]),
        }
    }
}

/// The nibbles of an STM.
#[derive(Clone, Default)]
pub struct Stm(Vec<u8>);

impl Stm {
    /// Adds a nibble for each hexadecimal digit, and skips anything else.
    #[must_use]
    pub fn hex(mut self, digits: &str) -> Self {
        self.0.extend(digits.chars().filter_map(|digit| Some(digit.to_digit(16)? as u8)));
        self
    }

    /// An ASYNC, and a VERSION that says whether timestamps are in Gray code.
    #[must_use]
    pub fn sync(self, is_gray: bool) -> Self {
        self.hex(&"f".repeat(21)).hex(if is_gray { "0 f00 4" } else { "0 f00 3" })
    }

    /// A write of 1, 2, 4 or 8 bytes of memory.
    #[must_use]
    pub fn write(self, bytes: &[u8]) -> Self {
        let header = self.hex(&format!("{:x}", 4 + bytes.len().ilog2()));
        bytes.iter().rev().fold(header, |stm, byte| stm.hex(&format!("{byte:02x}")))
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.chunks(2).map(|pair| pair[0] | pair.get(1).unwrap_or(&0) << 4).collect()
    }
}
