//! Raw buffers, decoded with nothing but the program that ran.

use std::fs;

use hwtrace_tests::coresight::{Context, Itm, Packets, Protocol, Setup, frames, interleave};
use hwtrace_tests::perf::aux_bytes;
use hwtrace_tests::{Args, Case, Elf, Random, args, corpus, tool};

use super::random_traces::{random_setup, record};

const RAW: &str = "-i trace.bin --elf fw.elf";
const RANGES: &str = "export --table ranges --format csv --columns start,end";
const FSYNC: [u8; 4] = [0xff, 0xff, 0xff, 0x7f];

/// Linked at 0x08000000, which puts `leaf` at 0xa past that and `tick` at 0xe.
const THUMB: &str = ".syntax unified
.macro function name; .type \\name, %function; \\name:
.endm
function main
    nop
    bl leaf
    nop
    b main
function leaf
    nop
    bx lr
function tick
    nop
    bx lr
.size tick, 4
";
/// Both traces run `main`, its call, and SysTick's handler before the last instruction.
const STACKS: &str = "fw;main 4\nfw;main;leaf 2\nfw;main;tick 2\n";
const ETM3: &[u8] = &[
    0, 0, 0, 0, 0, 0x80, 8, 0x21, 1, 0, 0, 8, 0x90, 7, 0x84, 0x8f, 0x40, 0x1e, 0x88, 0x76, 9, 0x84,
];
const ETM4_START: &[u8] = &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 1, 0, 4, 0x83, 0, 0, 0, 8, 0];
const ETM4_FLOW: &[u8] = &[0xf7, 0xf7, 0x96, 3, 6, 0x1f, 0x96, 4, 0x96, 7, 0xf7, 7, 0x96, 4, 0xf7];

/// A case whose `fw.elf` is [`THUMB`], built for `cpu`.
fn cortex_m(cpu: &str) -> Case {
    let (clang, _, case) = (tool("clang-22"), tool("ld.lld-22"), Case::new());
    case.write("fw.s", THUMB);
    let link = "-nostdlib -fuse-ld=lld -Wl,-Ttext=0x8000000,-e,main,-n,--image-base=0";
    let build = format!("--target=arm-none-eabi -mcpu={cpu} -g {link} fw.s -o fw.elf");
    case.run_tool(clang, build).success();
    case
}

fn stacks(case: &Case, options: &str) -> String {
    case.every_path(format!("profile --format folded {RAW} {options}")).success().stdout
}

#[test]
fn a_cortex_m3_gives_stacks_lines_and_coverage() {
    let case = cortex_m("cortex-m3");
    case.write("trace.bin", ETM3);
    assert_eq!(stacks(&case, ""), STACKS);
    case.run(format!("report --sort srcline {RAW}")).success().prints("fw.s:13");
    case.run(format!("profile --format lcov {RAW}")).success().prints("DA:11,1\n");
    case.run(format!("annotate leaf {RAW}")).success().prints("bx");
    case.run(format!("info {RAW}")).success().prints("cortex-m3; cortex-m4");
}

#[test]
fn the_elf_tells_a_core_that_speculates_from_one_that_does_not() {
    for (cpu, commit) in [("cortex-m7", &[0x2d, 1][..]), ("cortex-m33", &[])] {
        let case = cortex_m(cpu);
        case.write("trace.bin", [ETM4_START, ETM4_FLOW, commit].concat());
        assert_eq!(stacks(&case, ""), STACKS, "{cpu}");
    }
}

#[test]
fn an_exception_return_counts_towards_a_commit() {
    let case = cortex_m("cortex-m33");
    case.write("trace.bin", [ETM4_START, ETM4_FLOW, &[0x2d, 6]].concat());
    assert_eq!(stacks(&case, "--plugin-option cs-etm.registers=TRCIDR8=16"), STACKS);
}

fn itm() -> Itm {
    let samples =
        (0..20).fold(Itm::default(), |itm, _| itm.pc(0x800_000a).pc(0x800_000c).pc(0x800_0002));
    samples.print(0, "ready\n").exception(15, 1)
}

