//! One thing that a program or its core reported, in the same form for an STM and an ITM.

use hwtrace_plugin_api::Label;

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum RecordKind {
            $($(#[$doc])* $kind,)*
        }

        pub const KINDS: &[Label] = &[$(Label::new(RecordKind::$kind as u64, $name),)*];
    };
}

kinds! {
    /// The program wrote to a stimulus port.
    Write "write",
    /// It wrote no data, which usually ends a message.
    Flag "flag",
    Trigger "trigger",
    /// The frequency of the timestamps, in hertz.
    Frequency "frequency",
    Timestamp "timestamp",
    Error "error",
    /// A periodic sample of the program counter.
    Pc "pc",
    /// Such a sample, while the core slept.
    Sleep "sleep",
    ExceptionEntry "exception_entry",
    ExceptionExit "exception_exit",
    /// The core went back to an exception that had been pre-empted, or to thread mode.
    ExceptionReturn "exception_return",
    /// One of the DWT's counters wrapped.
    Counter "counter",
    PmuOverflow "pmu_overflow",
    /// The instruction that made an access which a comparator watches.
    DataPc "data_pc",
    DataAddress "data_address",
    DataRead "data_read",
    DataWrite "data_write",
    DataMatch "data_match",
    /// A hardware packet that the architecture reserves.
    Reserved "reserved",
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub kind: RecordKind,
    pub value: u64,
    /// The width of `value`; 0 if there is none.
    pub bits: u8,
    pub is_marked: bool,
    /// Whether trace was lost just before it.
    pub follows_loss: bool,
    pub comparator: Option<u8>,
    pub master: Option<u16>,
    pub port: Option<u16>,
    pub ticks: Option<u64>,
    pub global_ticks: Option<u64>,
    /// The line that this write completes.
    pub text: Option<Box<str>>,
}

impl Record {
    #[inline]
    pub fn new(kind: RecordKind, value: u64, bits: u8) -> Self {
        Self {
            kind,
            value,
            bits,
            is_marked: false,
            follows_loss: false,
            comparator: None,
            master: None,
            port: None,
            ticks: None,
            global_ticks: None,
            text: None,
        }
    }

    /// The exception's number, in which IRQ 0 is 16.
    pub fn exception(&self) -> Option<u64> {
        use RecordKind::*;
        matches!(self.kind, ExceptionEntry | ExceptionExit | ExceptionReturn)
            .then_some(self.value & 0x1ff)
    }

    /// Armv8-M may give only the low bits of an instruction's address, which is then not known.
    pub fn pc(&self) -> Option<u64> {
        (matches!(self.kind, RecordKind::Pc | RecordKind::DataPc) && self.bits == 32)
            .then_some(self.value)
    }
}
