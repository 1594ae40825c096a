//! ETMv4 and ETE packets, compressed as a trace unit compresses them.

use super::atoms::Atoms;

/// Exception types.
pub mod exception {
    pub const RESET: u8 = 0;
    pub const CALL: u8 = 2;
    pub const TRAP: u8 = 3;
    pub const INSTRUCTION_FAULT: u8 = 11;
    pub const DATA_FAULT: u8 = 12;
    pub const IRQ: u8 = 14;
    pub const FIQ: u8 = 15;
    pub const TRANSACTION_FAILURE: u8 = 24;
}

/// The payload of a context packet. Both IDs are 32 bits wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    pub el: u8,
    pub aarch64: bool,
    pub non_secure: bool,
    /// NSE: Realm if also non-secure, else Root.
    pub realm_or_root: bool,
    pub vmid: Option<u32>,
    pub context_id: Option<u32>,
}

impl Context {
    /// Non-secure AArch64 at exception level `el`, with the IDs left as they were.
    pub fn at(el: u8) -> Self {
        Self {
            el,
            aarch64: true,
            non_secure: true,
            realm_or_root: false,
            vmid: None,
            context_id: None,
        }
    }

    /// EL0, with the thread in CONTEXTID.
    pub fn user(tid: u32) -> Self {
        Self { context_id: Some(tid), ..Self::at(0) }
    }
}

/// The ways to send an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressForm {
    /// One of the last three addresses, newest first.
    Match(u8),
    Short,
    Long32,
    Long64,
}

/// A stream of packets. Bit 0 of an address selects T32, as in an interworking branch.
#[derive(Clone, Debug, Default)]
pub struct Packets {
    bytes: Vec<u8>,
    addresses: [u64; 3],
    timestamp: u64,
    cycle_threshold: u32,
    atoms: Atoms,
}

impl Packets {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn bytes(&mut self) -> &[u8] {
        &self.raw(&[]).bytes
    }