#[test]
fn each_framing_is_found() {
    let (case, mut random) = (cortex_m("cortex-m4"), Random::new(1));
    let streams = [(1, &itm().0.repeat(4)[..]), (2, ETM3)];
    let memory = interleave(&streams, || 1 + random.below(9) as usize);
    let port = Vec::from_iter(memory.chunks(32).flat_map(|it| [&FSYNC[..], it].concat()));
    let dstream = Vec::from_iter(port.chunks(504).flat_map(|it| [it, &[0x5a; 8]].concat()));
    let from_mid_frame = [&[0x44; 7][..], &memory].concat();
    let among_unwritten_memory = [&[0; 40_000][..], &memory, &[0; 40_000]].concat();
    for trace in [memory, port, dstream, from_mid_frame, among_unwritten_memory] {
        case.write("trace.bin", trace);
        let run = case.run(format!("report --format json {RAW}")).success();
        let totals = &run.json()["totals"];
        assert_eq!((&totals["instructions"], &totals["records"]), (&8.into(), &(4 * 67).into()));
        assert_eq!(run.stderr, "");
    }
}

#[test]
fn script_shows_flow_and_then_text() {
    let case = cortex_m("cortex-m4");
    case.write("trace.bin", frames(&[(1, &itm().0), (2, ETM3)]));
    case.every_path(format!("script {RAW}")).success().prints("leaf+0x0").prints("text=ready");
    let flow = case.run(format!("script --itrace=b {RAW}")).success();
    assert!(!flow.stdout.contains("text="));
    for command in ["report", "report --format html", "script", "info", "timeline -o calls.pftrace"]
    {
        let narrowed = case.run(format!("{command} --call 1 {RAW}")).success();
        assert!(!narrowed.stdout.contains("text=ready"));
    }
    case.run(format!("export --table text --call 2 {RAW}")).exits(1).says("and no records");
    for columns in ["--sort kind", "--where kind==pc"] {
        case.run(format!("report {columns} {RAW}")).exits(2).says("--table records");
    }
}

#[test]
fn an_empty_table_is_not_blamed_on_a_small_loss() {
    for (snapshot, table) in
        [("itm_only_raw", "text"), ("stm_only-juno", "text"), ("TC2", "records")]
    {
        let input = corpus().join("snapshots").join(snapshot);
        let run = Case::new().run(format!("report --table {table} -i {}", input.display()));
        run.exits(1).says("has no rows");
    }
}

#[test]
fn pc_samples_alone_make_a_profile() {
    let case = cortex_m("cortex-m4");
    case.write("trace.bin", itm().0);
    assert_eq!(stacks(&case, ""), "fw;leaf 40\nfw;main 20\n");
    case.run(format!("report {RAW}")).success().prints("PC samples").prints("systick");
    case.run(format!("annotate {RAW}")).success().prints("leaf");
}

#[test]
fn pc_samples_that_also_read_as_etm3_are_still_samples() {
    let case = Case::new();
    // ETMv3 with context IDs reads each two of these as one I-sync.
    let start = Itm::default().sync().pc(0x800_0496);
    let samples = (0..100).fold(start, |itm, _| itm.pc(0x800_0216)).0;
    for (cut, count) in [(0, 101), (2, 100)] {
        case.write("trace.bin", &samples[..samples.len() - cut]);
        let run = case.run("script -i trace.bin --input-format coresight --table samples");
        assert_eq!(run.success().stdout.matches("8000").count(), count);
    }
}

#[test]
fn a_dump_in_text_is_refused_but_not_an_itm_whose_packets_are_characters() {
    let (case, script) = (Case::new(), "script -i trace.bin --input-format coresight");
    for line in ["03 17 18 02 00 08 01 00\n", ":1000000003171802B3\r\n", "AxcYAgAIAQAAAAAA\n"] {
        case.write("trace.bin", line.repeat(50));
        case.run(script).exits(1).says("the file is text; convert");
    }
    case.write("trace.bin", Itm::default().print(1, &"ready\n".repeat(50)).0);
    case.run(script).success().prints("text=ready");
}

