//! The kernel's files, when they are damaged or from another kernel.

use hwtrace_tests::perf::Mapping;
use hwtrace_tests::spe::{self, Record, encode};

use super::*;

const TEXT: u64 = 0xffff_8000_8000_0000;

/// A kernel's map of `len` bytes, and a module straight after it if `has_module`.
fn sampled(len: u64, has_module: bool) -> Case {
    let case = Case::new();
    let kernel = Mapping::code("[kernel.kallsyms]_text", TEXT, len);
    let mut perf = spe::Setup::default().create(case.data()).unwrap();
    perf.time(1).exec("prog");
    perf.mmap_with_build_id(&Mapping { file_offset: TEXT, build_id: vec![1; 20], ..kernel });
    if has_module {
        perf.mmap(&Mapping::code("/a.ko", TEXT + len, 0x1000));
    }
    perf.itrace_start().time(1000);
    perf.trace(&encode(&[Record { el: 1, ..Record::other(TEXT + 0x10) }]), 0);
    perf.finish().unwrap();
    case
}

/// A kallsyms from another boot, whose text ends at 0x1000 and whose data ends at 0x2000.
fn kallsyms(name: &str) -> String {
    format!("10000 T _text\n10010 T {name}\n11000 D _etext\n12000 R _edata\n")
}

#[test]
fn a_kallsyms_is_not_used_if_its_kernel_has_another_size() {
    for (len, has_module, fits) in [
        (0x2000, false, true),
        (0x1000, false, true),
        (0x3000, false, false),
        (0x3000, true, true),
        (u64::MAX - TEXT, false, true),
    ] {
        let case = sampled(len, has_module);
        case.write("saved", kallsyms("listed"));
        let run = case.run("report --sort symbol --kallsyms saved").success();
        assert_eq!(run.stdout.contains("listed"), fits, "{len:#x}");
        assert_eq!(run.stderr.contains("saved is not used: its kernel has another size"), !fits);
    }
}

#[test]
fn an_alias_picks_no_other_function_with_the_same_shown_name() {
    let case = sampled(0x2000, false);
    case.write("saved", kallsyms("here") + "10010 T twin\n10800 T there\n10800 T twin\n");
    let report = |name| case.run(format!("report --sort symbol --kallsyms saved -S {name}"));
    report("here").success().prints("twin");
    report("there").exits(1);
}

#[test]
fn the_cached_kallsyms_stands_in_for_one_that_is_missing_or_has_no_addresses() {
    let (case, report) = (sampled(0x2000, false), "report --sort symbol -i run");
    case.write("run/data", std::fs::read(case.data()).unwrap());
    case.write("run/kcore_dir/kcore", looping(TEXT, "any").to_bytes());
    case.write(format!(".debug/.build-id/01/{}/kallsyms", "01".repeat(19)), kallsyms("cached"));
    case.run(report).success().prints("cached").says("kcore_dir/kallsyms is not used");
    case.write("run/kcore_dir/kallsyms", "0000000000000000 T _text\n");
    case.run(report).success().prints("cached").says("lists no symbol with an address");
    case.run("report -i run --buildid-dir absent").says("--buildid-dir absent does not exist");
}

#[test]
fn a_kcore_or_a_vmlinux_that_is_of_no_use_is_named() {
    let (code, mut packets) = (looping(TEXT, "_text"), Packets::new());
    let kernel = Mapping { file_offset: TEXT, ..code.mapping("[kernel.kallsyms]_text") };
    packets.start(TEXT, Context::at(1)).atoms("EEEE");
    let case = traced(&mut packets, |_, perf| _ = perf.mmap(&kernel));
    case.write("run/data", std::fs::read(case.data()).unwrap());
    case.write("run/kcore_dir/kallsyms", format!("{TEXT:x} T _text\n"));
    let kcore = code.to_bytes();
    case.write("run/kcore_dir/kcore", &kcore);
    case.write("vmlinux", &kcore);
    assert_eq!(case.run("report -i run -k vmlinux").success().stderr, "");
    case.write("vmlinuz", "MZ");
    case.run("report -i run -k vmlinuz").success().says("-k is not used: cannot use \"vmlinuz\"");
    case.write("run/kcore_dir/kcore", "");
    let run = case.run("report -i run").exits(1).says("cannot use \"run/kcore_dir/kcore\"");
    assert!(!run.stderr.contains("--kcore"), "{}", run.stderr);
}
