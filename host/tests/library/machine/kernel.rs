//! The kernel's code and symbols.

use hwtrace_capture::BuildId;
use hwtrace_tests::Elf;

use super::*;

const LINKED: u64 = 0xffff_8000_8000_0000;
/// Where KASLR put it.
const TEXT: u64 = LINKED + 0x120_0000;
const MODULE: u64 = TEXT - 0x10_0000;

fn vmlinux() -> Elf {
    let elf = Elf::new(LINKED, vec![0x11; 0x3000]);
    elf.symbol("_text", LINKED, 0).symbol("schedule", LINKED + 0x100, 0x40).symbol(
        "kfree",
        LINKED + 0x2040,
        0x40,
    )
}

fn kernel_map(start: u64, len: u64, path: &str) -> Map {
    Map { mode: Mode::KERNEL, ..map(NO_ID, start, len, path) }
}

/// A sideband that starts with the kernel's map.
fn booted(changes: impl IntoIterator<Item = (u64, Change)>) -> Sideband {
    let kernel = Map { offset: TEXT, ..kernel_map(TEXT, 0x3000, "[kernel.kallsyms]_text") };
    sideband([(0, Change::Map(kernel))].into_iter().chain(changes))
}

fn with_vmlinux(case: &Case) -> CodePaths {
    CodePaths { vmlinux: Some(case.write("vmlinux", vmlinux().to_bytes())), ..paths(case) }
}

fn kernel(machine: &Machine, time: u64) -> ContextId {
    machine.locate(&at(PID, time, Mode::KERNEL)).context
}

fn word(machine: &Machine, time: u64, address: u64) -> Option<u32> {
    let region = machine.region(kernel(machine, time), address);
    let bytes = region.code.get((address - region.start) as usize..)?;
    Some(u32::from_le_bytes(*bytes.first_chunk()?))
}

#[test]
fn vmlinux_is_moved_by_kaslr_and_shared_by_all_processes() {
    let case = Case::new();
    let processes = [PID, 8].map(|pid| (1, Change::Map(map(pid, 0x1000, 0x1000, "/a"))));
    let machine = machine(&booted(processes), &with_vmlinux(&case));
    let [ours, theirs] = [PID, 8].map(|tid| machine.locate(&at(tid, 1, Mode::KERNEL)));
    assert_eq!(ours.space, theirs.space);
    assert_eq!(dso(&machine, ours.context, TEXT), Some("[kernel.kallsyms]"));
    assert_eq!(dso(&machine, ours.context, 0x1000), Some("a"));
    assert_eq!(symbol(&machine, ours.context, TEXT + 0x104), Some("schedule"));
    assert_eq!(word(&machine, 1, TEXT + 0x2ffc), Some(0x1111_1111));
}

#[test]
fn vmlinux_of_another_build_is_refused() {
    let (case, mut sideband) = (Case::new(), booted([]));
    sideband.build_ids.push(("[kernel.kallsyms]".into(), BuildId::new(&[1; 20]).unwrap()));
    let machine = machine(&sideband, &with_vmlinux(&case));
    assert_eq!(word(&machine, 1, TEXT), None);
    let message = machine.mappings().next().unwrap().image().unwrap_err().to_string();
    assert!(message.contains("another build ID") && message.contains("-k"), "{message}");
}

#[test]
fn kallsyms_of_another_boot_names_the_kernel_but_not_modules() {
    let case = Case::new();
    let module = || (0, Change::Map(kernel_map(MODULE, 0x1000, "/lib/modules/nvme-core.ko.xz")));
    for (text, in_module) in [(TEXT, Some("nvme_irq")), (LINKED, None)] {
        let list = format!(
            "{text:x} T _text\n{:x} t idle\n{:x} t $x\n{MODULE:x} t nvme_irq\t[nvme_core]\n",
            text + 0x20,
            text + 0x24
        );
        let paths = CodePaths { kallsyms: Some(case.write("kallsyms", list)), ..paths(&case) };
        let machine = machine(&booted([module()]), &paths);
        let context = kernel(&machine, 1);
        assert_eq!(symbol(&machine, context, TEXT + 0x24), Some("idle"));
        assert_eq!(dso(&machine, context, MODULE), Some("[nvme_core]"));
        assert_eq!(symbol(&machine, context, MODULE + 4), in_module);
    }
}

