//! Checks decoded fields against rtlp-lib, a TLP parser that shares nothing with ours.

#[macro_use(test)]
extern crate hwtrace_tests;

use hwtrace_hisi_ptt::{EntryFormat, Tlp, TlpKind};
use hwtrace_tests::corpus;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rtlp_lib::{TlpMode, TlpPacket, TlpType};

fn main() -> std::process::ExitCode {
    hwtrace_tests::run_tests([])
}

const TYPES: [(TlpType, TlpKind); 19] = [
    (TlpType::MemReadReq, TlpKind::MRd),
    (TlpType::MemReadLockReq, TlpKind::MRdLk),
    (TlpType::MemWriteReq, TlpKind::MWr),
    (TlpType::DeferrableMemWriteReq, TlpKind::DMWr),
    (TlpType::FetchAddAtomicOpReq, TlpKind::FetchAdd),
    (TlpType::SwapAtomicOpReq, TlpKind::Swap),
    (TlpType::CompareSwapAtomicOpReq, TlpKind::Cas),
    (TlpType::IOReadReq, TlpKind::IoRd),
    (TlpType::IOWriteReq, TlpKind::IoWr),
    (TlpType::ConfType0ReadReq, TlpKind::CfgRd0),
    (TlpType::ConfType0WriteReq, TlpKind::CfgWr0),
    (TlpType::ConfType1ReadReq, TlpKind::CfgRd1),
    (TlpType::ConfType1WriteReq, TlpKind::CfgWr1),
    (TlpType::MsgReq, TlpKind::Msg),
    (TlpType::MsgReqData, TlpKind::MsgD),
    (TlpType::Cpl, TlpKind::Cpl),
    (TlpType::CplData, TlpKind::CplD),
    (TlpType::CplLocked, TlpKind::CplLk),
    (TlpType::CplDataLocked, TlpKind::CplDLk),
];

fn decode(format: EntryFormat, buffer: &[u8]) -> Vec<Tlp> {
    let mut tlps = Vec::new();
    format.read(buffer, &mut tlps);
    tlps
}

fn decode_words(format: EntryFormat, words: &[u32]) -> Tlp {
    decode(format, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())[0]
}

fn as_8dw(prefix: u32, [dw0, dw1, dw2, dw3]: [u32; 4]) -> Tlp {
    decode_words(EntryFormat::EightDw, &[u32::MAX, prefix, dw0, dw1, dw2, dw3, 0, 0])
}

fn as_4dw([dw0, dw1, dw2, dw3]: [u32; 4]) -> Tlp {
    let [t9, t8, th] = [23, 19, 16].map(|bit| dw0 >> bit & 1);
    let packed = (dw0 >> 24) << 25 | t9 << 24 | t8 << 23 | th << 22 | (dw0 & 0x3ff) << 11;
    decode_words(EntryFormat::FourDw, &[packed, dw1, dw2, dw3])
}

fn some(value: impl Into<u32>) -> Option<u32> {
    Some(value.into())
}

