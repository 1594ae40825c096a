//! Execution as a trace unit sees it.

/// What the last instruction of a step is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Nothing that a trace shows.
    Plain,
    Barrier,
    /// WFI, WFE or their timed forms, which only some trace units show.
    Wait,
    SystemCall,
    Conditional {
        target: u64,
    },
    Jump {
        target: u64,
    },
    Call {
        target: u64,
    },
    IndirectJump,
    IndirectCall,
    Return,
}

impl Ending {
    /// Classifies the A64 instruction `opcode` at `address`.
    pub fn of(opcode: u32, address: u64) -> Self {
        let target = |shift: u32, width: u32| {
            let words = (opcode << (32 - shift - width)).cast_signed() >> (32 - width);
            address.wrapping_add_signed(4 * i64::from(words))
        };
        match opcode >> 24 {
            0x14..=0x17 => Self::Jump { target: target(0, 26) },
            0x94..=0x97 => Self::Call { target: target(0, 26) },
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Self::Conditional { target: target(5, 19) },
            0x36 | 0x37 | 0xb6 | 0xb7 => Self::Conditional { target: target(5, 14) },
            0xd6 | 0xd7 => match opcode >> 21 & 0b111 {
                1 => Self::IndirectCall,
                2 => Self::Return,
                _ => Self::IndirectJump,
            },
            0xd4 if opcode & 0x00e0_001f == 1 => Self::SystemCall,
            _ if opcode & !0x0f00 == 0xd503_30df => Self::Barrier,
            _ if opcode & !0x20 == 0xd503_205f || opcode & !0x3f == 0xd503_1000 => Self::Wait,
            _ => Self::Plain,
        }
    }

    pub fn is_branch(self) -> bool {
        !matches!(self, Self::Plain | Self::Barrier | Self::Wait | Self::SystemCall)
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call { .. } | Self::IndirectCall)
    }

    pub fn is_indirect(self) -> bool {
        matches!(self, Self::IndirectJump | Self::IndirectCall | Self::Return)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    SystemCall,
    Interrupt,
}

/// One run of instructions in sequence, of which only the last can branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub start: u64,
    /// Exclusive.
    pub end: u64,
    pub ending: Ending,
    /// Where the last instruction leads.
    pub next: u64,
    /// The kernel takes over before `next` runs. It may return elsewhere, or never.
    pub exception: Option<Exception>,
}

impl Step {
    /// The step of these instructions, if their last can be followed by the one at `following`.
    pub fn new(start: u64, end: u64, ending: Ending, following: u64) -> Option<Self> {
        let step = Self { start, end, ending, next: following, exception: None };
        match ending {
            Ending::SystemCall => {
                Some(Self { next: end, exception: Some(Exception::SystemCall), ..step })
            }
            Ending::Conditional { target } => [target, end].contains(&following).then_some(step),
            Ending::Jump { target } | Ending::Call { target } => {
                (following == target).then_some(step)
            }
            _ => (ending.is_indirect() || following == end).then_some(step),
        }
    }

    pub fn instructions(&self) -> u64 {
        (self.end - self.start) / 4
    }

    /// Whether it ends in a branch that was taken.
    pub fn taken(&self) -> bool {
        match self.ending {
            Ending::Conditional { .. } => self.next != self.end,
            ending => ending.is_branch(),
        }
    }
}

/// A load or a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub pc: u64,
    pub address: u64,
    pub store: bool,
}
