//! An unpacked archive decodes as its capture did, with none of the original files.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use hwtrace_tests::coresight::{Context, Packets};
use hwtrace_tests::model::Recorder;
use hwtrace_tests::perf::{Attr, Mapping, PerfData, Sample, sample_type};
use hwtrace_tests::programs::cross_compile;
use hwtrace_tests::spe::{Record, Setup, encode};
use hwtrace_tests::{Case, Elf, Run, args, board_input, coresight, tool};

const KERNEL: u64 = 0xffff_8000_8000_0000;
const REPORT: &str = "report --sort dso,symbol,srcline --format csv";

/// Archives with `flags`, and returns the report and a new folder with only the unpacked `run`.
fn moved(case: Case, flags: &str) -> (String, Run, Case) {
    let tar = tool("tar");
    let before = case.run(format!("{REPORT} {flags}")).success().stdout;
    let archiving = case.run(format!("archive -o run.tar {flags}")).success();
    let elsewhere = Case::new();
    let unpacking = elsewhere.run_tool(tar, args!["xf", case.path("run.tar")]).success();
    assert_eq!(unpacking.stderr, "");
    assert_eq!(elsewhere.path("").read_dir().unwrap().count(), 1);
    drop(case);
    for input in ["run", "run/data"] {
        assert_eq!(elsewhere.run(format!("{REPORT} -i {input}")).success().stdout, before);
    }
    (before, archiving, elsewhere)
}

fn program(address: u64, function: &str, build: Option<u8>) -> Elf {
    let elf = Elf::new(address, vec![0; 0x100]).symbol(function, address, 0x100);
    Elf { build_id: build.map(|build| vec![build; 20]).unwrap_or_default(), ..elf }
}

/// A capture of a process that runs each of `pcs`, in the memory that `map` gives it.
fn sampled(pcs: &[u64], map: impl FnOnce(&Case, &mut PerfData)) -> Case {
    let case = Case::new();
    let mut perf = Setup::cpus(1).create(case.data()).unwrap();
    map(&case, perf.time(1).exec("prog"));
    let record = |&pc: &u64| Record { el: u8::from(pc >> 63 == 1), ..Record::other(pc) };
    perf.itrace_start().time(1_000_000).trace(&encode(&Vec::from_iter(pcs.iter().map(record))), 0);
    perf.finish().unwrap();
    case
}

fn one_program() -> Case {
    sampled(&[0x1000], |case, perf| {
        perf.mmap(&case.install("/prog", &program(0x1000, "main", None)));
    })
}

fn cache(case: &Case, build: u8, name: &str, content: impl AsRef<[u8]>) {
    let digits = format!("{build:02x}");
    case.write(format!(".debug/.build-id/{digits}/{}/{name}", digits.repeat(19)), content);
}

#[track_caller]
fn assert_has(report: &str, names: &[&str]) {
    names.iter().for_each(|name| assert!(report.contains(name), "no {name} in\n{report}"));
}

#[test]
fn a_stripped_dynamic_program_keeps_its_libraries_symbols_and_lines() {
    let objcopy = tool("aarch64-linux-gnu-objcopy");
    for build_id in ["sha1", "none"] {
        let case = Case::new();
        let source = "static int hidden(void) { return 0; }\nint main(void) { return hidden(); }";
        let flags = format!("-g -O0 -Wl,--build-id={build_id}");
        let program = cross_compile(&case, "prog.c", source, &flags);
        Recorder::new(coresight::Setup::ete()).capture(&case, &[&program]);
        let file = format!("symfs{}", program.recorded_as);
        case.run_tool(&objcopy, format!("--only-keep-debug {file} {file}.dbg")).success();
        case.run_tool(&objcopy, format!("-S --add-gnu-debuglink={file}.dbg {file}")).success();
        let (report, ..) = moved(case, "");
        assert_has(&report, &["hidden", "prog.c:1", "libc.so.6"]);
    }
}