#[test]
fn each_kallsyms_beats_those_that_were_there_before_it() {
    let (case, mut sideband) = (Case::new(), booted([]));
    sideband.build_ids.push(("[kernel.kallsyms]".into(), BuildId::new(&[1; 20]).unwrap()));
    let save = |folder: &str, name: &str| {
        let list = format!("{TEXT:x} T _text\n{:x} T {name}\n", TEXT + 0x10);
        case.write(format!("{folder}/kallsyms"), list)
    };
    let name = |sideband: &Sideband, paths: &CodePaths| {
        let machine = machine(sideband, paths);
        symbol(&machine, kernel(&machine, 1), TEXT + 0x10).unwrap_or("none").to_owned()
    };
    let mut paths = paths(&case);

    save(&format!("cache/.build-id/01/{}", "01".repeat(19)), "cached");
    assert_eq!(name(&sideband, &paths), "cached");
    assert_eq!(name(&sideband, &with_vmlinux(&case)), "none");

    sideband.kcore_dir = save("kcore_dir", "recorded").parent().map(Into::into);
    save("symfs", "collected");
    assert_eq!(name(&sideband, &paths), "recorded");

    // This file is what makes a folder a `binary_cache`.
    case.write("symfs/build_id_list", "");
    assert_eq!(name(&sideband, &paths), "collected");

    paths.bundle = save("archive", "archived").parent().map(Into::into);
    assert_eq!(name(&sideband, &paths), "archived");

    paths.kallsyms = Some(save("saved", "given"));
    assert_eq!(name(&sideband, &paths), "given");
}

#[test]
fn code_comes_from_kcore_while_vmlinux_gives_the_rest() {
    let (case, mut sideband) = (Case::new(), booted([]));
    case.write("kcore_dir/kcore", Elf::new(TEXT, vec![0x22; 0x3000]).to_bytes());
    sideband.kcore_dir = Some(case.path("kcore_dir"));
    for (paths, link_address) in [(with_vmlinux(&case), LINKED), (paths(&case), TEXT)] {
        let machine = machine(&sideband, &paths);
        assert_eq!(word(&machine, 1, TEXT), Some(0x2222_2222));
        let mapping = machine.mappings().next().unwrap();
        assert_eq!(mapping.link_address(TEXT), Some(link_address));
        assert!(mapping.image().is_ok());
    }
}

#[test]
fn pokes_change_their_own_pages_from_their_time_on() {
    let case = Case::new();
    let poke =
        |old, new| Change::TextPoke { address: TEXT + 0xffe, old: vec![old; 4], new: vec![new; 4] };
    // The image has neither the old bytes nor the new.
    let machine = machine(&booted([(10, poke(1, 2)), (20, poke(2, 3))]), &with_vmlinux(&case));
    let words = |address| [9, 10, 20].map(|time| word(&machine, time, address).unwrap());
    assert_eq!(words(TEXT + 0xffc), [0x0101_1111, 0x0202_1111, 0x0303_1111]);
    assert_eq!(words(TEXT + 0x1000), [0x1111_0101, 0x1111_0202, 0x1111_0303]);
    let id = |time, address| machine.region(kernel(&machine, time), address).id;
    assert_ne!(id(9, TEXT), id(10, TEXT));
    assert_eq!(id(9, TEXT + 0x2000), id(20, TEXT + 0x2000));
}

#[test]
fn a_trampoline_has_its_name_and_the_code_that_was_poked() {
    let name = "ftrace_trampoline";
    let symbol_record =
        |removed| Change::KernelSymbol { address: MODULE, len: 8, name: name.into(), removed };
    let poke = Change::TextPoke { address: MODULE, old: Vec::new(), new: vec![5; 8] };
    let changes = [(1, symbol_record(false)), (2, poke), (3, symbol_record(true))];
    let machine = machine(&booted(changes), &paths(&Case::new()));
    assert_eq!(symbol(&machine, kernel(&machine, 4), MODULE + 4), Some(name));
    assert_eq!(word(&machine, 4, MODULE + 4), Some(0x0505_0505));
}

