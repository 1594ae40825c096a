//! A small kernel with the tables by which Linux patches itself, and traces of it once patched.

use super::{Packets, Setup};
use crate::Case;
use crate::assembler::{Assembly, assemble};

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
pub const WITH_TRACEPOINT: &str = "EENEEEEEE";
pub const WITHOUT_TRACEPOINT: &str = "EEEEEE";

/// A static key guards the tracepoint, and an alternative takes away the branch to the slow path.
/// Four more alternatives are off, but would give the same atoms if they were on.
pub fn vmlinux() -> Assembly {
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

/// Writes a capture of some turns of the loop, and installs its vmlinux.
pub fn capture(case: &Case, turns: &[&str]) {
    let (setup, Assembly { elf, labels }) = (Setup::ete(), vmlinux());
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
}
