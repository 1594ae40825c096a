//! What the SPE plugin makes of records, field by field.

use hwtrace_tests::perf::{Auxtrace, Header, TimeConv, aux_flag};
use hwtrace_tests::spe::{Operation, Packets, Record, Setup, branch, encode, event};
use hwtrace_tests::{Args, Case, Elf, args, corpus, every_path};

const PC: u64 = 0x40_0000;
const NEOVERSE_N1: u64 = 0x413f_d0c1;
const AMPERE_ONE: u64 = 0xc00f_ac40;
const HIP12: u64 = 0x480f_d060;
const UNKNOWN_CPU: u64 = 0x460f_0030;

fn program() -> Elf {
    Elf::assemble(PC, "main: ldr; str; ret")
}

fn capture(records: &[u8]) -> Case {
    let case = Case::new();
    Setup::default().capture(&case, &program(), records);
    case
}

/// One chunk for each CPU.
fn capture_on(setup: &Setup, records: &[Record]) -> Case {
    let case = Case::new();
    let mut perf = setup.create(case.data()).unwrap();
    for cpu in 0..setup.midrs.len() as u32 {
        perf.cpu(cpu).trace(&encode(records), 0);
    }
    perf.finish().unwrap();
    case
}

/// The comma-separated `columns` of each exported row.
#[track_caller]
fn export(case: &Case, options: impl Args, columns: &str) -> Vec<String> {
    let args = ["export --format csv".into_args(), options.into_args()].concat();
    let run = case.every_path(args).success();
    let mut lines = run.stdout.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let header = lines.next().unwrap();
    let place = |name| header.iter().position(|known| *known == name).expect(name);
    let places: Vec<_> = columns.split(',').map(place).collect();
    lines.map(|row| places.iter().map(|&at| row[at]).collect::<Vec<_>>().join(",")).collect()
}

#[track_caller]
fn fields(records: &[u8], columns: &str) -> Vec<String> {
    export(&capture(records), "", columns)
}

fn loads_from(codes: &[u16]) -> Vec<Record> {
    codes.iter().map(|&code| Record { data_source: Some(code), ..Record::load(PC, 64) }).collect()
}

#[test]
fn each_instruction_gets_its_own_symbol_where_symbols_nest_or_end_within_a_cache_line() {
    let symbols = [("outer", 0, 200), ("inner", 72, 8), ("last", 256, 100)];
    let empty = Elf::new(PC, vec![0; 512]);
    let program =
        symbols.iter().fold(empty, |elf, &(name, at, size)| elf.symbol(name, PC + at, size));
    let records = Vec::from_iter((0..512).step_by(4).map(|at| Record::other(PC + at)));
    let case = Case::new();
    Setup::default().capture(&case, &program, &encode(&records));
    let name = |at| {
        let innermost =
            symbols.iter().rfind(|(_, start, size)| (*start..start + size).contains(&at));
        innermost.map_or("[unknown]", |symbol| symbol.0)
    };
    let expected = Vec::from_iter((0..512).step_by(4).map(name));
    assert_eq!(export(&case, "--columns symbol", "symbol"), expected);
}

#[test]
fn a_misspelt_value_of_a_derived_column_gets_a_suggestion() {
    let case = capture(&encode(&[Record::load(PC, 64)]));
    case.run(["report", "--where", "access == lod"]).exits(2).says("did you mean `load`?");
    case.run(["report", "--where", "access == LOAD"]).success();
}

#[test]
fn every_address_index_is_read_and_unknown_ones_are_kept() {
    let mut out = Packets::new();
    out.address(0, PC).address(1, 0x11).address(2, 0x22).address(4, 1 << 61 | 0x44);
    out.address(3, 0xc5 << 56 | 0x33).address(6, 0x66).counter(4, 40).operation(1, 0).end();
    assert_eq!(
        fields(&out.0, "br_tgt,vaddr,paddr,paddr_ns,paddr_checked,paddr_tag,pbt,pbt_lvl"),
        ["0x11,0x22,0x33,true,true,0x5,0x44,1"]
    );
    let extras = "extra_addr_index,extra_addr,extra_counter_index,extra_counter";
    assert_eq!(fields(&out.0, extras), ["6,0x66,4,40"]);
}

