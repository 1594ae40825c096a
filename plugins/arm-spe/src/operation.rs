//! The operation packet: what kind of instruction was sampled.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Other,
    Load,
    Store,
    Branch,
    Reserved,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subclass {
    General,
    SimdFp,
    Unspecified,
    SystemRegister,
    AllocationTag,
    MemoryCopy,
    MemorySet,
    GuardedStack,
    /// Atomic, exclusive, or acquire-release.
    Extended,
    Sve,
    Sme,
    /// Data processing that is neither SVE nor SME.
    Other,
}

impl Subclass {
    pub const ALL: [Self; 12] = [
        Self::General,
        Self::SimdFp,
        Self::Unspecified,
        Self::SystemRegister,
        Self::AllocationTag,
        Self::MemoryCopy,
        Self::MemorySet,
        Self::GuardedStack,
        Self::Extended,
        Self::Sve,
        Self::Sme,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::General => "GP-REG",
            Self::SimdFp => "SIMD-FP",
            Self::Unspecified => "UNSPEC-REG",
            Self::SystemRegister => "NV-SYSREG",
            Self::AllocationTag => "MTE-TAG",
            Self::MemoryCopy => "MEMCPY",
            Self::MemorySet => "MEMSET",
            Self::GuardedStack => "GCS",
            Self::Extended => "EXTENDED",
            Self::Sve => "SVE",
            Self::Sme => "SME",
            Self::Other => "OTHER",
        }
    }
}

/// Whether a branch is a call or a return. Only some CPUs report this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallReturn {
    Call,
    Return,
    Neither,
}

/// Everything that an operation packet says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub class: Class,
    pub subclass: Option<Subclass>,
    pub link: Option<CallReturn>,
    /// SVE's effective vector length or SME's tile size, in bits; else 0.
    pub vector_bits: u32,
    flags: u16,
}

/// The flags of an [`Operation`].
pub mod flag {
    pub const ATOMIC: u16 = 1 << 0;
    pub const EXCLUSIVE: u16 = 1 << 1;
    pub const ACQUIRE_RELEASE: u16 = 1 << 2;
    pub const PREDICATED: u16 = 1 << 3;
    pub const GATHER_SCATTER: u16 = 1 << 4;
    pub const FLOATING_POINT: u16 = 1 << 5;
    pub const ADVANCED_SIMD: u16 = 1 << 6;
    pub const CONDITIONAL: u16 = 1 << 7;
    pub const INDIRECT: u16 = 1 << 8;
    /// A branch that used the guarded control stack.
    pub const GUARDED: u16 = 1 << 9;
    /// A common access to the guarded control stack, such as a call or a return makes.
    pub const COMMON: u16 = 1 << 10;
}

/// Every operation, by class and payload. Looking one up takes no branch.
static OPERATIONS: [Operation; 1024] = {
    let mut all = [Operation::decode(0, 0); 1024];
    let mut index = 0;
    while index < all.len() {
        all[index] = Operation::decode((index >> 8) as u8, index as u8);
        index += 1;
    }
    all
};

impl Operation {
    /// The operation of a packet whose two bytes are the low half-word of `packet`.
    #[inline]
    pub fn of(packet: u64) -> &'static Self {
        &OPERATIONS[((packet & 3) << 8 | packet >> 8 & 0xff) as usize]
    }

    #[inline]
    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    const fn decode(class: u8, payload: u8) -> Self {
        use flag::*;
        let class = match class {
            0 => Class::Other,
            1 if payload & 1 == 0 => Class::Load,
            1 => Class::Store,
            2 => Class::Branch,
            _ => Class::Reserved,
        };
        let subclass = subclass(class, payload);
        // The flag that each bit of the payload stands for, from bit 0 up.
        let meanings: &[u16] = match (class, subclass) {
            (Class::Branch, _) => &[CONDITIONAL, INDIRECT, GUARDED],
            (Class::Other, Some(Subclass::Sve)) => &[0, FLOATING_POINT, PREDICATED],
            (_, Some(Subclass::Sve)) => &[0, 0, PREDICATED, 0, 0, 0, 0, GATHER_SCATTER],
            (_, Some(Subclass::Sme)) => &[0, FLOATING_POINT],
            (_, Some(Subclass::Other)) => &[CONDITIONAL, FLOATING_POINT, ADVANCED_SIMD],
            (_, Some(Subclass::Extended)) => &[0, 0, ATOMIC, EXCLUSIVE, ACQUIRE_RELEASE],
            (_, Some(Subclass::GuardedStack)) => &[0, 0, COMMON],
            _ => &[],
        };
        let (mut flags, mut bit) = (0, 0);
        while bit < meanings.len() {
            flags |= meanings[bit] * (payload >> bit & 1) as u16;
            bit += 1;
        }
        let vector_bits = match subclass {
            Some(Subclass::Sve) => 32 << (payload >> 4 & 7),
            Some(Subclass::Sme) => 128 << (payload >> 3 & 0xe | payload >> 2 & 1),
            _ => 0,
        };
        let link = match (class, payload >> 3 & 3) {
            (Class::Branch, 1) => Some(CallReturn::Call),
            (Class::Branch, 2) => Some(CallReturn::Return),
            (Class::Branch, 3) => Some(CallReturn::Neither),
            _ => None,
        };
        Self { class, subclass, link, vector_bits, flags }
    }
}

const fn subclass(class: Class, payload: u8) -> Option<Subclass> {
    Some(match (class, payload) {
        (Class::Branch | Class::Reserved, _) => return None,
        (Class::Other, 0..=7) => Subclass::Other,
        (Class::Other, _) if payload & 0x89 == 0x08 => Subclass::Sve,
        (Class::Other, _) if payload & 0x89 == 0x88 => Subclass::Sme,
        (Class::Other, _) => return None,
        (_, 0x00 | 0x01) => Subclass::General,
        (_, 0x04 | 0x05) => Subclass::SimdFp,
        (_, 0x10 | 0x11) => Subclass::Unspecified,
        (_, 0x14 | 0x15) => Subclass::AllocationTag,
        (_, 0x20 | 0x21) => Subclass::MemoryCopy,
        (_, 0x25) => Subclass::MemorySet,
        (_, 0x30 | 0x31) => Subclass::SystemRegister,
        (_, 0x40 | 0x41 | 0x44 | 0x45) => Subclass::GuardedStack,
        _ if payload & 0xe2 == 0x02 => Subclass::Extended,
        _ if payload & 0x0a == 0x08 => Subclass::Sve,
        _ => return None,
    })
}