    /// Removes the bytes so far. Later packets still compress against them.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.raw(&[]).bytes)
    }

    /// How many bytes there are, not counting atoms that wait for a packet.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend(std::iter::from_fn(|| self.atoms.packet()));
        self.bytes.extend_from_slice(bytes);
        self
    }

    /// All that a decoder needs to start: A-sync, Trace Info, Trace On, address and context.
    pub fn start(&mut self, address: u64, context: Context) -> &mut Self {
        self.sync().trace_on().address_and_context(address, context)
    }

    /// A-sync and a plain Trace Info.
    pub fn sync(&mut self) -> &mut Self {
        self.alignment_sync().trace_info(0, None)
    }

    pub fn alignment_sync(&mut self) -> &mut Self {
        self.raw(&[0; 11]).raw(&[0x80])
    }

    /// `uncommitted` elements came before it. A threshold turns cycle counting on.
    pub fn trace_info(&mut self, uncommitted: u32, cycle_threshold: Option<u32>) -> &mut Self {
        let (speculating, counting) =
            (u8::from(uncommitted > 0), u8::from(cycle_threshold.is_some()));
        self.raw(&[0x01, 1 | speculating << 2 | counting << 3, counting]);
        for field in
            [(uncommitted > 0).then_some(uncommitted), cycle_threshold].into_iter().flatten()
        {
            self.number(field);
        }
        (self.addresses, self.timestamp) = ([0; 3], 0);
        self.cycle_threshold = cycle_threshold.unwrap_or(0);
        self
    }

    pub fn trace_on(&mut self) -> &mut Self {
        self.raw(&[0x04])
    }

    pub fn overflow(&mut self) -> &mut Self {
        self.raw(&[0x00, 0x05])
    }

    pub fn discard(&mut self) -> &mut Self {
        self.raw(&[0x00, 0x03])
    }

    pub fn ignore(&mut self) -> &mut Self {
        self.raw(&[0x70])
    }

    /// `mask` has a bit for each of the four events that fired.
    pub fn event(&mut self, mask: u8) -> &mut Self {
        self.raw(&[0x70 | mask])
    }

    pub fn atom(&mut self, executed: bool) -> &mut Self {
        self.bytes.extend(self.atoms.push(executed));
        self
    }

    /// Atoms such as `"EEN"`, oldest first.
    pub fn atoms(&mut self, atoms: &str) -> &mut Self {
        for atom in atoms.chars() {
            assert!(matches!(atom, 'E' | 'N'), "`{atom}` is not an atom");
            self.atom(atom == 'E');
        }
        self
    }

    /// A target address, in its shortest form.
    pub fn address(&mut self, address: u64) -> &mut Self {
        self.address_as(self.shortest_form(address), address)
    }

    pub fn address_as(&mut self, form: AddressForm, address: u64) -> &mut Self {
        self.addressed([0x90, 0x95, 0x9a, 0x9d], form, address)
    }

    /// ETE: all ran in sequence up to the branch at `address`, which was taken.
    pub fn source_address(&mut self, address: u64) -> &mut Self {
        self.addressed([0xb0, 0xb4, 0xb6, 0xb8], self.shortest_form(address), address)
    }

    pub fn context(&mut self, context: Context) -> &mut Self {
        self.raw(&[0x81]).context_payload(context)
    }

    pub fn address_and_context(&mut self, address: u64, context: Context) -> &mut Self {
        let form = if context.aarch64 { AddressForm::Long64 } else { AddressForm::Long32 };
        self.addressed([0, 0, 0x82, 0x85], form, address).context_payload(context)
    }

    /// Execution ran on up to `preferred_return`, and then took an exception.
    pub fn exception(&mut self, kind: u8, preferred_return: u64) -> &mut Self {
        self.raw(&[0x06, kind << 1 | 0x01]).address(preferred_return)
    }

    /// An exception whose preferred return address is also the target of the last branch.
    pub fn exception_at_target(&mut self, kind: u8, preferred_return: u64) -> &mut Self {
        self.raw(&[0x06, kind << 1 | 0x40]).address(preferred_return)
    }

    /// ETMv4 only.
    pub fn exception_return(&mut self) -> &mut Self {
        self.raw(&[0x07])
    }

    pub fn timestamp(&mut self, time: u64) -> &mut Self {
        self.raw(&[0x02]).timestamp_payload(time)
    }

    pub fn timestamp_and_cycles(&mut self, time: u64, cycles: u32) -> &mut Self {
        self.raw(&[0x03]).timestamp_payload(time).number(cycles)
    }

    pub fn timestamp_marker(&mut self) -> &mut Self {
        self.raw(&[0x88])
    }

    /// `cycles` is at least the threshold. `commits` is `None` for a unit whose cycle counts carry
    /// no commits (TRCIDR0.COMMOPT).
    pub fn cycle_count(&mut self, cycles: u32, commits: Option<u32>) -> &mut Self {
        let excess = cycles - self.cycle_threshold;
        match (excess, commits.unwrap_or(1)) {
            (0..4, commits @ 1..=4) => self.raw(&[0x10 | ((commits - 1) << 2 | excess) as u8]),
            (0..16, commits @ 1..=16) => self.raw(&[0x0c, ((commits - 1) << 4 | excess) as u8]),
            _ => self.raw(&[0x0e]).optional_number(commits).number(excess),
        }
    }

    pub fn commit(&mut self, elements: u32) -> &mut Self {
        self.raw(&[0x2d]).number(elements)
    }

    pub fn cancel(&mut self, elements: u32) -> &mut Self {
        self.raw(&[0x2e]).number(elements)
    }

    /// Cancels `cancelled` elements, then turns over the newest atom that is left. Atoms that wait
    /// go into the same packet where they fit.
    pub fn mispredict(&mut self, cancelled: u32) -> &mut Self {
        let carried = match (self.atoms.count, self.atoms.bits, cancelled) {
            (1, 0b1, 0..=5) => 1,
            (2, 0b11, 0..=1) => 2,
            (1, 0b0, 0..=1) => 3,
            _ => 0,
        };
        if carried != 0 {
            self.atoms = Atoms::default();
        }
        match cancelled {
            0 => self.raw(&[0x30 | carried]),
            1 => self.raw(&[0x34 | carried]),
            2..=5 => self.raw(&[0x38 | (cancelled as u8 - 2) << 1 | carried]),
            _ => self.raw(&[0x2f]).number(cancelled),
        }
    }

    /// `instructions` ran untraced, if their number is known; flow goes on at `next`.
    pub fn q(&mut self, instructions: Option<u32>, next: u64) -> &mut Self {
        match (instructions, self.shortest_form(next)) {
            (None, _) => self.raw(&[0xaf]).address(next),
            (Some(count), AddressForm::Long64) => self.raw(&[0xac]).number(count).address(next),
            (Some(count), form) => self.addressed([0xa0, 0xa5, 0xaa, 0], form, next).number(count),
        }
    }

    pub fn transaction_start(&mut self) -> &mut Self {
        self.raw(&[0x0a])
    }

    pub fn transaction_commit(&mut self) -> &mut Self {
        self.raw(&[0x0b])
    }

    pub fn transaction_failure(&mut self) -> &mut Self {
        self.exception_without_address(exception::TRANSACTION_FAILURE)
    }

    /// ETE's form of a reset.
    pub fn pe_reset(&mut self) -> &mut Self {
        self.exception_without_address(exception::RESET)
    }

    pub fn instrumentation(&mut self, el: u8, value: u64) -> &mut Self {
        self.raw(&[0x09, el]).raw(&value.to_le_bytes())
    }

    fn exception_without_address(&mut self, kind: u8) -> &mut Self {
        self.remember(0).raw(&[0x06, kind << 1 | 0x01]).ignore()
    }

    fn shortest_form(&self, address: u64) -> AddressForm {
        if let Some(age) = self.addresses.iter().position(|&earlier| earlier == address) {
            return AddressForm::Match(age as u8);
        }
        let changed = address ^ self.addresses[0];
        if changed >> alignment_bits(address) >> 15 == 0 {
            AddressForm::Short
        } else if changed >> 32 == 0 {
            AddressForm::Long32
        } else {
            AddressForm::Long64
        }
    }

    /// `headers` has the first header of each [`AddressForm`]. That for T32 is the next one.
    fn addressed(&mut self, headers: [u8; 4], form: AddressForm, address: u64) -> &mut Self {
        let t32 = address as u8 & 1;
        let shift = alignment_bits(address);
        let (low, middle) = ((address >> shift) as u8 & 0x7f, (address >> (shift + 7)) as u8);
        let long = [low, middle & 0x7f | middle & t32 << 7];
        let bytes = address.to_le_bytes();
        match form {
            AddressForm::Match(age) => self.raw(&[headers[0] + age]),
            AddressForm::Short if (address ^ self.addresses[0]) >> (shift + 7) == 0 => {
                self.raw(&[headers[1] + t32, low])
            }
            AddressForm::Short => self.raw(&[headers[1] + t32, low | 0x80, middle]),
            AddressForm::Long32 => self.raw(&[headers[2] + t32]).raw(&long).raw(&bytes[2..4]),
            AddressForm::Long64 => self.raw(&[headers[3] + t32]).raw(&long).raw(&bytes[2..]),
        }
        .remember(address)
    }

    fn remember(&mut self, address: u64) -> &mut Self {
        self.addresses = [address, self.addresses[0], self.addresses[1]];
        self
    }

    fn context_payload(&mut self, context: Context) -> &mut Self {
        let Context { el, aarch64, non_secure, realm_or_root, vmid, context_id } = context;
        let flags = [realm_or_root, aarch64, non_secure, vmid.is_some(), context_id.is_some()];
        self.raw(&[flags
            .iter()
            .zip(3..)
            .fold(el, |info, (&set, bit)| info | u8::from(set) << bit)]);
        for id in [vmid, context_id].into_iter().flatten() {
            self.raw(&id.to_le_bytes());
        }
        self
    }

    /// Seven bits a byte, as far as they have changed; a ninth byte holds eight.
    fn timestamp_payload(&mut self, time: u64) -> &mut Self {
        let changed = time ^ std::mem::replace(&mut self.timestamp, time);
        for shift in (0..56).step_by(7) {
            let bits = (time >> shift) as u8 & 0x7f;
            if changed >> (shift + 7) == 0 {
                return self.raw(&[bits]);
            }
            self.raw(&[bits | 0x80]);
        }
        self.raw(&[(time >> 56) as u8])
    }

    fn number(&mut self, mut value: u32) -> &mut Self {
        while value >= 0x80 {
            self.raw(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    fn optional_number(&mut self, value: Option<u32>) -> &mut Self {
        if let Some(value) = value {
            self.number(value);
        }
        self
    }
}

/// How many low bits of an instruction's address are not sent.
fn alignment_bits(address: u64) -> u32 {
    if address & 1 == 1 { 1 } else { 2 }
}