#[test]
fn data_addresses_lose_their_tag_and_regain_the_kernel_byte() {
    let addresses = [0x2a00_ffff_0000_1000, 0xf3ff_8000_0000_1000, 0x00f0_0000_0000_1000];
    let records = addresses.map(|address| Record::load(PC, address));
    assert_eq!(
        fields(&encode(&records), "vaddr,vaddr_tag"),
        ["0xffff00001000,0x2a", "0xffff800000001000,0xf3", "0xfff0000000001000,0x0"]
    );
}

#[test]
fn code_addresses_regain_the_kernel_byte_only_at_non_secure_el1_and_el2() {
    let mut out = Packets::new();
    for top in [0x80, 0xa0, 0xc0, 0x20, 0xe0] {
        let address = top << 56 | 0xff_8000_0000_1000;
        out.address(0, address).address(1, address + 8).operation(2, 0).end();
    }
    let expected = [
        "0,0xff800000001000,0xff800000001008",
        "1,0xffff800000001000,0xffff800000001008",
        "2,0xffff800000001000,0xffff800000001008",
        "1,0xff800000001000,0xff800000001008",
        "3,0xff800000001000,0xff800000001008",
    ];
    assert_eq!(fields(&out.0, "el,pc,br_tgt"), expected);
}

#[test]
fn packets_come_in_any_order_with_extended_headers_and_alignment() {
    let mut out = Packets::new();
    for _ in 0..3 {
        out.counter(2, 3).align(16).counter(1, 20).events(2, 1).address(25, 0x99).padding(3);
        // The total latency, under an extended header.
        out.0.extend([0x20, 0x98, 100, 0]);
        out.operation(1, 1).align(4).address(0, PC).timestamp(7);
    }
    let columns = "pc,op,total_lat,issue_lat,xlat_lat,extra_addr_index,ts";
    assert_eq!(fields(&out.0, columns), ["0x400000,store,100,20,3,25,7"; 3]);
}

#[test]
fn events_are_named_by_the_architecture_or_by_the_cpu() {
    let record = Record::other(PC).with(0x1f << 19 | 1 << 12);
    let named = |midr| {
        let case = capture_on(&Setup { midrs: vec![midr], ..Setup::default() }, &[record]);
        export(&case, "", "event").concat()
    };
    assert_eq!(named(NEOVERSE_N1), "RETIRED:LATE-PREFETCH:L2D-ACCESS:L2D-MISS:HITM:LFB:SNOOPED");
    assert_eq!(named(Header::MIDR), "RETIRED:12:L2D-ACCESS:L2D-MISS:HITM:LFB:SNOOPED");
}

#[test]
fn operation_subclasses_become_columns() {
    let of = |operations: &[Operation]| {
        let with = |&operation| Record { operation, ..Record::other(PC) };
        encode(&operations.iter().map(with).collect::<Vec<_>>())
    };
    let memory = [0x06, 0x1b, 0x04, 0xac, 0x15, 0x20, 0x25, 0x44].map(Operation::Memory);
    let expected = [
        "load,EXTENDED,true,false,false,,false,false",
        "store,EXTENDED,false,true,true,,false,false",
        "load,SIMD-FP,false,false,false,,false,false",
        "load,SVE,false,false,false,128,true,true",
        "store,MTE-TAG,false,false,false,,false,false",
        "load,MEMCPY,false,false,false,,false,false",
        "store,MEMSET,false,false,false,,false,false",
        "load,GCS,false,false,false,,false,false",
    ];
    assert_eq!(
        fields(&of(&memory), "op,subclass,atomic,excl,ar,sve_evl,sve_pred,sve_sg"),
        expected
    );
    assert_eq!(
        fields(&of(&[0x06, 0x3e, 0x9c].map(Operation::Other)), "subclass,ase,fp,sve_evl,sve_pred"),
        ["OTHER,true,true,,false", "SVE,false,true,256,true", "SME,false,false,1024,false"]
    );
    let branches = [branch::CONDITIONAL, branch::CALL | 4, branch::RETURN | branch::INDIRECT];
    assert_eq!(
        fields(&of(&branches.map(Operation::Branch)), "condition,indirect,link,gcs"),
        ["true,false,,false", "false,false,call,true", "false,true,return,false"]
    );
}

