//! A kernel that has patched itself, decoded from its unpatched vmlinux.

use hwtrace_tests::Case;
use hwtrace_tests::assembler::{Assembly, assemble};
use hwtrace_tests::coresight::{Packets, Setup};
use serde_json::Value;

const KERNEL: &str = "
    _text: bl entry; .back: b _text
    entry: nop; .capability: b .slow
    .a: b .b; nop; b.ne .b
    .b: b .c; nop; b.ne .c
    .c: b .d; nop; b.ne .d
    .d: b .e; nop; b.ne .e
    .e: nop; ret
    .slow: nop 2; b.ne .slow; ret
    tracepoint: nop; b.ne tracepoint; b .capability
    .replacement: nop
    __alt_instructions: nop 15
    __alt_instructions_end: nop
    __start___jump_table: nop 4
    __stop___jump_table: nop
    key: nop";

/// The atoms of one turn of the loop, on a CPU that has the capability.
const WITH_TRACEPOINT: &str = "EENEEEEEE";
const WITHOUT_TRACEPOINT: &str = "EEEEEE";

/// A static key guards the tracepoint, and an alternative takes away the branch to the slow path.
/// Four more alternatives are off, but would give the same atoms if they were on.
fn vmlinux() -> Assembly {
    let mut kernel = assemble(0xffff_8000_8000_0000, KERNEL).unwrap();
    let at = |label: &str| kernel.labels.resolve(label).unwrap();
    let mut write = |place: &str, bytes: &[u8]| {
        let offset = (at(place) - at("_text")) as usize;
        kernel.elf.code[offset..][..bytes.len()].copy_from_slice(bytes);
    };
    for (place, target, size) in [
        ("__start___jump_table", "entry", 4),
        ("__start___jump_table+4", "tracepoint", 4),
        ("__start___jump_table+8", "key", 8),
    ] {
        write(place, &at(target).wrapping_sub(at(place)).to_le_bytes()[..size]);
    }
    for (capability, site) in (0..).zip([".capability", ".a", ".b", ".c", ".d"]) {
        let field = |offset| format!("__alt_instructions+{}", 12 * capability + offset);
        for (place, target) in [(field(0), site), (field(4), ".replacement")] {
            write(&place, &at(target).wrapping_sub(at(&place)).to_le_bytes()[..4]);
        }
        write(&field(8), &[capability, 0, 4, 4]);
    }
    kernel
}

fn report_of(turns: &[&str]) -> Value {
    let (case, setup, Assembly { elf, labels }) = (Case::new(), Setup::ete(), vmlinux());
    let mut out = Packets::new();
    out.alignment_sync().trace_info(0, None).trace_on();
    out.address_and_context(elf.address, setup.context(1, 1000));
    for atoms in turns {
        out.atoms(atoms).address(labels.resolve(".back").unwrap()).atoms("E");
    }
    let mut perf = setup.create(case.data()).unwrap();
    perf.mmap(&case.install("/vmlinux", &elf)).itrace_start().time(1000);
    perf.trace(&setup.sink_bytes(0, &out.take()), setup.aux_flags());
    perf.finish().unwrap();
    case.every_path("report --format json --sort symbol").success().json()
}

fn instructions(report: &Value, symbol: &str) -> u64 {
    let row = report["rows"].as_array().unwrap().iter().find(|row| row["symbol"] == symbol);
    row.map_or(0, |row| row["instructions"].as_u64().unwrap())
}

#[test]
fn the_trace_shows_which_alternatives_and_static_keys_were_on() {
    for (turn, entry, tracepoint) in [(WITH_TRACEPOINT, 8, 3), (WITHOUT_TRACEPOINT, 8, 0)] {
        let report = report_of(&[turn; 50]);
        let found = ["_text", "entry", "tracepoint"].map(|name| instructions(&report, name));
        assert_eq!(found, [2, entry, tracepoint].map(|each| 50 * each), "{report}");
        assert_eq!(report["problems"].as_array().unwrap().len(), 0, "{report}");
    }
}

#[test]
fn a_key_that_changes_during_the_recording_costs_its_code_and_invents_none() {
    let report = report_of(&[[WITH_TRACEPOINT; 25], [WITHOUT_TRACEPOINT; 25]].concat());
    assert_eq!(
        ["_text", "entry", "tracepoint"].map(|name| instructions(&report, name)),
        [100, 0, 0]
    );
    assert!(report["problems"][0]["reason"].as_str().unwrap().ends_with("record with --kcore"));
}