#[test]
fn the_vdso_a_jit_map_and_two_builds_of_one_path_are_kept() {
    let case = sampled(&[0x1000, 0x2000, 0x3000, 0x9000], |case, perf| {
        for (build, function, path, name) in [
            (1, "old", "/lib.so", "elf"),
            (2, "new", "/lib.so", "elf"),
            (3, "clock", "[vdso]", "vdso"),
        ] {
            let elf = program(0x1000 * u64::from(build), function, Some(build));
            cache(case, build, name, elf.to_bytes());
            perf.mmap_with_build_id(&elf.mapping(path));
        }
        perf.mmap(&Mapping::code("//anon", 0x9000, 0x1000));
        case.write("symfs/tmp/perf-1000.map", "9000 10 jitted\n");
    });
    let (report, archiving, _) = moved(case, "");
    assert_has(&report, &["old", "new", "[vdso]", "jitted"]);
    assert!(!archiving.stderr.contains("not archived"), "{}", archiving.stderr);
}

fn in_the_kernel() -> Case {
    sampled(&[KERNEL + 0x10], |case, perf| {
        perf.mmap(&case.install("/vmlinux", &program(KERNEL, "_text", None)));
        fs::rename(case.path("symfs/vmlinux"), case.path("kernel")).unwrap();
        case.write("list", format!("{KERNEL:x} T _text\n{:x} T listed\n", KERNEL + 0x10));
    })
}

#[test]
fn the_kernel_of_flags_is_kept() {
    for (flags, symbol) in [("-k kernel", "_text"), ("--kallsyms list", "listed")] {
        let (report, ..) = moved(in_the_kernel(), flags);
        assert_has(&report, &[symbol]);
    }
}

#[test]
fn a_kcore_folder_is_kept() {
    let case = in_the_kernel();
    let files =
        [("perf.data", "data"), ("kernel", "kcore_dir/kcore"), ("list", "kcore_dir/kallsyms")];
    for (from, to) in files {
        case.write(format!("folder/{to}"), fs::read(case.path(from)).unwrap());
    }
    let (report, archiving, elsewhere) = moved(case, "-i folder");
    assert_has(&report, &["listed"]);
    assert!(elsewhere.path("run/kcore_dir/kcore").is_file());
    assert!(!archiving.stderr.contains("not archived"), "{}", archiving.stderr);
}

#[test]
fn a_missing_binary_is_named_and_can_be_given_later() {
    let library = program(0x2000, "late", None);
    let case = sampled(&[0x1000, 0x2000], |case, perf| {
        perf.mmap(&case.install("/prog", &program(0x1000, "main", None)));
        perf.mmap(&library.mapping("/lib/gone.so"));
    });
    let (_, archiving, elsewhere) = moved(case, "");
    archiving.says("not archived: /lib/gone.so: not found");
    assert!(elsewhere.read("run/hwtrace-archive.txt").contains("/lib/gone.so"));
    elsewhere.install("/lib/gone.so", &library);
    elsewhere.run(format!("{REPORT} -i run")).success().prints("main").prints("late");
}

#[test]
fn paths_stay_in_the_folder_and_only_code_and_symbols_are_taken() {
    let case = sampled(&[0x1000, 0x9000], |case, perf| {
        let (elf, deep) = (program(0x1000, "main", None), "long/".repeat(40));
        case.install(&format!("/{deep}prog"), &elf);
        perf.mmap(&elf.mapping(&format!("/../../{deep}prog")));
        perf.mmap(&Mapping::code("/notes", 0x2000, 0x1000));
        perf.mmap(&Mapping::code("//anon", 0x9000, 0x1000));
        fs::create_dir(case.path("symfs/tmp")).unwrap();
        let notes = case.write("symfs/notes", "private words\n");
        symlink(notes, case.path("symfs/tmp/perf-1000.map")).unwrap();
    });
    assert!(!case.run("archive -o -").success().stdout.contains("private words"));
    let (report, ..) = moved(case, "");
    assert_has(&report, &["main"]);
}

