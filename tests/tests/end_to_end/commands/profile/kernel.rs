//! The kernel and its modules, wherever they were loaded.

use hwtrace_tests::coresight::{Context, Packets, Setup, exception};
use hwtrace_tests::perf::Mapping;
use hwtrace_tests::{Case, Elf, board_input, tool};

const LINKED: u64 = 0xffff_8000_8000_0000;

/// The module calls into the kernel, which returns.
fn record(case: &Case, data: &str, slide: u64) {
    let (text, module, setup) = (LINKED + slide, LINKED + slide / 2 - 0x10_0000, Setup::ete());
    let mut perf = setup.create(case.path(data)).unwrap();
    let kernel = Mapping::code("[kernel.kallsyms]_text", text, 0x1000);
    perf.time(1).exec("prog").mmap(&Mapping { file_offset: text, ..kernel });
    perf.mmap(&Mapping::code("/lib/modules/my-driver.ko", module, 0x1000))
        .itrace_start()
        .time(1000);
    let mut packets = Packets::new();
    packets.start(module, Context { el: 1, ..Context::user(1000) }).atoms("EE").address(module + 8);
    setup.write(&mut perf, packets.exception(exception::IRQ, module + 12).bytes(), 0);
    perf.finish().unwrap();
}

#[test]
fn boots_with_different_addresses_merge_at_the_linked_ones() {
    let compiler = tool("aarch64-linux-gnu-gcc");
    let case = Case::new();
    let vmlinux = Elf::assemble(LINKED, "_text: nop 2\nschedule: nop; ret");
    case.write("symfs/vmlinux", vmlinux.to_bytes());
    case.write("driver.s", "work: nop\nbl schedule\nnop\ncbz x0, work\n");
    case.run_tool(compiler, "-g -c driver.s -o symfs/my-driver.ko").success();
    record(&case, "a.data", 0x20_0000);
    record(&case, "b.data", 0x120_0000);
    case.run("profile a.data b.data -o both.counts").success();

    let profile = |format, binary| {
        case.run(format!("profile both.counts --format {format} --binary {binary}")).success()
    };
    let (entry, exit) = (LINKED + 8, LINKED + 12);
    assert_eq!(
        profile("bolt", "vmlinux").stdout,
        format!("B {exit:x} 0 2 0\nB 0 {entry:x} 2 0\nF {entry:x} {exit:x} 2\n")
    );
    profile("llvm", "[kernel.kallsyms]").prints("1\n8-c:2\n");
    // The module's code follows its ELF header. A branch to 0 would be a call of `work`.
    profile("autofdo", "[my_driver]").prints("2\n40-44:2\n48-48:2\n0\n0\n");
    profile("lcov", "my-driver.ko").prints("BRDA:4,0,0,-").prints("DA:3,2\nDA:4,0\n");
}

#[test]
fn a_missing_kernel_is_not_blamed_on_kcore() {
    for input in ["ete-vhe/user-kernel", "spe-vhe/spe"].map(board_input) {
        let run = Case::new().run(format!("profile {input} --format llvm --binary vmlinux"));
        let stderr = run.exits(1).says("-k VMLINUX").stderr;
        assert!(!stderr.contains("--kcore"), "{stderr}");
    }
}