#[test]
fn each_cpu_has_its_own_data_sources_and_an_unknown_one_shows_raw_codes() {
    let midrs = vec![NEOVERSE_N1, AMPERE_ONE, HIP12, UNKNOWN_CPU];
    let case = capture_on(&Setup { midrs, ..Setup::default() }, &loads_from(&[0, 8, 9, 15]));
    let expected = [
        ["L1D", "L2D", "PEER-CPU", "15"],
        ["ON-CHIP", "L1D", "L2D", "15"],
        ["PEER-CPU", "DRAM", "REMOTE-DRAM", "15"],
        ["0", "8", "9", "15"],
    ];
    assert_eq!(export(&case, "", "data_source"), expected.concat());
}

#[test]
fn variants_of_a_core_share_its_data_sources() {
    // Neoverse V3AE and N3, and Azure Cobalt 100.
    let setup = Setup { midrs: vec![0x410f_d830, 0x410f_d8e0, 0x6d0f_d490], ..Setup::default() };
    assert_eq!(export(&capture_on(&setup, &loads_from(&[14])), "", "data_source"), ["DRAM"; 3]);
}

#[test]
fn an_unknown_cpu_gets_only_the_levels_that_its_events_prove() {
    let (load, store) =
        (Record { data_source: Some(14), ..Record::load(PC, 64) }, Record::store(PC, 64));
    let beyond = event::L1D_REFILL | event::LLC_ACCESS;
    let cases = [
        (load, "load,L1 hit"),
        (load.with(event::L1D_REFILL), "load,L1 miss"),
        (load.with(event::L1D_REFILL | event::L2_ACCESS), "load,L2 hit"),
        (load.with(beyond), "load,LLC hit"),
        (load.with(beyond | event::L2_ACCESS | event::LLC_MISS), "load,LLC miss"),
        (Record { events: event::RETIRED, ..load }, "load,[unknown]"),
        (store, "store,[unknown]"),
        (store.with(event::L1D_REFILL), "store,L1 miss"),
    ];
    let setup = Setup { midrs: vec![UNKNOWN_CPU], ..Setup::default() };
    for (record, row) in cases {
        capture_on(&setup, &[record])
            .run("mem --format csv")
            .success()
            .prints(&format!("\n{row},"));
    }
}

#[test]
fn each_flag_for_lost_samples_is_a_gap_with_its_remedy() {
    let cases = [
        (aux_flag::COLLISION, "samples collided", "a longer period"),
        (aux_flag::TRUNCATED, "the buffer filled up", "a larger buffer"),
        (aux_flag::PARTIAL, "was cut short", "a longer period"),
        (aux_flag::PARTIAL | aux_flag::TRUNCATED, "was cut short", "a longer period"),
    ];
    for (flags, cause, remedy) in cases {
        let case = Case::new();
        let mut perf = Setup::default().create(case.data()).unwrap();
        perf.trace(&encode(&[Record::other(PC)]), flags)
            .trace(&encode(&[Record::other(PC)]), flags);
        perf.finish().unwrap();
        let report = case.every_path("report --format json").says(cause).says(remedy).json();
        let [problem] = &report["problems"].as_array().unwrap()[..] else { panic!("{report}") };
        assert_eq!((&problem["count"], &report["totals"]["records"]), (&2.into(), &2.into()));
    }
}