/// What an archive of the case's capture lists, and holds, besides the capture.
fn archived(case: &Case, flags: &str) -> Vec<String> {
    let run = case.every_path(format!("archive -o run.tar {flags}")).success();
    let tar = String::from_utf8_lossy(&fs::read(case.path("run.tar")).unwrap()).into_owned();
    let lines = run.stderr.lines().filter_map(|line| line.strip_prefix("hwtrace: archived: "));
    assert_eq!(
        lines.clone().filter(|line| tar.contains(line)).count() + 2,
        tar.matches("ustar").count()
    );
    lines.map(|line| line.split(',').next().unwrap().to_owned()).collect()
}

/// Installs and maps a binary for each name, at 0x1000, 0x2000 and so on.
fn map_each(case: &Case, perf: &mut PerfData, names: &[&str]) {
    for (name, number) in names.iter().zip(1..) {
        perf.mmap(&case.install(&format!("/{name}"), &program(0x1000 * number, name, None)));
    }
}

#[test]
fn records_and_samples_bring_the_binaries_that_they_name_and_no_others() {
    let (case, setup, cycles) = (Case::new(), Setup::cpus(1), Attr::cycles(1000));
    let sample_type = cycles.sample_type | sample_type::CALLCHAIN;
    let mut perf =
        setup.header().event(Attr { sample_type, ..cycles }).create(case.data()).unwrap();
    setup.preamble(&mut perf);
    perf.time(1).exec("prog");
    map_each(&case, &mut perf, &["ran", "target", "variable", "sampled", "caller", "unused"]);
    let core = case.install("/core", &program(0x8000, "secret", None));
    perf.mmap(&Mapping::data("/core", core.start, core.size));
    perf.mmap(&Mapping::code("//anon", 0x9000, 0x1000)).itrace_start();
    case.write("symfs/tmp/perf-1000.map", "9000 10 jitted\n");
    let records = [
        Record::branch(0x1000, 0x2000, 0),
        Record::load(0x1004, 0x3008),
        Record::load(0x1004, 0x8000),
    ];
    perf.time(1000)
        .sample(2, &Sample { ip: 0x4000, callchain: vec![0x4000, 0x5000], ..Sample::default() });
    perf.time(1_000_000).trace(&encode(&records), 0);
    perf.finish().unwrap();

    let all =
        ["/caller", "/ran", "/sampled", "/target", "/tmp/perf-1000.map", "/unused", "/variable"];
    assert_eq!(archived(&case, "--all-code"), all);
    assert_eq!(archived(&case, ""), ["/caller", "/ran", "/sampled", "/target", "/variable"]);
    let commands = ["mem --format json", "c2c --format json", "script", "info"];
    let results = |case: &Case, flags| {
        commands.map(|it| case.run(format!("{it} {flags}"))).map(|it| (it.code, it.stdout))
    };
    let before = results(&case, "");
    assert_has(&before[0].1, &["variable"]);
    assert_has(&before[2].1, &["sampled", "caller"]);
    let (_, _, elsewhere) = moved(case, "");
    fs::rename(elsewhere.path("run"), elsewhere.data()).unwrap();
    assert_eq!(results(&elsewhere, ""), before);
}

#[test]
fn flow_brings_the_code_that_ran_and_the_names_of_where_it_went() {
    let (case, setup, mut trace) = (Case::new(), coresight::Setup::ete(), Packets::new());
    let mut perf = setup.create(case.data()).unwrap();
    map_each(&case, perf.time(1).exec("prog"), &["unused"]);
    perf.mmap(&case.install("/prog", &Elf::assemble(0x40_0000, "main: nop; ret")));
    perf.mmap(&Mapping::code("//anon", 0x9000, 0x1000)).itrace_start().time(1000);
    case.write("symfs/tmp/perf-1000.map", "9000 10 jitted\n");
    trace.start(0x40_0000, Context::user(1000)).atoms("E").address(0x9000).atoms("E");
    setup.write(&mut perf, trace.bytes(), 0);
    perf.finish().unwrap();
    case.write("part.toml", "pid = 7");
    assert_eq!(archived(&case, "--config part.toml"), ["/prog", "/tmp/perf-1000.map"]);
}

