//! OpenCSD reads each kind of packet as the encoder meant it.

use hwtrace_tests::coresight::{Context, Packets, Setup, exception};
use hwtrace_tests::{Case, Elf, tool};

type Send = fn(&mut Packets) -> &mut Packets;

const REALM: Context = Context {
    el: 2,
    aarch64: true,
    non_secure: true,
    realm_or_root: true,
    vmid: Some(0x11),
    context_id: Some(0x22),
};

/// In order, since addresses and timestamps build on earlier ones.
const PACKETS: &[(Send, &str)] = &[
    (|it| it.alignment_sync().trace_info(0, Some(4)), "CC_THRESHOLD=0x4"),
    (|it| it.context(REALM), "EL2, Realm; CID=0x00000022; VMID=0x0011"),
    (|it| it.address(0xffff_8000_1234_5678), "Addr=0xFFFF800012345678"),
    (|it| it.address(0xffff_8000_0001_fe04), "32 bit, IS0.; Addr=0xFFFF80000001FE04"),
    (|it| it.address(0xffff_8000_0000_0008), "Short, IS0.; Addr=0xFFFF800000000008"),
    (|it| it.address(0xffff_8000_1234_5678), "[2]; Addr=0xFFFF800012345678"),
    (|it| it.address(0x8765_c321), "64 bit, IS1.; Addr=0x000000008765C320"),
    (|it| it.address(0x8765_0103), "Short, IS1.; Addr=0x0000000087650102"),
    (|it| it.source_address(0x8765_0200), "Source Address, Short, IS0.; Addr=0x0000000087650200"),
    (|it| it.q(Some(300), 0x8765_0204), "Count(300); Addr=0x0000000087650204"),
    (|it| it.timestamp(0xfedc_ba98_7654_3210), "Updated val = 0xfedcba9876543210"),
    (|it| it.timestamp_and_cycles(0xfedc_ba98_7654_4000, 200), "0xfedcba9876544000; CC=0xc8"),
    (|it| it.cycle_count(1000, None), "Count=0x3e8"),
    (|it| it.atom(true).mispredict(3), "Cancel Format 3.; Atom: E, Cancel(3), Mispredict"),
    (|it| it.mispredict(200), "Cancel(200), Mispredict"),
    (|it| it.exception(exception::DATA_FAULT, 0x100), "Data Fault"),
    (|it| it.transaction_failure(), "I_TRANS_FAIL"),
    (|it| it.pe_reset(), "I_PE_RESET"),
    (|it| it.instrumentation(1, 0xabcd), "EL1; Payload=0xabcd"),
];

#[test]
fn opencsd_lists_what_was_encoded() {
    let lister = tool("trc_pkt_lister");
    let mut packets = Packets::new();
    for (send, _) in PACKETS {
        send(&mut packets);
    }
    let case = Case::new();
    Setup::ete().snapshot(&case, &Elf::assemble(0, "nop"), packets.bytes());
    let listing = case.run_tool(lister, "-ss_dir snapshot -logstdout").success().stdout;
    let mut lines = listing.lines();
    for (_, expected) in PACKETS {
        assert!(lines.any(|line| line.contains(expected)), "no {expected:?} in\n{listing}");
    }
}