#[test]
fn a_module_is_laid_out_and_its_calls_are_linked() {
    let case = Case::new();
    case.write(
        "demo.s",
        "work: bl schedule; bl unknown; cbz x0, cold; b setup
         .section .init.text, \"ax\"; setup: ret
         .section .text.unlikely, \"ax\"; .balign 32; cold: b work",
    );
    build(&case, "aarch64-linux-gnu-gcc", "-g -c demo.s -o symfs/demo.ko");
    let module = Change::Map(kernel_map(MODULE, 0x1000, "/lib/modules/demo.ko.zst"));
    let machine = machine(&booted([(0, module)]), &with_vmlinux(&case));
    let words = [0, 4, 8, 12, 32].map(|offset| word(&machine, 1, MODULE + offset).unwrap());
    assert_eq!(words, [0x9404_0040, 0, 0xb400_00c0, 0, 0x17ff_fff8]);
    let mapping = machine.mapping_at(kernel(&machine, 1), MODULE).unwrap();
    for (offset, name, line) in [(4, "work", 1), (32, "cold", 3)] {
        assert_eq!(mapping.symbol(MODULE + offset).unwrap().name, name);
        assert_eq!(mapping.frames(MODULE + offset)[0].line, line);
    }
}

/// Out of a branch's reach from the kernel.
const FAR: u64 = TEXT - 0x2000_0000;

/// Builds `demo.ko` with `.plt` first, as Debian's 6.12 has it, and the module that it depends on.
fn modules_with_veneers(case: &Case, release: &str) -> Sideband {
    case.write(
        "demo.s",
        format!(
            ".section .plt, \"ax\"; .byte 0
             .section .text.ftrace_trampoline, \"ax\"; .byte 0
             .section .modinfo, \"a\"; .asciz \"vermagic={release} mod_unload\", \"depends=a-base\"
             .section .text.main, \"ax\"; .balign 16
             work: bl schedule; bl helper; bl kfree; bl schedule; b schedule
             nop; adrp x0, work"
        ),
    );
    case.write("base.s", "nop; .global helper; helper: ret");
    build(case, "aarch64-linux-gnu-gcc", "-g -c demo.s -o symfs/demo.ko");
    build(case, "aarch64-linux-gnu-gcc", "-c base.s -o symfs/a-base.ko");
    let maps = [(FAR, "/lib/modules/demo.ko.xz"), (FAR + 0x1000, "/lib/modules/a-base.ko")];
    booted(maps.map(|(start, path)| (0, Change::Map(kernel_map(start, 0x1000, path)))))
}

#[test]
fn far_calls_go_through_the_veneers_that_the_kernel_makes() {
    let case = Case::new();
    let sideband = modules_with_veneers(&case, "6.12.0");
    let machine = machine(&sideband, &with_vmlinux(&case));
    let words = |start, count| {
        Vec::from_iter((0..count).map(|index| word(&machine, 1, FAR + start + 4 * index).unwrap()))
    };
    // Four slots and a spare one, then ftrace's. The jump to `schedule` shares the calls' veneer.
    assert_eq!(words(0, 3), [0x9010_0010, 0x9104_0210, 0xd61f_0200]);
    assert_eq!(words(12, 4), [0xd010_0010, 0x9101_0210, 0xd61f_0200, 0]);
    assert_eq!(words(80, 5), [0x97ff_ffec, 0x9400_03ec, 0x97ff_ffed, 0x97ff_ffe9, 0x17ff_ffe8]);
    let names = [0, 20, 24, 80].map(|offset| symbol(&machine, kernel(&machine, 1), FAR + offset));
    assert_eq!(names, [Some("schedule@plt"), Some("kfree@plt"), None, Some("work")]);
}

#[test]
fn a_module_s_layout_follows_the_release_and_the_cpu() {
    let (a53, n1) = ("0x00000000410fd034", "0x00000000410fd0c0");
    for (release, cpuid, work) in [("6.12.0", n1, 80), ("6.1.0-50", n1, 96), ("6.12.0", a53, 128)] {
        let case = Case::new();
        let sideband = modules_with_veneers(&case, release);
        let machine = machine(&Sideband { cpuid: cpuid.into(), ..sideband }, &paths(&case));
        let mapping = machine.mapping_at(kernel(&machine, 1), FAR).unwrap();
        assert_eq!(mapping.symbol(FAR + work).map(|it| it.start), Some(FAR + work), "{release}");
    }
}

