//! Targets for the kernel's files.

use std::sync::LazyLock;

use hwtrace_capture::{Map, Sideband};
use hwtrace_plugin_api::Mode;
use hwtrace_tests::coresight::patched_kernel::{self, WITH_TRACEPOINT, WITHOUT_TRACEPOINT};
use hwtrace_tests::{Case, Elf};

use super::machine::{explore, machine, map, sideband};
use super::programs::{compiled, made};
use super::{Target, board, texts};

const TEXT: u64 = 0xffff_8000_8000_0000;
const NEAR: u64 = TEXT - 0x10_0000;
/// Out of a branch's reach from the kernel.
const FAR: u64 = TEXT - 0x2000_0000;

static KERNEL: LazyLock<Elf> = LazyLock::new(|| patched_kernel::vmlinux().elf);

/// A machine whose kernel is at [`TEXT`], and which has `maps` too.
fn booted(maps: impl IntoIterator<Item = Map>) -> Sideband {
    let kernel = Map { offset: TEXT, ..map(Mode::KERNEL, TEXT, "[kernel.kallsyms]_text") };
    let architecture = Some(object::Architecture::Aarch64);
    let maps = [kernel].into_iter().chain(maps);
    Sideband { os_release: "0.1.0".into(), architecture, ..sideband(maps) }
}

/// A vmlinux or a kcore, in which the vdso and KPTI's trampoline are looked for too.
pub const VMLINUX: Target = Target {
    name: "vmlinux",
    seeds: || {
        let vdso = Elf { relocatable: true, ..Elf::new(0x1000, vec![0; 16]) };
        let vdso = vdso.symbol("linux-vdso.so.1", 0x1000, 16).to_bytes();
        // These put the trampoline's address in a register.
        let mut code = [0x92c0_001d_u32, 0xf2bf_e7fd, 0xf288_001d].map(u32::to_le_bytes).concat();
        code.extend(b"Linux version 0.1.0 (gcc)");
        code.resize(0x1000, 0);
        let symbols = [
            ("_text", 0),
            ("ret_to_user", 0),
            ("__entry_tramp_text_start", 0x1000),
            ("tramp_exit", 0x2000),
            ("__entry_tramp_text_end", 0x2100),
        ];
        let named = |elf: Elf, (name, offset)| elf.symbol(name, TEXT + offset, 0);
        let with_vdso = symbols.into_iter().fold(Elf::new(TEXT, [code, vdso].concat()), named);
        vec![KERNEL.to_bytes(), with_vdso.to_bytes()]
    },
    run: |case, choice, file| {
        let mut sideband = booted([map(Mode::USER, 0xffff_8000_0000, "[vdso]")]);
        if choice.pick(&[false, true]) {
            case.install("/vmlinux", &KERNEL);
            sideband.kcore_dir = case.write("kcore_dir/kcore", file).parent().map(Into::into);
        } else {
            case.write("symfs/vmlinux", file);
        }
        explore(&machine(case, &sideband), "[kernel.kallsyms]")
    },
};

/// Each kind of branch that the kernel links or patches.
const MODULE_SOURCE: &str = r#"
    .section .plt, "ax"; .byte 0
    .section .text.ftrace_trampoline, "ax"; .byte 0
    .section .modinfo, "a"; .asciz "vermagic=6.12.0 mod_unload", "depends=other"
    .section .init.text, "ax"; setup: ret
    .section .text.unlikely, "ax"; .balign 32; cold: b work; other: b.ne work
    .text; .global work; .type work, @function
    work: nop; nop; bl entry; bl unknown; bl entry; b tracepoint; b setup
    cbz x0, cold; tbz x0, 1, cold; adrp x0, work; site: nop; ret
    .section .altinstructions, "a"
    .word site - ., other - .; .hword 3; .byte 4, 4
    .word site - ., alt_cb_patch_nops - .; .hword 0x8004; .byte 8, 0
    .section __jump_table, "aw"; .word site - ., cold - .; .quad key - .
"#;

/// A module, which is laid out and linked as the kernel would do it.
pub const MODULE: Target = Target {
    name: "module",
    seeds: || {
        let case = compiled("demo.s", MODULE_SOURCE, "-g -fdebug-prefix-map=FOLDER=/src -c");
        [vec![made(&case, "demo.o")], board::modules()].concat()
    },
    run: |case, choice, module| {
        const CORTEX_A53: &str = "0x00000000410fd034";
        let (start, cpuid) = choice.pick(&[(NEAR, ""), (FAR, ""), (FAR, CORTEX_A53)]);
        case.install("/vmlinux", &KERNEL);
        case.write("symfs/demo.ko", module);
        let sideband = booted([map(Mode::KERNEL, start, "/demo.ko")]);
        explore(&machine(case, &Sideband { cpuid: cpuid.into(), ..sideband }), "[demo]")
    },
};

/// The code of a kernel, with the tables of its alternatives and static keys. A sound trace is
/// then fitted to them.
pub const PATCHES: Target = Target {
    name: "patches",
    seeds: || vec![KERNEL.code.clone()],
    run: |case, choice, code| {
        static CAPTURE: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let case = Case::new();
            patched_kernel::capture(
                &case,
                &[[WITH_TRACEPOINT; 6], [WITHOUT_TRACEPOINT; 6]].concat(),
            );
            made(&case, "perf.data")
        });
        case.write("perf.data", &*CAPTURE);
        case.install("/vmlinux", &Elf { code: code.into(), ..KERNEL.clone() });
        choice.run(case, "perf.data", choice.pick(&["report", "annotate", "script"]))
    },
};

/// A kallsyms, a `/proc/modules` and a `modules.dep`, with a zero byte between each two.
pub const KALLSYMS: Target = Target {
    name: "kallsyms",
    seeds: || {
        let (data, late) = (TEXT + 0x100, NEAR + 0x10000);
        let own = format!(
            "{TEXT:x} T _text\n{TEXT:x} W alias\n{TEXT:x} t $x\n{data:x} d key\n\
             {NEAR:x} t work\t[demo]\n{late:x} t _RNvCs1234_4late4init\t[late]\n\0\
             demo 4096 1 late, Live {NEAR:#x}\nlate 8192 0 - Live {late:#x} (OE)\n\0\
             kernel/demo.ko.xz:\nkernel/late.ko: kernel/demo.ko.xz\n"
        );
        [vec![own.into()], board::kernel_lists()].concat()
    },
    run: |case, choice, input| {
        let names =
            ["kcore_dir/kallsyms", "kcore_dir/modules", "symfs/lib/modules/0.1.0/modules.dep"];
        names.iter().zip(texts::<3>(input)).for_each(|(name, text)| drop(case.write(name, text)));
        let module = choice.pick(&[true, false]).then(|| map(Mode::KERNEL, NEAR, "[demo]"));
        let sideband = Sideband { kcore_dir: Some(case.path("kcore_dir")), ..booted(module) };
        explore(&machine(case, &sideband), "[kernel.kallsyms]")
    },
};
