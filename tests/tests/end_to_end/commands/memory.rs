//! `mem` and `c2c`, on accesses whose answers are known.

use hwtrace_tests::perf::{Header, Mapping};
use hwtrace_tests::spe::{Operation, Record, Setup, encode, event};
use hwtrace_tests::{Case, Elf, Random, tool};
use serde_json::{Value, json};

const READER: u64 = 0x40_0000;
const WRITER: u64 = 0x40_0100;
/// A load of one byte and a store of 16, where `READER` and `WRITER` have 8 each.
const BYTE_READER: u64 = READER + 4;
const PAIR_WRITER: u64 = WRITER + 4;
/// Two neighbouring variables in one cache line.
const COUNTERS: u64 = 0x40_1000;
const LOCK: u64 = 0x40_1040;
const HEAP: u64 = 0x1000_0000;

/// Neoverse data sources.
const L1: u16 = 0;
const L2: u16 = 8;
const PEER: u16 = 9;
const REMOTE: u16 = 13;
const DRAM: u16 = 14;

/// The process and thread on each CPU.
const THREADS: [(u32, u32); 4] = [(1000, 1000), (1000, 1001), (1000, 1002), (2000, 2000)];

fn load(address: u64, source: u16, latency: u16) -> Record {
    Record {
        data_source: Some(source),
        total_latency: Some(latency),
        ..Record::load(READER, address)
    }
}

fn store(address: u64) -> Record {
    Record { total_latency: Some(5), ..Record::store(WRITER, address) }
}

/// Two NUMA nodes, of 1 GiB each.
fn two_nodes(header: Header) -> Header {
    const MEM_TOPOLOGY: u32 = 22;
    let words: [u64; 11] = [1, 1 << 30, 2, 0, 2, 2, 0b01, 1, 2, 2, 0b10];
    header.numa(&["0-1", "2-3"]).feature(MEM_TOPOLOGY, words.map(u64::to_le_bytes).as_flattened())
}

/// A capture of `records`, each with the CPU that ran it.
fn capture(records: &[(usize, Record)]) -> Case {
    let mut code = [0_u32; 0x800];
    // ldr x0 and ldrb w0; str x0 and stp x0, x1
    code[..2].copy_from_slice(&[0xf940_0020, 0x3940_0020]);
    code[0x40..0x42].copy_from_slice(&[0xf900_0020, 0xa900_0440]);
    let program = Elf::new(READER, code.map(u32::to_le_bytes).concat())
        .symbol("reader", READER, 0x100)
        .symbol("writer", WRITER, 0x100)
        .symbol("left", COUNTERS, 8)
        .symbol("right", COUNTERS + 8, 8)
        .symbol("lock", LOCK, 8);
    let (case, setup) = (Case::new(), Setup::cpus(THREADS.len()));
    let mut perf = two_nodes(setup.header()).create(case.data()).unwrap();
    setup.preamble(&mut perf);
    for pid in [1000, 2000] {
        perf.time(1).process(pid).exec("prog").mmap(&case.install("/prog", &program));
        perf.mmap(&Mapping::data("[heap]", HEAP, 1 << 24));
    }
    perf.process(1000).fork(1000, 1001).fork(1000, 1002);
    for (cpu, (pid, tid)) in THREADS.into_iter().enumerate() {
        let own = (10..).zip(records).filter(|(_, (other, _))| *other == cpu);
        let own = own.map(|(time, (_, record))| Record { context: Some(tid), ..record.at(time) });
        perf.time(1_000_000)
            .cpu(cpu as u32)
            .thread(pid, tid)
            .trace(&encode(&Vec::from_iter(own)), 0);
    }
    perf.finish().unwrap();
    case
}

/// The space-separated `names` of each row.
fn pick(rows: &Value, names: &str) -> Value {
    let row = |row: &Value| names.split(' ').map(|name| row[name].clone()).collect::<Value>();
    rows.as_array().expect("rows").iter().map(row).collect()
}

fn section<'r>(report: &'r Value, title: &str) -> &'r Value {
    let sections = report["sections"].as_array().unwrap();
    &sections.iter().find(|section| section["title"] == title).expect(title)["rows"]
}