/// Asserts that `tlp` has the fields that rtlp-lib finds in `header`.
fn assert_agrees(tlp: &Tlp, header: [u32; 4]) {
    let bytes = header.iter().flat_map(|word| word.to_be_bytes()).collect();
    let packet = TlpPacket::new(bytes, TlpMode::NonFlit).unwrap();
    let kind = TYPES.iter().find(|(theirs, _)| packet.tlp_type().is_ok_and(|it| it == *theirs));
    let Some((their_kind, kind)) = kind else {
        // rtlp-lib refuses routings 6 and 7, which are reserved but still mark messages.
        assert!(tlp.kind == TlpKind::Unknown || tlp.routing() >= Some(6), "{header:08x?}");
        return;
    };
    if their_kind.to_string().starts_with("Message") && header[0] >> 29 & 1 == 0 {
        // rtlp-lib accepts a message with a three-word header, which PCIe does not define.
        return assert_eq!(tlp.kind, TlpKind::Unknown);
    }
    assert_eq!((tlp.kind, tlp.kind.is_non_posted()), (*kind, their_kind.is_non_posted()));

    // rtlp-lib shows the fields of word 0 only in its debug text.
    let text = format!("{:?}", packet.header());
    let head = |name: &str| -> u32 {
        let (_, rest) = text.split_once(&format!(" {name}: ")).unwrap();
        rest.split([',', ' ']).next().unwrap().parse().unwrap()
    };
    let whole = tlp.format == EntryFormat::EightDw;
    let flag = |name, mask| whole.then(|| head(name) & mask != 0);
    assert_eq!(tlp.traffic_class(), whole.then(|| head("tc")));
    assert_eq!([tlp.no_snoop(), tlp.relaxed_ordering()], [flag("attr", 1), flag("attr", 2)]);
    assert_eq!(tlp.id_ordering(), flag("attr_b2", 1));
    assert_eq!([tlp.poisoned(), tlp.digest()], [flag("ep", 1), flag("td", 1)]);
    assert_eq!(tlp.address_type(), (whole && kind.is_memory()).then(|| head("at")));
    let length = if head("length") == 0 { 1024 } else { head("length") };
    assert_eq!(
        tlp.length(),
        (![TlpKind::Cpl, TlpKind::CplLk, TlpKind::Msg].contains(kind)).then_some(length)
    );
    assert_eq!(tlp.payload_bytes(), some(if head("format") & 2 == 0 { 0 } else { 4 * length }));

    let hinted = kind.is_memory() && head("th") == 1;
    let (requester, tag) = assert_body_agrees(tlp, &packet, hinted);
    assert_eq!(tlp.requester(), some(requester));
    let tag = head("t9") << 9 | head("t8") << 8 | u32::from(tag);
    assert_eq!(tlp.tag(), (!hinted || *kind != TlpKind::MWr).then_some(tag));
}

