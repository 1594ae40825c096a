use super::packet::Etm4Packet;
use super::parser::Etm4Parser;
use super::text;
use crate::config::Etm4Config;

const ETM4_2: Etm4Config = Etm4Config {
    configr: 0,
    idr0: 0x0800_0ea1,
    idr1: 0x4100_f420,
    idr2: 0x2000_1088,
    idr8: 32,
    devarch: 0,
    m_profile: false,
};
const ETE_1_3: Etm4Config = Etm4Config { idr1: 0x4100_fff0, devarch: 0x4773_5a13, ..ETM4_2 };

/// The listing's line for each packet. Also checks that no truncation of a packet parses.
fn lines(config: Etm4Config, packets: &[&[u8]]) -> Vec<String> {
    let mut parser = Etm4Parser::new(config);
    let line = |&bytes: &&[u8]| {
        (0..bytes.len()).for_each(|len| assert_eq!(parser.parse(&bytes[..len]), None));
        let (packet, len) = parser.parse(bytes).unwrap();
        assert_eq!(len, bytes.len(), "{bytes:x?}");
        let mut line = String::new();
        text::describe(&packet, bytes[0], &config, &mut line);
        line
    };
    packets.iter().map(line).collect()
}

#[test]
fn the_version_comes_from_devarch_only_if_idr1_says_so() {
    assert_eq!(ETE_1_3.name(), "ETEv1.3");
    assert_eq!(Etm4Config { idr1: 0x4100_f423, ..ETE_1_3 }.name(), "ETMv4.2");
    assert_eq!(Etm4Config { devarch: 0x4776_4a13, ..ETE_1_3 }.name(), "ETMv4.6");
}

#[test]
fn addresses_build_on_the_history_until_trace_info() {
    let packets: [&[u8]; 7] = [
        &[0x9d, 0x01, 0x01, 0x34, 0x12, 0xff, 0xff, 0xff, 0xff],
        &[0x95, 0x82, 0x80],
        &[0x9a, 0x00, 0x00, 0x01, 0x00],
        &[0x92],
        &[0x96, 0x7f],
        &[0x01, 0x00],
        &[0x95, 0x01],
    ];
    let expected = [
        "I_ADDR_L_64IS0 0xffffffff12340204",
        "I_ADDR_S_IS0 0xffffffff12350008",
        "I_ADDR_L_32IS0 0xffffffff00010000",
        "I_ADDR_MATCH 0xffffffff12340204",
        "I_ADDR_S_IS1 0xffffffff123402fe",
        "I_TRACE_INFO info=0x0",
        "I_ADDR_S_IS0 0x4",
    ];
    assert_eq!(lines(ETM4_2, &packets), expected);
}

#[test]
fn cycle_counts_add_the_threshold_and_carry_commits() {
    let packets: [&[u8]; 5] =
        [&[0x01, 0x09, 0x01, 0x10], &[0x1e], &[0x0d, 0xf3], &[0x0e, 0x05, 0x80, 0x01], &[0x0f, 2]];
    let expected = [
        "I_TRACE_INFO info=0x1 threshold=16",
        "I_CCNT_F3 cycles=18 commit=4",
        "I_CCNT_F2 cycles=19 commit=32",
        "I_CCNT_F1 cycles=144 commit=5",
        "I_CCNT_F1 commit=2",
    ];
    assert_eq!(lines(ETM4_2, &packets), expected);
}

#[test]
fn contexts_name_realm_and_root() {
    let packets: [&[u8]; 2] = [&[0x81, 0xf9, 1, 0, 0, 0, 2, 0, 0, 0], &[0x81, 0x1b]];
    let expected = ["I_CTXT AArch64 EL1 Realm cid=0x2 vmid=0x1", "I_CTXT AArch64 EL3 Root"];
    assert_eq!(lines(ETE_1_3, &packets), expected);
}

#[test]
fn each_architecture_reserves_the_headers_of_the_other() {
    let parse = |config, header| Etm4Parser::new(config).parse(&[header; 10]).unwrap().0;
    for header in [0x09, 0x0a, 0x0b, 0x88, 0xb0] {
        assert_eq!(parse(ETM4_2, header), Etm4Packet::Reserved);
        assert_ne!(parse(ETE_1_3, header), Etm4Packet::Reserved);
    }
    assert_eq!(
        [ETM4_2, ETE_1_3].map(|it| parse(it, 0x07)),
        [Etm4Packet::ExceptionReturn, Etm4Packet::Reserved]
    );
}

#[test]
fn an_endless_number_is_malformed() {
    assert_eq!(lines(ETM4_2, &[&[0x2d, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80]]), ["I_BAD_SEQUENCE"]);
}