#[test]
fn the_real_capture_gives_opencsds_count_and_the_programs_text() {
    let (folder, case) = (corpus().join("firmware"), Case::new());
    fs::copy(folder.join("stm32f105.bin"), case.path("trace.bin")).unwrap();
    fs::copy(folder.join("stm32f105.elf"), case.path("fw.elf")).unwrap();
    assert_eq!(stacks(&case, ""), "fw;TIM2_IRQ 80\nfw;TIM2_IRQ;bubble_sort 1120\n");
    let text = case.every_path(format!("script --table text {RAW}")).success();
    text.prints("port=0 text=On\nport=1 text=Sort\nport=0 text=Off\n");
}

/// A case whose `fw.elf` is A64 code at 0x400000, which runs at `address` and starts with `first`.
fn a64(first: &str, address: u64) -> (Case, Vec<u8>) {
    let (case, mut trace) = (Case::new(), Packets::new());
    let program = Elf::assemble(0x40_0000, &format!("main: {first}; bl leaf; b main; leaf: ret"));
    case.write("fw.elf", program.to_bytes());
    let atoms = if first == "wfi" { "EEE" } else { "EE" };
    trace.start(address, Context::at(3)).atoms(atoms).address(address + 8).atoms("E");
    case.write("trace.bin", trace.bytes());
    (case, trace.take())
}

const A64_STACKS: &str = "fw;main 3\nfw;main;leaf 1\n";

#[test]
fn an_address_moves_the_program() {
    let (case, _) = a64("nop", 0x8000_0000);
    case.run(format!("report {RAW}")).exits(1).says("--elf FILE@ADDRESS");
    let folded = "profile --format folded -i trace.bin --elf";
    assert_eq!(case.run(format!("{folded} fw.elf@0x80000000")).success().stdout, A64_STACKS);
    case.run(format!("{folded} fw.elf@80000000")).exits(1).says("an address starts with 0x");
    case.write("jobs/job.toml", "input = \"../trace.bin\"\nelf = [\"../fw.elf@0x80000000\"]\n");
    let run = case.run("profile --format folded --config jobs/job.toml").success();
    assert_eq!(run.stdout, A64_STACKS);
}

#[test]
fn each_core_in_a_buffer_has_a_stack_of_its_own() {
    let (case, trace) = a64("nop", 0x40_0000);
    case.write("trace.bin", interleave(&[(0x10, &trace), (0x12, &trace)], || 3));
    assert_eq!(stacks(&case, ""), "fw;main 6\nfw;main;leaf 2\n");
    assert_eq!(stacks(&case, "--cpu 1"), A64_STACKS);
}

#[test]
fn a_counts_file_finds_the_program_from_another_folder() {
    let case = cortex_m("cortex-m3");
    case.write("trace.bin", ETM3);
    case.write("elsewhere/.keep", "");
    case.run(format!("profile --format counts -o elsewhere/fw.counts {RAW}")).success();
    let mut command = case.hwtrace("profile --format lcov -i fw.counts");
    hwtrace_tests::Run::of(command.current_dir(case.path("elsewhere"))).success().prints("DA:11,1");
}

#[test]
fn what_the_bytes_leave_open_is_asked_for() {
    let (case, trace) = a64("wfi", 0x40_0000);
    case.run(format!("report {RAW}")).exits(1).says("--plugin-option cs-etm.core=NAME");
    assert_eq!(stacks(&case, "--plugin-option cs-etm.core=Armv9"), A64_STACKS);
    assert_eq!(stacks(&case, "--plugin-option cs-etm.protocol=ete"), A64_STACKS);

    case.write("trace.bin", [&trace[..], &[0x2d, 4]].concat());
    case.run(format!("report {RAW}")).exits(1).says("cs-etm.registers=TRCCONFIGR=VALUE");

    let mut random = Random::new(1);
    for len in [100, 500, 2000, 5000, 20_000] {
        case.write("trace.bin", Vec::from_iter((0..len).map(|_| random.below(256) as u8)));
        case.run(format!("report {RAW}")).exits(1).says("cs-etm.format=").says("cs-etm.protocol=");
    }

    case.write("trace.bin", frames(&[(5, &[1, b'h', 1, b'i'])]));
    case.run(format!("script {RAW}")).exits(1).says("cs-etm.protocol=");
    let named = "script -i trace.bin --plugin-option cs-etm.protocol=5=itm";
    case.run(named).success().prints("text=hi");
}