/// Checks words 1 to 3, and returns the requester and the tag's low byte.
fn assert_body_agrees(tlp: &Tlp, packet: &TlpPacket, hinted: bool) -> (u16, u8) {
    let body = packet.data();
    if tlp.kind.is_completion() {
        let theirs = rtlp_lib::new_cmpl_req(body).unwrap();
        assert_eq!(tlp.completer(), some(theirs.cmpl_id()));
        assert_eq!(tlp.status(), some(theirs.cmpl_stat()));
        assert_eq!(tlp.byte_count_modified(), Some(theirs.bcm() == 1));
        let byte_count = if theirs.byte_cnt() == 0 { 4096 } else { theirs.byte_cnt() };
        assert_eq!(tlp.byte_count(), some(byte_count));
        assert_eq!((tlp.lower_address(), tlp.address()), (some(theirs.laddr()), None));
        (theirs.req_id(), theirs.tag())
    } else if tlp.kind.is_configuration() {
        let theirs = rtlp_lib::new_conf_req(body).unwrap();
        let function = [theirs.bus_nr(), theirs.dev_nr() << 3 | theirs.func_nr()];
        assert_eq!(tlp.completer(), some(u16::from_be_bytes(function)));
        let register = u16::from_be_bytes([theirs.ext_reg_nr(), theirs.reg_nr() << 2]);
        assert_eq!((tlp.register(), tlp.address()), (some(register), None));
        (theirs.req_id(), theirs.tag())
    } else if tlp.kind.is_message() {
        let theirs = rtlp_lib::new_msg_req(body).unwrap();
        assert_eq!(tlp.message(), some(theirs.msg_code()));
        assert_eq!(tlp.destination(), (tlp.routing() == Some(2)).then(|| theirs.dw3() >> 16));
        (theirs.req_id(), theirs.tag())
    } else {
        let theirs = rtlp_lib::new_mem_req(body, &packet.tlp_format().unwrap()).unwrap();
        assert_eq!(tlp.address(), Some(theirs.address() & !3));
        assert_eq!(tlp.processing_hint(), hinted.then_some(theirs.address() as u32 & 3));
        let posted = tlp.kind == TlpKind::MWr;
        let steering = if posted { theirs.tag() } else { theirs.ldwbe() << 4 | theirs.fdwbe() };
        assert_eq!(tlp.steering_tag(), hinted.then_some(steering.into()));
        let enabled = posted || !(hinted || tlp.kind.is_atomic());
        assert_eq!(tlp.first_byte_enables(), enabled.then_some(theirs.fdwbe().into()));
        assert_eq!(tlp.last_byte_enables(), enabled.then_some(theirs.ldwbe().into()));
        (theirs.req_id(), theirs.tag())
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_fmt_and_type_agrees_in_both_formats(words: [u32; 4]) {
        for first_byte in 0..=0xff {
            let header = [first_byte << 24 | words[0] >> 8, words[1], words[2], words[3]];
            assert_agrees(&as_8dw(0, header), header);
            if first_byte < 0x80 {
                assert_agrees(&as_4dw(header), header);
            }
        }
    }
}

#[test]
fn zero_means_the_largest_length_and_byte_count() {
    let tlp = as_4dw([0x4a00_0000, 0x0100_0000, 0x0200_0000, 0]);
    assert_eq!([tlp.length(), tlp.payload_bytes()], [Some(1024), Some(4096)]);
    assert_eq!(tlp.byte_count(), Some(4096));
}

#[test]
fn only_a_pasid_prefix_gives_a_pasid() {
    let fields = |prefix| {
        let tlp = as_8dw(prefix, [0x2000_0001, 0x0100_000f, 1, 0]);
        (tlp.pasid(), tlp.privileged(), tlp.execute())
    };
    assert_eq!(fields(0x918f_1234), (Some(0xf_1234), Some(true), Some(false)));
    assert_eq!(fields(0x9140_0000), (Some(0), Some(false), Some(true)));
    assert_eq!(fields(0x9012_3400), (None, None, None));
    assert_eq!(fields(0), (None, None, None));
}

fn corpus_entries(name: &str, format: EntryFormat) -> Vec<Tlp> {
    let buffer = std::fs::read(corpus().join("ptt").join(name)).unwrap();
    assert_eq!(
        (EntryFormat::detect(&buffer), format.intact_bytes(&buffer)),
        (Some(format), buffer.len())
    );
    decode(format, &buffer)
}

#[test]
fn headers_from_aer_logs_agree() {
    let log = std::fs::read_to_string(corpus().join("ptt/aer-tlp-headers.txt")).unwrap();
    assert!(log.lines().count() > 20);
    for line in log.lines() {
        let mut words = line.split(' ').map(|word| u32::from_str_radix(word, 16).unwrap());
        let header = std::array::from_fn(|_| words.next().unwrap());
        assert_agrees(&as_8dw(0, header), header);
        assert_agrees(&as_4dw(header), header);
    }
}

#[test]
fn real_8dw_entries_agree() {
    for name in ["8dw-commit.bin", "8dw-doc.bin", "8dw-tail.bin"] {
        for tlp in corpus_entries(name, EntryFormat::EightDw) {
            assert_eq!((tlp.kind, tlp.requester()), (TlpKind::MWr, Some(0x0100)));
            assert_agrees(&tlp, tlp.words);
        }
    }
}

#[test]
fn real_4dw_entries_are_read_from_the_high_end_of_word_0() {
    let cases = [
        ("4dw-cpld.bin", [0x4a00_0010, 0x0000_0040, 0x5101_0040, 0], 0x768),
        ("4dw-2022.bin", [0x2000_0001, 0x0080_100f, 0x0000_0400, 0x0001_0148], 0x7ff),
    ];
    for (name, header, stamp) in cases {
        let tlps = corpus_entries(name, EntryFormat::FourDw);
        assert_agrees(&tlps[0], header);
        assert_eq!((tlps[0].so(), tlps[0].stamp), (Some(true), stamp));
    }
}
