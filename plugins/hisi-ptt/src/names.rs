//! The PCIe specification's codes, and the names that users see for them.

use hwtrace_plugin_api::Label;

labelled! {
    /// A TLP's type, whatever the width of its address.
    pub enum TlpKind {
        MRd = "MRd",
        MRdLk = "MRdLk",
        MWr = "MWr",
        DMWr = "DMWr",
        FetchAdd = "FetchAdd",
        Swap = "Swap",
        Cas = "CAS",
        IoRd = "IORd",
        IoWr = "IOWr",
        CfgRd0 = "CfgRd0",
        CfgWr0 = "CfgWr0",
        CfgRd1 = "CfgRd1",
        CfgWr1 = "CfgWr1",
        Msg = "Msg",
        MsgD = "MsgD",
        Cpl = "Cpl",
        CplD = "CplD",
        CplLk = "CplLk",
        CplDLk = "CplDLk",
        Unknown = "unknown",
    }
}

impl TlpKind {
    /// The type for a header's first byte: Fmt in bits 7:5, and Type in bits 4:0.
    #[inline]
    pub fn of(fmt_and_type: u8) -> TlpKind {
        static KINDS: [TlpKind; 256] = {
            let (mut kinds, mut byte) = ([TlpKind::Unknown; 256], 0);
            while byte < kinds.len() {
                kinds[byte] = TlpKind::classify(byte as u8 >> 5, byte as u8 & 0x1f);
                byte += 1;
            }
            kinds
        };
        KINDS[usize::from(fmt_and_type)]
    }

    const fn classify(fmt: u8, type_code: u8) -> TlpKind {
        match (type_code, fmt) {
            (0b00000, 0 | 1) => TlpKind::MRd,
            (0b00000, 2 | 3) => TlpKind::MWr,
            (0b00001, 0 | 1) => TlpKind::MRdLk,
            (0b00010, 0) => TlpKind::IoRd,
            (0b00010, 2) => TlpKind::IoWr,
            (0b00100, 0) => TlpKind::CfgRd0,
            (0b00100, 2) => TlpKind::CfgWr0,
            (0b00101, 0) => TlpKind::CfgRd1,
            (0b00101, 2) => TlpKind::CfgWr1,
            (0b01010, 0) => TlpKind::Cpl,
            (0b01010, 2) => TlpKind::CplD,
            (0b01011, 0) => TlpKind::CplLk,
            (0b01011, 2) => TlpKind::CplDLk,
            (0b01100, 2 | 3) => TlpKind::FetchAdd,
            (0b01101, 2 | 3) => TlpKind::Swap,
            (0b01110, 2 | 3) => TlpKind::Cas,
            (0b10000..=0b10111, 1) => TlpKind::Msg,
            (0b10000..=0b10111, 3) => TlpKind::MsgD,
            (0b11011, 2 | 3) => TlpKind::DMWr,
            _ => TlpKind::Unknown,
        }
    }

    /// Compiles to a single bit test. `matches!` compiles to branches, which mixed traffic
    /// mispredicts.
    #[inline]
    pub(crate) fn is_any<const N: usize>(self, kinds: [TlpKind; N]) -> bool {
        kinds.iter().fold(0_u32, |set, &kind| set | 1 << kind as u32) >> self as u32 & 1 == 1
    }

    pub fn is_known(self) -> bool {
        self != TlpKind::Unknown
    }

    pub fn is_memory_read(self) -> bool {
        self.is_any([TlpKind::MRd, TlpKind::MRdLk])
    }

    pub fn is_atomic(self) -> bool {
        self.is_any([TlpKind::FetchAdd, TlpKind::Swap, TlpKind::Cas])
    }

    pub fn is_memory(self) -> bool {
        self.is_memory_read() | self.is_any([TlpKind::MWr, TlpKind::DMWr]) | self.is_atomic()
    }

    pub fn is_io(self) -> bool {
        self.is_any([TlpKind::IoRd, TlpKind::IoWr])
    }

    pub fn is_configuration(self) -> bool {
        self.is_any([TlpKind::CfgRd0, TlpKind::CfgWr0, TlpKind::CfgRd1, TlpKind::CfgWr1])
    }

    pub fn is_message(self) -> bool {
        self.is_any([TlpKind::Msg, TlpKind::MsgD])
    }

    pub fn is_completion(self) -> bool {
        self.is_any([TlpKind::Cpl, TlpKind::CplD, TlpKind::CplLk, TlpKind::CplDLk])
    }

    /// Whether it is a request that a completion must answer.
    pub fn is_non_posted(self) -> bool {
        (self.is_memory() & (self != TlpKind::MWr)) | self.is_io() | self.is_configuration()
    }
}