#[test]
fn a_module_may_be_compressed_and_its_debug_file_has_its_layout() {
    for compressor in ["xz", "gzip", "zstd"] {
        let case = Case::new();
        let sideband = modules_with_veneers(&case, "6.12.0");
        let objcopy = "aarch64-linux-gnu-objcopy";
        build(&case, objcopy, "--only-keep-debug symfs/demo.ko symfs/demo.debug");
        build(&case, objcopy, "-g --add-gnu-debuglink=symfs/demo.debug symfs/demo.ko");
        std::fs::rename(case.path("symfs/demo.ko"), case.path("plain")).unwrap();
        build(&case, compressor, "plain");
        let packed =
            ["plain.xz", "plain.gz", "plain.zst"].map(|name| std::fs::read(case.path(name)));
        let packed = packed.into_iter().flatten().next().unwrap();
        let file = case.write("symfs/usr/lib/modules/demo.ko.xz", &packed);
        let whole = machine(&sideband, &paths(&case));
        let mapping = whole.mapping_at(kernel(&whole, 1), FAR).unwrap();
        assert_eq!(mapping.symbol(FAR + 80).unwrap().name, "work", "{compressor}");
        assert_eq!(mapping.frames(FAR + 100)[0].line, 6, "{compressor}");

        case.write(file, &packed[..packed.len() / 2]);
        let cut = machine(&sideband, &paths(&case));
        let missing = cut.mapping_at(kernel(&cut, 1), FAR).unwrap().image().unwrap_err();
        assert!(missing.to_string().starts_with("cannot use"), "{missing}");
    }
}

#[test]
fn a_module_that_expands_without_bound_is_refused() {
    let case = Case::new();
    case.write("symfs/bomb.ko.zst", zstd::encode_all(&vec![0; 32 << 20][..], 1).unwrap());
    let module = Change::Map(kernel_map(MODULE, 0x1000, "/bomb.ko.zst"));
    let machine = machine(&booted([(0, module)]), &paths(&case));
    let missing = machine.mapping_at(kernel(&machine, 1), MODULE).unwrap().image().unwrap_err();
    assert!(missing.to_string().contains("expands past the limit"), "{missing}");
}

fn code_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn a_veneer_in_kcore_is_not_part_of_the_function_before_it() {
    let case = Case::new();
    let code = code_of(&[0xd65f_03c0, 0x9010_0010, 0x9104_0210, 0xd61f_0200, 0]);
    case.write("kcore_dir/kcore", Elf::new(FAR, code).to_bytes());
    let list =
        format!("{TEXT:x} T _text\n{:x} T schedule\n{FAR:x} t cleanup_module\t[a]\n", TEXT + 0x100);
    case.write("kcore_dir/kallsyms", list);
    let mut sideband = booted([(0, Change::Map(kernel_map(FAR, 0x1000, "/a.ko")))]);
    sideband.kcore_dir = Some(case.path("kcore_dir"));
    let machine = machine(&sideband, &paths(&case));
    let names = [0, 4, 12, 16].map(|offset| symbol(&machine, kernel(&machine, 1), FAR + offset));
    assert_eq!(names, [Some("cleanup_module"), Some("schedule@plt"), Some("schedule@plt"), None]);
}

#[test]
fn a_cached_kallsyms_never_names_a_module_even_with_kaslr_off() {
    let case = Case::new();
    let list = format!("{TEXT:x} T _text\n{MODULE:x} t of_another_boot\t[a]\n");
    case.write(format!("cache/.build-id/01/{}/kallsyms", "01".repeat(19)), list);
    let mut sideband = booted([(0, Change::Map(kernel_map(MODULE, 0x1000, "/a.ko")))]);
    sideband.build_ids.push(("[kernel.kallsyms]".into(), BuildId::new(&[1; 20]).unwrap()));
    let machine = machine(&sideband, &paths(&case));
    let names = [TEXT, MODULE].map(|address| symbol(&machine, kernel(&machine, 1), address));
    assert_eq!(names, [Some("_text"), None]);
}