#[test]
fn repeated_snapshots_of_a_ring_keep_their_last_record() {
    let (case, mut ring) = (Case::new(), Packets::new());
    (1..=4).for_each(|time| Record::other(PC).at(time).encode_aligned(&mut ring, 64));
    let mut perf = Setup::default().create(case.data()).unwrap();
    perf.aux(256, 256, aux_flag::OVERWRITE).aux(64, 64, aux_flag::OVERWRITE);
    let place = Auxtrace { offset: 64, ..perf.reserve(0) };
    perf.auxtrace(place, &ring.0).auxtrace(place, &ring.0);
    perf.finish().unwrap();
    assert_eq!(export(&case, "", "ts"), ["1", "2", "3", "4"]);
    case.run("report").success().prints("Snapshots hold only the last records");
}

/// The exported times of two records in each of ten chunks, less their true times. The capture is
/// made with `-k`, and `clock` gives that clock's time for a count of nanoseconds.
fn errors_on_clock(clock: impl Fn(u64) -> u64) -> Vec<i64> {
    const USE_CLOCKID: u64 = 1 << 25;
    const MILLISECOND: u64 = 1_000_000;
    let (case, setup) = (Case::new(), Setup::default());
    let mut header = setup.header();
    header.events.iter_mut().for_each(|event| event.flags |= USE_CLOCKID);
    let mut perf = header.create(case.data()).unwrap();
    setup.preamble(&mut perf);
    let mut truth = Vec::new();
    for chunk in 1000..1010 {
        let (start, end) = (chunk * MILLISECOND, (chunk + 1) * MILLISECOND);
        // Every other chunk ends in a long stretch that was not sampled.
        let counts = [start + 2000, end - if chunk % 2 == 0 { 1000 } else { MILLISECOND / 2 }];
        truth.extend(counts.map(&clock));
        perf.time(clock(end)).trace(&encode(&counts.map(|count| Record::other(PC).at(count))), 0);
    }
    perf.finish().unwrap();
    let times = export(&case, "", "time").into_iter().map(|time| time.parse::<i64>().unwrap());
    times.zip(truth).map(|(time, truth)| time - truth as i64).collect()
}

#[test]
fn timestamps_follow_the_clock_that_perf_was_told_to_use() {
    const REALTIME: u64 = 1_800_000_000_000_000_000;
    let clocks: [fn(u64) -> u64; 5] = [
        |count| count - 130_000_000,
        |count| count + REALTIME,
        |count| count + count / 5000,
        |count| count - count / 5000,
        |count| count + if count >= 1_004_000_000 { 7_000_000_000 } else { 0 },
    ];
    for clock in clocks {
        let errors = errors_on_clock(clock);
        assert!(errors.len() == 20 && errors.iter().all(|it| (0..2000).contains(it)), "{errors:?}");
    }
}

#[test]
fn info_version_1_takes_the_cpu_from_the_header() {
    let setup = Setup { midrs: vec![AMPERE_ONE], info_version: 1, ..Setup::default() };
    assert_eq!(export(&capture_on(&setup, &loads_from(&[7])), "", "data_source"), ["DRAM"]);
}

#[test]
fn a_users_table_names_the_sources_of_a_new_cpu() {
    let setup = Setup { midrs: vec![UNKNOWN_CPU], ..Setup::default() };
    let case = capture_on(&setup, &loads_from(&[4, 5]));
    let option = "--plugin-option arm-spe.models=acme.toml";
    let family =
        "[[family]]\nmidr = { Acme = 0x460f0030 }\nsources.4 = { name = 'HBM', level = 'ram' }";
    case.write("acme.toml", family);
    assert_eq!(export(&case, option, "data_source"), ["HBM", "5"]);

    case.write("acme.toml", family.replace("ram", "tape"));
    case.run(format!("report {option}")).exits(1).says("acme.toml").says("tape");
}