labelled! {
    /// The failure that a TLP reports or carries.
    pub enum TlpError {
        UnsupportedRequest = "unsupported_request",
        CompleterAbort = "completer_abort",
        ReservedStatus = "reserved_status",
        Poisoned = "poisoned",
        Correctable = "ERR_COR",
        NonFatal = "ERR_NONFATAL",
        Fatal = "ERR_FATAL",
    }
}

pub const SUCCESSFUL: u32 = 0;
pub const UNSUPPORTED_REQUEST: u32 = 1;
pub const RETRY: u32 = 2;
pub const COMPLETER_ABORT: u32 = 4;

pub const STATUSES: &[Label<'_>] = &[
    Label::new(SUCCESSFUL as u64, "SC"),
    Label::new(UNSUPPORTED_REQUEST as u64, "UR"),
    Label::new(RETRY as u64, "RRS"),
    Label::new(COMPLETER_ABORT as u64, "CA"),
];

pub const BY_ADDRESS: u32 = 1;
pub const BY_ID: u32 = 2;

pub const ROUTINGS: &[Label<'_>] = &[
    Label::new(0, "to_root"),
    Label::new(BY_ADDRESS as u64, "by_address"),
    Label::new(BY_ID as u64, "by_id"),
    Label::new(3, "broadcast"),
    Label::new(4, "local"),
    Label::new(5, "gathered"),
];

pub const ERR_COR: u32 = 0x30;
pub const ERR_NONFATAL: u32 = 0x31;
pub const ERR_FATAL: u32 = 0x33;
pub const VENDOR_DEFINED_0: u32 = 0x7e;
pub const VENDOR_DEFINED_1: u32 = 0x7f;

pub const MESSAGES: &[Label<'_>] = &[
    Label::new(0x00, "Unlock"),
    Label::new(0x01, "Invalidate_Request"),
    Label::new(0x02, "Invalidate_Completion"),
    Label::new(0x04, "Page_Request"),
    Label::new(0x05, "PRG_Response"),
    Label::new(0x10, "LTR"),
    Label::new(0x12, "OBFF"),
    Label::new(0x14, "PM_Active_State_Nak"),
    Label::new(0x18, "PM_PME"),
    Label::new(0x19, "PME_Turn_Off"),
    Label::new(0x1b, "PME_TO_Ack"),
    Label::new(0x20, "Assert_INTA"),
    Label::new(0x21, "Assert_INTB"),
    Label::new(0x22, "Assert_INTC"),
    Label::new(0x23, "Assert_INTD"),
    Label::new(0x24, "Deassert_INTA"),
    Label::new(0x25, "Deassert_INTB"),
    Label::new(0x26, "Deassert_INTC"),
    Label::new(0x27, "Deassert_INTD"),
    Label::new(ERR_COR as u64, "ERR_COR"),
    Label::new(ERR_NONFATAL as u64, "ERR_NONFATAL"),
    Label::new(ERR_FATAL as u64, "ERR_FATAL"),
    Label::new(0x40, "Attention_Indicator_Off"),
    Label::new(0x41, "Attention_Indicator_On"),
    Label::new(0x43, "Attention_Indicator_Blink"),
    Label::new(0x44, "Power_Indicator_Off"),
    Label::new(0x45, "Power_Indicator_On"),
    Label::new(0x47, "Power_Indicator_Blink"),
    Label::new(0x48, "Attention_Button_Pressed"),
    Label::new(0x50, "Set_Slot_Power_Limit"),
    Label::new(0x52, "PTM_Request"),
    Label::new(0x53, "PTM_Response"),
    Label::new(0x54, "IDE_Sync"),
    Label::new(0x55, "IDE_Fail"),
    Label::new(VENDOR_DEFINED_0 as u64, "Vendor_Defined_0"),
    Label::new(VENDOR_DEFINED_1 as u64, "Vendor_Defined_1"),
];

pub const ADDRESS_TYPES: &[Label<'_>] = &[
    Label::new(0, "untranslated"),
    Label::new(1, "translation_request"),
    Label::new(2, "translated"),
];

pub const HINTS: &[Label<'_>] = &[
    Label::new(0, "bidirectional"),
    Label::new(1, "requester"),
    Label::new(2, "target"),
    Label::new(3, "target_priority"),
];

/// The bits of [`Tlp::flags`](crate::Tlp::flags).
pub const FLAGS: &[Label<'_>] = &[
    Label::new(0, "no_snoop"),
    Label::new(1, "relaxed_ordering"),
    Label::new(2, "id_ordering"),
    Label::new(3, "translation_request"),
    Label::new(4, "translated"),
    Label::new(5, "poisoned"),
    Label::new(6, "digest"),
    Label::new(7, "bcm"),
    Label::new(8, "execute"),
    Label::new(9, "privileged"),
    Label::new(10, "so"),
];