#[test]
fn the_kpti_trampoline_is_where_the_return_to_user_space_jumps() {
    const ALIAS: u64 = 0xffff_ffff_ff3f_3000;
    // From Linux 6.4 on the constant is the address of `tramp_exit`, and before that, of the start.
    for (exit, movk) in [("tramp_exit", 0xf288_001d), ("tramp_exit_native", 0xf286_001d)] {
        let case = Case::new();
        let mut code = code_of(&[0xd503_201f, 0x92c0_001d, 0xf2bf_e7fd, movk]);
        code.resize(0x1000, 0);
        code.extend([[0x44; 0x1000], [0x55; 0x1000], [0x66; 0x1000]].as_flattened());
        let symbols = [
            ("_text", 0),
            ("ret_to_user", 4),
            ("__entry_tramp_text_start", 0x1000),
            (exit, 0x2000),
            ("__entry_tramp_text_end", 0x3000),
        ];
        let named = |elf: Elf, (name, offset)| elf.symbol(name, LINKED + offset, 0);
        case.write(
            "symfs/vmlinux",
            symbols.into_iter().fold(Elf::new(LINKED, code), named).to_bytes(),
        );
        let machine = machine(&booted([]), &paths(&case));
        let words =
            [ALIAS - 4, ALIAS, ALIAS + 0x1ffc, ALIAS + 0x2000].map(|at| word(&machine, 1, at));
        assert_eq!(words, [None, Some(0x4444_4444), Some(0x5555_5555), None]);
        let mapping = machine.mapping_at(kernel(&machine, 1), ALIAS).unwrap();
        assert_eq!(&*mapping.name, "[kernel.kallsyms]");
        assert_eq!(mapping.symbol(ALIAS + 0x1004).unwrap().name, exit);
        assert_eq!(mapping.link_address(ALIAS), Some(LINKED + 0x1000));
    }
}

const VDSO: u64 = 0xffff_8000_0000;

/// A vdso whose one function is `name`.
fn vdso(name: &str) -> Vec<u8> {
    let elf = Elf { relocatable: true, ..Elf::new(0x1000, vec![0x33; 16]) };
    elf.symbol(name, 0x1000, 16).symbol("linux-vdso.so.1", 0x2000, 1).to_bytes()
}

/// A kernel with no symbols, which holds `files` at the starts of pages.
fn kernel_with(release: &str, files: &[Vec<u8>]) -> Vec<u8> {
    let mut code = format!("Linux version %s\0Linux version {release} (gcc)").into_bytes();
    for file in files {
        code.resize(code.len().next_multiple_of(0x1000), 0);
        code.extend(file);
    }
    Elf::new(LINKED, code).to_bytes()
}

/// A capture of user code alone, which says nothing of the kernel but its release.
fn with_vdso_at(start: u64) -> Sideband {
    let maps = [(1, Change::Map(map(PID, start, 0x2000, "[vdso]")))];
    let architecture = Some(object::Architecture::Aarch64);
    Sideband { os_release: "7.3.0".into(), architecture, ..sideband(maps) }
}

fn vdso_function(sideband: &Sideband, paths: &CodePaths) -> Result<String, String> {
    let machine = machine(sideband, paths);
    let image = machine.mappings().next().unwrap().image().map_err(ToString::to_string)?;
    Ok(image.symbols().next().unwrap().name.into())
}

#[test]
fn the_vdso_comes_from_kcore_or_else_from_a_vmlinux_of_the_traced_release() {
    let (case, mut sideband) = (Case::new(), with_vdso_at(VDSO));
    let firmware = Elf { relocatable: true, ..vmlinux() }.to_bytes();
    case.write("symfs/vmlinux", kernel_with("7.2.0", &[vdso("older")]));
    let message = vdso_function(&sideband, &paths(&case)).unwrap_err();
    assert!(message.contains("another release, \"7.2.0\"") && message.contains("-k"), "{message}");

    case.write("symfs/boot/vmlinux-7.3.0", kernel_with("7.3.0", &[firmware, vdso("built")]));
    assert_eq!(vdso_function(&sideband, &paths(&case)).as_deref(), Ok("built"));

    case.write("kcore_dir/kcore", kernel_with("7.3.0", &[vdso("patched")]));
    sideband.kcore_dir = Some(case.path("kcore_dir"));
    assert_eq!(vdso_function(&sideband, &paths(&case)).as_deref(), Ok("patched"));
}

#[test]
fn a_32_bit_process_gets_the_compat_vdso() {
    let case = Case::new();
    case.write("vdso.s", "compat: bx lr");
    let compile = "--target=armv7-linux-gnueabi -fuse-ld=lld -shared -nostdlib vdso.s -o vdso32 \
                   -Wl,-soname,linux-vdso.so.1";
    build(&case, "clang-22", compile);
    let vdsos = [vdso("native"), std::fs::read(case.path("vdso32")).unwrap()];
    case.write("symfs/vmlinux", kernel_with("7.3.0", &vdsos));
    case.write("symfs/[vdso]", &vdsos[0]);
    for (start, name) in [(VDSO, "native"), (0xf7ff_0000, "compat")] {
        assert_eq!(vdso_function(&with_vdso_at(start), &paths(&case)).as_deref(), Ok(name));
    }
}