#[test]
fn a_module_brings_the_modules_that_it_is_linked_against() {
    let (case, input) = (Case::new(), board_input("spe-vhe/spe"));
    case.run(format!("archive -o run.tar {input}")).success();
    let report = |input| case.run(format!("report --dsos [9p] --format csv {input}")).success();
    assert_eq!(report("-i run.tar").stdout, report(&input).prints("_raw_spin_lock@plt").stdout);
}

#[test]
fn the_default_archive_is_private_and_the_same_each_time() {
    let case = one_program();
    case.run("archive").success().says("hwtrace report -i perf.data.hwtrace");
    let path = case.path("perf.data.hwtrace.tar");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    assert!(case.run("archive -o -").success().stdout_bytes == fs::read(path).unwrap());
}

#[test]
fn a_failure_leaves_an_older_archive_as_it_was() {
    let case = one_program();
    case.write("run.tar", "older");
    for name in ["run.tar.gz", "...tar", "perf.data"] {
        case.run(["archive", "-o", name]).exits(2).says("is not NAME.tar");
    }
    case.run("archive -o run.tar -i run.tar").exits(1).says("not a perf.data");
    let limited = "ulimit -f 2; exec \"$0\" archive --symfs symfs -o run.tar";
    case.run_tool("sh", args!["-c", limited, hwtrace_tests::binary()]).exits(1);
    assert_eq!(case.read("run.tar"), "older");
    assert_eq!(case.path("").read_dir().unwrap().count(), 3);
}

#[test]
fn a_cut_capture_is_archived_with_exit_3() {
    let case = one_program();
    let bytes = fs::read(case.data()).unwrap();
    case.write("perf.data", &bytes[..bytes.len() - 20]);
    case.run("archive -o run.tar").exits(3);
    assert!(case.path("run.tar").is_file());
}

/// Runs `hwtrace` as if on a machine whose /proc and /sys are in `case`.
fn run_there(case: &Case, args: &str) -> Run {
    let mounts = [("PROCFS_PATH", case.path("proc")), ("SYSFS_PATH", case.path("sys"))];
    Run::of(case.hwtrace(args).envs(mounts)).success()
}

/// Makes the running kernel's build ID twenty times `build`.
fn boot(case: &Case, build: u8) {
    let header = [4_u32, 20, 3].map(u32::to_ne_bytes);
    case.write("sys/kernel/notes", [header.as_flattened(), b"GNU\0", &[build; 20]].concat());
}

fn kernel_of_build(build: u8) -> Mapping {
    let map = Mapping::code("[kernel.kallsyms]_text", KERNEL, 0x1000);
    Mapping { file_offset: KERNEL, build_id: vec![build; 20], ..map }
}

#[test]
fn the_running_kernel_s_vdso_is_kept_if_that_kernel_was_traced() {
    const VDSO: u64 = 0x7000_0000_0000;
    let vdso = program(0x1000, "gettime", None).symbol("linux-vdso.so.1", 0x2000, 1);
    let mut memory = [vec![0; 0x3000], Elf { relocatable: true, ..vdso }.to_bytes()].concat();
    memory.resize(0x5000, 0);
    let kernels = [
        (None, "emulated", true),
        (None, "other", false),
        (Some(1), "other", true),
        (Some(2), "emulated", false),
    ];
    for (traced_build, hostname, is_traced) in kernels {
        let case = sampled(&[VDSO + 0x1000], |_, perf| {
            if let Some(build) = traced_build {
                perf.mmap(&kernel_of_build(build));
            }
            perf.mmap(&Mapping::code("[vdso]", VDSO, 0x2000));
        });
        boot(&case, 1);
        case.write("proc/sys/kernel/osrelease", "6.12.0\n");
        case.write("proc/sys/kernel/hostname", format!("{hostname}\n"));
        case.write("proc/self/maps", "00003000-00005000 r-xp 00000000 00:00 0    [vdso]\n");
        case.write("proc/self/mem", &memory);
        let report = run_there(&case, REPORT);
        assert_eq!(report.stdout.contains("gettime"), is_traced, "{}", report.stderr);
        assert_eq!(report.stderr.contains("`hwtrace archive` on the traced"), !is_traced);
        assert_eq!(unpacked_report(&case), report.stdout);
    }
}