#[test]
fn options_stand_in_for_a_sync_that_comes_late() {
    let (case, trace) = a64("nop", 0x40_0000);
    case.write("trace.bin", [&[0xf7; 200_000][..], &trace].concat());
    case.run(format!("report {RAW}")).exits(1).says("cs-etm.registers=");
    let options = ["format=source_data", "protocol=ete", "registers=TRCCONFIGR=1"];
    let options = options.map(|option| format!("--plugin-option cs-etm.{option}")).join(" ");
    let run = case.run(format!("profile --format folded {RAW} {options}")).success();
    assert_eq!(run.stdout, A64_STACKS);
}

#[test]
fn bytes_of_no_known_source_leave_the_stacks_whole() {
    let (case, trace) = a64("nop", 0x40_0000);
    case.write("trace.bin", interleave(&[(0x10, &trace), (0x11, &[0x84; 300])], || 2));
    let run = case.every_path(format!("script --itrace=be {RAW}")).success();
    assert!(!run.says("do not show their protocol").stdout.contains("error"));
    assert_eq!(stacks(&case, ""), A64_STACKS);
}

#[test]
fn a_wrong_option_or_file_is_named() {
    let (case, trace) = a64("nop", 0x40_0000);
    for (option, message) in [
        ("core=cortex-m9", "cs-etm.core has `cortex-m9`; expected one of cortex-m3,"),
        ("registers=TRCIDR7=1", "expected one of ETMCR,"),
        ("registers=TRCIDR8=010", "without leading zeros"),
        ("registers=ETMCR=1,TRCIDR8=1", "registers of another protocol"),
        ("protocol=0x70=itm", "a trace ID from 1 to 0x6f"),
        ("format=zip", "expected one of source_data,"),
    ] {
        case.run(format!("report {RAW} --plugin-option cs-etm.{option}")).exits(2).says(message);
    }
    case.run("report -i trace.bin").exits(1).says("--elf");
    case.run("report -i trace.bin --elf gone.elf").exits(1).says("cannot read --elf gone.elf");
    case.run("report -i trace.bin --elf trace.bin").exits(1).says("not a valid ELF file");
    Setup::ete().capture(&case, &Elf::assemble(0x40_0000, "main: ret"), &trace);
    case.run("report --elf fw.elf").exits(2).says("--symfs");
}

#[test]
fn a_random_trace_decodes_as_its_snapshot_does_or_asks_for_an_option() {
    for seed in 0..24 {
        let mut random = Random::new(seed);
        let setup = random_setup(&mut random);
        let (case, walks, _) = record(&setup, 1, &mut random);
        setup.snapshot(&case, &walks[0].program, &aux_bytes(&fs::read(case.data()).unwrap()));
        case.write("fw.elf", walks[0].program.to_bytes());
        let expected = case.run(format!("{RANGES} -i snapshot")).success().stdout;
        let raw = format!("{RANGES} -i snapshot/trace.bin --elf fw.elf");

        let registers = setup.registers(setup.cpus[0]).into_iter();
        let registers = registers.map(|(name, value)| format!("{name}={value:#x}"));
        let option = format!("cs-etm.registers={}", Vec::from_iter(registers).join(","));
        let run =
            case.run([raw.as_str().into_args(), args!["--plugin-option", option].into()].concat());
        assert!(run.success().stdout == expected, "{seed} {setup:?}");

        let is_armv9 = setup.protocol == Protocol::Ete
            && (setup.speculation_depth, setup.cycle_counts_commit) == (0, false);
        let run = case.run(raw + if is_armv9 { " --plugin-option cs-etm.core=armv9" } else { "" });
        if is_armv9 || run.code == Some(0) {
            assert!(run.stdout == expected, "{seed} {setup:?}\n{}", run.stderr);
        } else {
            run.exits(1).says("--plugin-option cs-etm.");
        }
    }
}