#[test]
fn a_record_counts_once_however_many_events_it_has() {
    let misses = event::L1D_REFILL | event::LLC_ACCESS | event::LLC_MISS | event::TLB_WALK;
    let records = [
        Record { total_latency: Some(200), ..Record::load(PC, 64).with(misses) },
        Record { total_latency: Some(10), ..Record::store(PC + 4, 64) },
        Record::branch(PC + 8, PC, 0).with(event::MISPREDICTED),
    ];
    let report = capture(&encode(&records)).every_path("report --format json").success().json();
    for (name, count) in
        [("records", 3), ("loads", 1), ("stores", 1), ("branches", 1), ("l1d_misses", 1)]
    {
        assert_eq!(report["totals"][name], count, "{name}");
    }
    let row = &report["rows"][0];
    assert_eq!((&row["symbol"], &row["latency"]), (&"main".into(), &210.into()));
    assert_eq!((&row["l1d_miss_rate"], &row["mispredict_rate"]), (&50.0.into(), &100.0.into()));
}

#[test]
fn a_time_window_loses_no_record_when_timestamps_go_backwards() {
    let case = Case::new();
    let mut perf = Setup::default().create(case.data()).unwrap();
    perf.time_conv(TimeConv { shift: 1, multiplier: 80, zero: 1000 });
    // Ticks 100 to 200 are nanoseconds 5000 to 9000.
    for ticks in [[10, 150, 900], [800, 120, 950], [990, 991, 992], [999, 199, 5]] {
        perf.time(50_000).trace(&encode(&ticks.map(|tick| Record::other(PC).at(tick))), 0);
    }
    perf.finish().unwrap();
    let found = export(&case, "--time 0.000005,0.000009", "ts,time");
    assert_eq!(found, ["150,7000", "120,5800", "199,8960"]);
}

#[test]
fn threads_come_from_context_packets_or_else_from_switch_records() {
    let case = Case::new();
    let mut perf = Setup::default().create(case.data()).unwrap();
    for (pid, name) in [(10, "first"), (20, "second"), (30, "named")] {
        perf.time(1).process(pid).exec(name);
    }
    perf.time(100).switch_to(10, 10).time(200).switch_to(20, 20);
    let at = |time| Record::other(PC).at(time);
    let records = [
        at(150),
        at(250),
        at(199),
        Record { context: Some(30), ..at(260) },
        Record { context: Some(10), context_el2: Some(30), ..at(270) },
        Record { context_el2: Some(30), ..at(280) },
    ];
    perf.time(300).trace(&encode(&records), 0);
    perf.finish().unwrap();
    let report = case.every_path("report --sort comm --format csv").success();
    for row in ["\nnamed,3,", "\nfirst,2,", "\nsecond,1,"] {
        report.clone().prints(row);
    }
}

#[test]
fn a_bad_packet_costs_one_record_and_is_counted() {
    let record = |n: u64| Record::load(PC, 0x0101_0100 + n).at(0x1000 + n);
    let len = encode(&[record(0)]).len();
    // The headers of the PC, the operation, the address (whose bytes pass for Ends) and the time.
    for header in [0, 12, 14, len - 9] {
        let mut bytes = encode(&[0, 2, 3].map(record));
        bytes[len + header] = 0xff;
        let case = capture(&bytes);
        assert_eq!(export(&case, "", "ts"), ["4096", "4099"], "damage at {header}");
        let report = case.every_path("report --format json").success().says("bad packet").json();
        assert_eq!(report["problems"].as_array().unwrap().len(), 1);
        assert_eq!(report["problems"][0]["count"], 1, "damage at {header}");
    }
}

#[test]
fn real_records_match_spe_parser() {
    let corpus = corpus();
    for name in ["telemetry-spe-b1-ts0", "telemetry-spe-b1-ts1"] {
        let path = corpus.join("spe").join(name);
        let expected = std::fs::read_to_string(path.with_extension("csv")).unwrap();
        let args =
            args!["export", "--table", "br", "--format", "csv", "-i", path.with_extension("bin")];
        assert_eq!(every_path(args).success().stdout, expected.replace('"', ""));
    }
}