#[test]
fn mem_sums_up_by_every_key() {
    let at = |physical, record| Record { physical_address: Some(physical), ..record };
    let mut records: Vec<_> = (1..=100).map(|cycles| at(64, load(COUNTERS, L1, cycles))).collect();
    records.extend([at(1 << 30, load(HEAP + 8, DRAM, 400).with(event::TLB_WALK)); 2]);
    records.extend([load(HEAP + 4096, REMOTE, 600), store(LOCK), Record::other(READER)]);
    let case = capture(&Vec::from_iter(records.into_iter().map(|record| (0, record))));
    let report = case.every_path("mem --format json").success().json();

    let totals = json!([report["totals"]]);
    assert_eq!(
        pick(&totals, "records loads stores latency max"),
        json!([[104, 103, 1, 6455, 600]])
    );
    assert_eq!(
        pick(&report["rows"], "access level records p50 p90 p99"),
        json!([
            ["load", "L1 hit", 100, 50, 90, 99],
            ["load", "RAM hit", 2, 400, 400, 400],
            ["load", "remote peer", 1, 600, 600, 600],
            ["store", "[unknown]", 1, 5, 5, 5],
        ])
    );
    let by = |title, key: &str| pick(section(&report, title), &format!("{key} records"));
    assert_eq!(by("By TLB outcome", "tlb"), json!([["hit", 102], ["miss", 2]]));
    assert_eq!(by("By code symbol", "symbol"), json!([["reader", 103], ["writer", 1]]));
    assert_eq!(
        by("By data symbol", "data_symbol"),
        json!([["left", 100], ["[heap]", 3], ["lock", 1]])
    );
    assert_eq!(
        by("By page", "page"),
        json!([["0x401000", 101], ["0x10000000", 2], ["0x10001000", 1]])
    );
    assert_eq!(by("By NUMA node", "node"), json!([[0, 100], [1, 2], [null, 2]]));
    assert_eq!(
        by("Latency histogram", "latency_from"),
        json!([[1, 1], [2, 2], [4, 5], [8, 8], [16, 16], [32, 32], [64, 37], [256, 2], [512, 1]])
    );
    let text = case.every_path("mem").success().prints("By source line");
    assert_eq!(case.run("mem report --stdio").success().stdout, text.stdout);
}

#[test]
fn mem_takes_other_keys_and_filters() {
    let case = capture(&[(0, load(LOCK, L2, 20)), (1, load(LOCK, PEER, 90)), (1, store(LOCK))]);
    let line = ["mem", "--sort", "tid,mem,snoop", "--where", "total_lat > 10", "--format", "csv"];
    let run = case.every_path(line).success();
    run.prints("\n1001,peer L2 hit,peer,90,1,").prints("\n1000,L2 hit,none,20,1,");
    case.run("mem --sort levl").exits(2).says("did you mean `level`?");
}

/// Six records, which their latencies tell apart.
fn varied_records() -> Case {
    let at = |physical, record| Record { physical_address: Some(physical), ..record };
    capture(&[
        (0, at(64, load(COUNTERS, L1, 1))),
        (0, at(72, load(COUNTERS + 8, L2, 2))),
        (1, at(1 << 30, load(LOCK, L2, 3))),
        (3, load(HEAP + 4100, PEER, 4).with(event::TLB_WALK)),
        (2, store(LOCK)),
        (3, Record { total_latency: Some(6), ..Record::other(0x90_0000) }),
    ])
}