#[test]
fn the_running_kernel_names_its_own_boot_and_places_a_module_that_came_late() {
    let (early, late) = (KERNEL - 0x2_0000, KERNEL - 0x1_0000);
    let boots = [
        (1, KERNEL, early, &["in_kernel", "in_early", "in_late"][..]),
        (1, KERNEL, early + 0x1000, &["in_kernel"]),
        (1, KERNEL + 0x20_0000, early, &[]),
        (2, KERNEL, early, &[]),
    ];
    for (build, text, listed, names) in boots {
        let case = sampled(&[KERNEL + 0x10, early, late], |_, perf| {
            perf.time(0).mmap(&kernel_of_build(1)).mmap(&Mapping::code("/a.ko", early, 0x1_8000));
        });
        boot(&case, build);
        let kernel = format!("{text:x} T _text\n{:x} T in_kernel\n", text + 0x10);
        case.write(
            "proc/kallsyms",
            format!("{kernel}{early:x} t in_early\t[a]\n{late:x} t in_late\t[b]\n"),
        );
        case.write(
            "proc/modules",
            format!("b 4096 0 - Live {late:#x}\na 98304 0 - Live {listed:#x} (O)\n"),
        );
        let report = run_there(&case, REPORT).stdout;
        assert_has(&report, names);
        assert_eq!(report.matches(",in_").count(), names.len(), "{report}");
        assert_eq!(report.contains("[b],in_late"), names.len() == 3, "{report}");
        assert_eq!(unpacked_report(&case), report);
    }
}

/// The report from an archive that was made on the machine in `case`, and is read off it.
fn unpacked_report(case: &Case) -> String {
    run_there(case, "archive -o run.tar");
    let elsewhere = Case::new();
    elsewhere.run_tool(tool("tar"), args!["xf", case.path("run.tar")]).success();
    elsewhere.run(format!("{REPORT} -i run")).success().stdout
}

#[test]
fn a_vdso_from_vmlinux_is_patched_as_the_trace_shows_and_is_kept_so() {
    const VDSO: u64 = 0x7000_0000_0000;
    // Feature 20 takes a barrier away, and feature 27 makes a branch over two instructions.
    let source = ".balign 0x800; gettime: isb; site: nop; nop; nop; out: ret
                  .subsection 1; fast: nop; skip: b out
                  .section .altinstructions, \"a\"
                  .word gettime - ., fast - .; .hword 20; .byte 4, 4
                  .word site - ., skip - .; .hword 27; .byte 4, 4";
    let gcc = tool("aarch64-linux-gnu-gcc");
    for (atoms, instructions) in [("EE", 5), ("E", 5), ("EEE", 3)] {
        let case = Case::new();
        case.write("vdso.s", source);
        case.run_tool(&gcc, "-shared -nostdlib vdso.s -o vdso -Wl,-soname,linux-vdso.so.1")
            .success();
        case.write("vmlinux", Elf::new(KERNEL, fs::read(case.path("vdso")).unwrap()).to_bytes());
        let (setup, mut trace) = (coresight::Setup::ete(), coresight::Packets::new());
        trace.start(VDSO + 0x800, coresight::Context::user(1000));
        (0..10).for_each(|_| _ = trace.atoms(atoms).address(VDSO + 0x800));
        let mut perf = setup.create(case.data()).unwrap();
        perf.exec("prog").mmap(&Mapping::code("[vdso]", VDSO, 0x1000)).itrace_start();
        setup.write(&mut perf, trace.bytes(), 0);
        perf.finish().unwrap();
        let (report, _, elsewhere) = moved(case, "-k vmlinux");
        let totals = elsewhere.run("report -i run --format json").success();
        assert_eq!(totals.stderr, "", "{atoms}: {report}");
        assert_eq!(totals.json()["totals"]["instructions"], 10 * instructions, "{atoms}");
    }
}