#[test]
fn real_fragments_give_their_whole_records() {
    let corpus = corpus();
    let fragments: [(&str, &[&str]); 5] = [
        ("altra-issue123", &[",load,501,0xffff403ef1d79e50"]),
        ("fvp-2017-mail", &["0xff000008104ef4,branch,0,", "0xff000008113668,branch,0,"]),
        (
            "qemu-vspe-mail",
            &["0xffff80001029d3f4,load,13,0xffff000070d840d0", "0xffff80001029f97c,other,3,"],
        ),
        (
            "quipper",
            &["0xffffba66eda1c2d0,load,12,0xffff0e3703096b28", "0xffffba66edefb0e0,branch,17,"],
        ),
        (
            "hiperf-192",
            &[
                "0xffffffc08420e068,load,8,0xffffffe5aead80b0",
                "0x59f2b9270c,store,10,0x5a812b7360",
                "0x59f4f95468,branch,3,",
                "0xffffffc084202bb4,branch,3,",
            ],
        ),
    ];
    for (name, expected) in fragments {
        let input = args!["-i", corpus.join(format!("spe/{name}.bin"))];
        assert_eq!(export(&Case::new(), input, "pc,op,total_lat,vaddr"), expected, "{name}");
    }
    let unfinished = corpus.join("spe/n1-impdef-mail.bin");
    every_path(args!["dump", "-i", unfinished])
        .prints("EV RETIRED L1D-ACCESS TLB-ACCESS IMPDEF:12");
}

#[test]
fn a_measure_in_sort_ranks_the_rows() {
    let load = |(pc, latency)| Record { total_latency: Some(latency), ..Record::load(pc, 64) };
    let case = capture(&encode(&[(PC, 5), (PC, 5), (PC + 4, 90)].map(load)));
    let first = |sort: &str| {
        let report =
            case.every_path(format!("report --format json --sort {sort}")).success().json();
        report["rows"][0]["latency"].clone()
    };
    assert_eq!(["pc", "latency,pc", "pc,mean_latency", "latency"].map(first), [10, 90, 90, 100]);
    case.run("report --sort latency,pc").success().prints("90.00%       90");
    let by_highest = case.run("mem --sort pc,max").success().prints("\n 90  ").stdout;
    assert!(!by_highest.contains("share"), "{by_highest}");
}

#[test]
fn script_prints_every_column_on_request() {
    let case = capture(&encode(&[Record { total_latency: Some(90), ..Record::load(PC, 64) }]));
    case.every_path("script --itrace=i -F +synth")
        .success()
        .prints("op=load")
        .prints("total_lat=90");
    assert!(!case.run("script --itrace=i").success().stdout.contains('='));
}

#[test]
fn a_share_of_the_time_is_the_same_for_every_table_and_condition() {
    let loads = [140, 160, 170].map(|time| Record::load(PC, 64).at(time));
    let ends = [100, 200].map(|time| Record::other(PC).at(time));
    let case = capture(&encode(&[&ends[..], &loads].concat()));
    assert_eq!(export(&case, "--time 50%/2 --table ldst --where op==LD", "ts"), ["160", "170"]);
}

#[test]
fn a_plus_adds_to_the_usual_keys_and_no_key_comes_twice() {
    let case = capture(&encode(&loads_from(&[0, 8])));
    let report = |sort| case.run(format!("report --format csv --sort {sort}")).success().stdout;
    assert!(report("+op").starts_with("comm,dso,symbol,op,records,"));
    assert_eq!(report("+sym,data_source"), report("comm,dso,symbol,data_source"));
}

#[test]
fn a_midr_that_is_no_number_is_a_wrong_option() {
    let case = hwtrace_tests::damage::Specimen::Spe.case();
    case.run("report --plugin-option arm-spe.midr=n1").exits(2).says("arm-spe: midr is `n1`");
}