fn exported(case: &Case, columns: &str, condition: &str) -> Vec<Value> {
    let run = case.run(["export", "--format", "jsonl", "--columns", columns, "--where", condition]);
    serde_json::Deserializer::from_slice(run.success().stdout.as_ref())
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn where_tests_derived_columns() {
    let case = varied_records();
    let conditions = [
        ("symbol == reader && level == \"L2 hit\" && cacheline == 0x401000", json!([[2]])),
        ("sym == writer || mem == 'L1 hit'", json!([[1], [5]])),
        ("symbol == [unknown] && !present(dsoff)", json!([[6]])),
        ("data_symbol in (right, lock)", json!([[2], [3], [5]])),
        ("data_symbol != lock", json!([[1], [2], [4]])),
        ("!data_symbol", json!([[6]])),
        ("pid == 2000 && dso == prog && tlb == miss && snoop == peer", json!([[4]])),
        ("page > 0x401000 || node", json!([[3], [4]])),
        ("latency_from in (1, 4) && access == load && op == load", json!([[1], [4]])),
        ("mode == user && comm == prog && tid == 1001", json!([[3]])),
    ];
    for (condition, latencies) in conditions {
        let rows = exported(&case, "total_lat", condition).into();
        assert_eq!(pick(&rows, "total_lat"), latencies, "{condition}");
    }
    let both = "data_symbol == lock && symbol == reader";
    let report = case.every_path(["report", "--where", both, "--format", "json"]).success().json();
    assert_eq!(report["totals"]["latency"], 3);
    case.run(["report", "--where", "cachline == 0"]).exits(2).says("did you mean `cacheline`?");
    case.run("export --columns data_symbl").exits(2).says("did you mean `data_symbol`?");
    case.run(["report", "--where", "level > L1"]).exits(2).says("`level` holds names");
    case.run(["report", "--where", "page == lock"]).exits(2).says("`page` takes a number");
}

#[test]
fn every_derived_column_agrees_in_sort_where_and_export() {
    let case = varied_records();
    let info = case.run("info --fields --format json").success().json();
    let fields = section(&info, "Columns of table records").as_array().unwrap();
    let names = fields.iter().map(|field| field["column"].as_str().unwrap());
    let derived = Vec::from_iter(names.skip_while(|name| *name != "comm"));
    assert!(["symbol", "level", "latency_from"].iter().all(|name| derived.contains(name)));
    let all = exported(&case, &format!("total_lat,{}", derived.join(",")), "total_lat");
    for name in derived {
        let report = case.run(["report", "--sort", name, "--format", "json"]).success().json();
        assert_eq!(report["totals"]["records"], all.len());
        for group in report["rows"].as_array().unwrap() {
            let members =
                Vec::from_iter(all.iter().filter(|row| row[name] == group[name]).cloned());
            assert_eq!(group["records"], members.len(), "{name}");
            let condition = match &group[name] {
                Value::Null => format!("!present({name})"),
                value => format!("{name} == {value}"),
            };
            let passing = exported(&case, "total_lat", &condition).into();
            let [passing, members] = [passing, members.into()].map(|it| pick(&it, "total_lat"));
            assert_eq!(passing, members, "{condition}");
        }
    }
}

#[test]
fn a_remote_access_is_a_flag_on_its_level() {
    let case = capture(&[(0, load(LOCK, DRAM, 500).with(event::REMOTE_ACCESS))]);
    case.run("mem --format csv").success().prints("\nload,remote RAM hit,500,");
}

#[test]
fn a_trace_with_no_access_is_an_error() {
    let case = capture(&[(0, Record::other(READER))]);
    for command in ["mem", "c2c"] {
        case.run(command).exits(1).says("holds no loads or stores");
        case.run([command, "--demo"]).exits(1).says("needs sampled memory accesses");
    }
}

/// False sharing in `COUNTERS` and true sharing in `LOCK`, among accesses that contend for nothing.
fn sharing_among_noise() -> Case {
    let (mut random, mut records) = (Random::new(2), Vec::new());
    for round in 0..20 {
        for cpu in 0..2 {
            let own = COUNTERS + 8 * cpu as u64;
            records
                .extend([load(own, PEER, 100), load(own, L1, 4), store(own)].map(|it| (cpu, it)));
        }
        if round < 10 {
            records.extend([
                (0, store(LOCK)),
                (1, load(LOCK, PEER, 80)),
                (2, load(LOCK, REMOTE, 300)),
            ]);
        }
        for _ in 0..30 {
            let address = HEAP + 8 * random.below(2000);
            let access =
                *random.pick(&[load(address, L1, 4), load(address, DRAM, 300), store(address)]);
            records.push((random.below(4) as usize, access));
        }
    }
    capture(&records)
}

#[test]
fn c2c_tells_planted_false_sharing_from_true() {
    let case = sharing_among_noise();
    let report = case.every_path("c2c --format json").success().json();
    assert_eq!(
        pick(
            &report["rows"],
            "cacheline hits remote_hits loads stores readers writers cpus verdict"
        ),
        json!([
            ["0x401000", 40, 0, 80, 40, "1000-1001", "1000-1001", "0-1", "false sharing"],
            ["0x401040", 20, 10, 20, 10, "1001-1002", "1000", "0-2", "true sharing"],
        ])
    );
    assert_eq!(
        pick(
            section(&report, "Their offsets"),
            "offset data_symbol symbol hits records mean_latency"
        ),
        json!([
            ["0x0", "left", "reader", 20, 40, 100.0],
            ["0x0", "left", "writer", 0, 20, null],
            ["0x8", "right", "reader", 20, 40, 100.0],
            ["0x8", "right", "writer", 0, 20, null],
            ["0x0", "lock", "reader", 20, 20, 190.0],
            ["0x0", "lock", "writer", 0, 10, null],
        ])
    );
    case.every_path("c2c").success().prints("false sharing");
    let wide = case.run("c2c --line-size 128 --format json").success().json();
    assert_eq!(pick(&wide["rows"], "hits true_hits false_hits"), json!([[60, 20, 40]]));
}

/// Text makes only the rows that it shows, and threads share out the lines and the rows.
#[test]
fn a_limit_changes_no_row_of_many_and_counts_the_rest() {
    const LINES: u64 = 5000;
    let (mut random, mut records) = (Random::new(3), Vec::new());
    for line in (0..LINES).map(|line| HEAP + 64 * line) {
        records.push((0, store(line + 8 * random.below(2))));
        records.extend(
            (0..=random.below(3)).map(|_| (1, load(line, PEER, 50 + random.below(99) as u16))),
        );
    }
    let case = capture(&records);
    let report = case.every_path("c2c --format json").success().json();
    let lengths =
        [&report["rows"], section(&report, "Their offsets")].map(|it| it.as_array().unwrap().len());
    assert_eq!(lengths, [5000, 10_000]);
    for (command, rest) in
        [("c2c", "# and 9,994 more"), ("mem --sort cacheline", "# and 4,997 more")]
    {
        let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        let all = case.run(&*format!("{command} --limit {LINES}")).success().stdout;
        let all = Vec::from_iter(all.lines().map(words));
        let few = case.every_path(&*format!("{command} --limit 3")).success().prints(rest).stdout;
        let mut shown = few.lines().filter(|line| !line.starts_with("# and")).map(words);
        assert!(shown.all(|line| all.contains(&line)), "{few}");
    }
}

#[test]
fn c2c_counts_lines_as_perf_does() {
    let perf = tool("perf");
    let case = sharing_among_noise();
    let theirs = case.run_tool(perf, "c2c report --stdio -d peer").success().stdout;
    let table = theirs.split("Shared Data Cache Line Table").nth(1).unwrap().split("Pareto").next();
    let line = |line: &str| {
        // Index, address, node, pages, share; then peer total, local, remote, records, loads, stores.
        let words: Vec<_> = line.split_whitespace().collect();
        let count = |place: usize| words[place].parse::<u64>().unwrap();
        words
            .get(1)?
            .starts_with("0x")
            .then(|| json!([words[1], count(5), count(7), count(8), count(9), count(10)]))
    };
    let ours = case.run("c2c --format json").success().json();
    assert_eq!(
        pick(&ours["rows"], "cacheline peer_hits remote_hits records loads stores"),
        table.unwrap().lines().filter_map(line).collect::<Value>()
    );
}

fn verdicts(records: &[(usize, Record)]) -> Value {
    let report = capture(records).every_path("c2c --format json").success().json();
    pick(&report["rows"], "hits modified_hits threads verdict")
}

#[test]
fn an_atomic_load_is_a_write() {
    let add = Record { operation: Operation::Memory(0x06), ..load(LOCK, PEER, 90) };
    assert_eq!(verdicts(&[(0, add), (1, add)]), json!([[2, 0, 2, "true sharing"]]));
}

#[test]
fn hits_with_no_sampled_writer_get_no_verdict() {
    let modified = Record::load(READER, LOCK).with(event::SNOOPED | event::MODIFIED);
    assert_eq!(
        verdicts(&[(0, modified), (1, load(LOCK, PEER, 90))]),
        json!([[2, 1, 2, "unknown"]])
    );
    assert_eq!(verdicts(&[(0, load(LOCK, L1, 4)), (1, store(LOCK))]), json!([]));
}

#[test]
fn processes_share_a_line_by_its_physical_address() {
    let shared = |offset: u64, record| Record { physical_address: Some(0x8000 + offset), ..record };
    let records = [(0, shared(0, load(HEAP, PEER, 90))), (3, shared(16, store(HEAP + 0x5010)))];
    assert_eq!(verdicts(&records), json!([[1, 0, 2, "false sharing"]]));
}

#[test]
fn a_variable_keeps_its_name_in_each_process_that_shares_its_line() {
    let shared = |offset: u64, record| Record { physical_address: Some(0x8000 + offset), ..record };
    let (left, right) = (load(COUNTERS, PEER, 90), store(COUNTERS + 8));
    let names = |records: &[(usize, Record)]| {
        let report = capture(records).every_path("c2c --format json").success().json();
        [&report["rows"], section(&report, "Their offsets")].map(|rows| pick(rows, "data_symbol"))
    };
    let both = [json!([["left"]]), json!([["left"], ["right"]])];
    assert_eq!(names(&[(0, shared(0, left)), (3, shared(8, right))]), both);
    assert_eq!(names(&[(3, shared(0, left)), (0, shared(8, right))]), both);
    // The reader has the same memory at an address that no symbol covers.
    let records = [(0, shared(8, load(HEAP + 8, PEER, 90))), (3, shared(8, right))];
    assert_eq!(names(&records), [json!([["right"]]), json!([["[heap]"], ["right"]])]);
}

#[test]
fn accesses_that_overlap_are_true_sharing_wherever_they_start() {
    let cases = [
        ((BYTE_READER, 7), (WRITER, 0), "true sharing"),
        ((BYTE_READER, 8), (WRITER, 0), "false sharing"),
        ((READER, 8), (PAIR_WRITER, 0), "true sharing"),
        ((READER, 16), (PAIR_WRITER, 0), "false sharing"),
        ((READER, 0), (WRITER, 4), "true sharing"),
        ((BYTE_READER, 0), (WRITER, 1), "false sharing"),
        // The store runs on from the line before.
        ((READER, 64), (PAIR_WRITER, 56), "true sharing"),
        ((READER, 72), (PAIR_WRITER, 56), "false sharing"),
    ];
    for ((reader, read), (writer, written), verdict) in cases {
        let read = Record { pc: reader, ..load(HEAP + read, PEER, 90) };
        let case = capture(&[(0, read), (1, Record { pc: writer, ..store(HEAP + written) })]);
        let report = case.run("c2c --format json").success().json();
        assert_eq!(pick(&report["rows"], "verdict"), json!([[verdict]]), "{read:x?} {written}");
        assert!(!report.to_string().contains("no known size"));
    }
    let unmapped = Record { pc: 0x9000, ..store(HEAP) };
    capture(&[(0, load(HEAP + 8, PEER, 90)), (1, unmapped)]).run("c2c").prints("no known size");
}

#[test]
fn the_same_address_in_another_process_is_another_line() {
    let records = [(0, load(HEAP, PEER, 90)), (3, store(HEAP))];
    assert_eq!(verdicts(&records), json!([[1, 0, 1, "unknown"]]));
}

#[test]
fn filters_choose_the_hits_and_hide_no_writer() {
    let add = Record { pc: WRITER, operation: Operation::Memory(0x06), ..load(COUNTERS, PEER, 9) };
    let neighbour = Record { pc: READER, ..store(COUNTERS + 8) };
    let case = capture(&[(0, load(COUNTERS, PEER, 90)), (1, add), (2, neighbour)]);
    for filter in ["-S reader", "--tid 1000", "--cpu 0,2", "--where total_lat>50"] {
        let report = case.every_path(format!("c2c --format json {filter}")).success().json();
        let lines = pick(&report["rows"], "hits writers verdict");
        assert_eq!(lines, json!([[1, "1001-1002", "true sharing"]]), "{filter}");
    }
}

#[test]
fn a_write_outside_the_time_window_is_no_writer() {
    let case =
        capture(&[(1, store(LOCK)), (0, load(LOCK, PEER, 90)), (2, store(LOCK)), (1, store(LOCK))]);
    let report =
        case.every_path("c2c --format json --time 0.000000011,0.000000012").success().json();
    assert_eq!(pick(&report["rows"], "hits writers"), json!([[1, "1002"]]));
}

#[test]
fn c2c_denies_contention_only_if_the_loads_would_show_it() {
    capture(&[(0, load(LOCK, L1, 4))]).run("c2c").prints("No sampled load was served");
    capture(&[(0, store(LOCK))]).run("c2c").success().prints("No sampled load was served");
    let unknown_cpu = "c2c --plugin-option arm-spe.midr=0x460f0030";
    capture(&[(0, load(LOCK, PEER, 90))]).run(unknown_cpu).prints("contention cannot be seen");
}

#[test]
fn a_table_has_one_column_called_time() {
    let case = varied_records();
    let csv = case.run("export --columns +time:1ms --format csv").success().stdout;
    assert_eq!(csv.split([',', '\n']).filter(|cell| *cell == "time").count(), 1);
    assert_eq!(exported(&case, "+time:1ms", "total_lat")[0]["time"], 0);
    for line in [
        "export --columns time,time:1ms",
        "report --sort time:1ms,time:1us",
        "report --demo --sort time,time:1us",
    ] {
        case.run(line).exits(2).says("both be called `time`");
    }
}
