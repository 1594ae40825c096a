//! `export`, `dump` and `info`, and the filters that all commands share.

use std::collections::BTreeMap;

use hwtrace_tests::coresight::{self, Context, Packets};
use hwtrace_tests::spe::{Record, Setup, encode, event};
use hwtrace_tests::{Case, Elf, Run, args, every_path, hwtrace, python_with};
use serde_json::{Value, json};

fn column<'r>(run: &'r Run, name: &str) -> Vec<&'r str> {
    let mut lines = run.stdout.lines().map(|line| line.split(','));
    let place = lines.next().unwrap().position(|heading| heading == name).unwrap();
    lines.map(|mut cells| cells.nth(place).unwrap()).collect()
}

fn demo_total(flags: &str, name: &str) -> u64 {
    hwtrace(format!("report --demo --format json {flags}")).success().json()["totals"][name]
        .as_u64()
        .unwrap()
}

fn instructions(ranges: &Run) -> u64 {
    column(ranges, "instructions").iter().map(|count| count.parse::<u64>().unwrap()).sum()
}

/// A load that missed and a store, in a function whose name a spreadsheet would run.
fn two_records() -> Case {
    let mut program = Elf::assemble(0x40_0000, "main: ldr; str; ret");
    program.symbols[0].name = "=cmd(\"a,b\")".to_owned();
    let miss = Record { total_latency: Some(90), ..Record::load(0x40_0000, 0xffff_ffff_0000_1000) };
    let case = Case::new();
    Setup::default().capture(
        &case,
        &program,
        &encode(&[miss.with(event::L1D_REFILL), Record::store(0x40_0004, 0x1008)]),
    );
    case
}

#[test]
fn ranges_and_branches_add_up_to_the_report() {
    for filter in ["", "--symbols crc_byte", "--time 25%/2"] {
        let ranges = every_path(format!("export --demo --table ranges {filter}")).success();
        assert!(ranges.stdout.starts_with("trace_id,start,end,instructions\n"));
        assert_eq!(instructions(&ranges), demo_total(filter, "instructions"), "{filter}");
        let branches = every_path(format!("export --demo --table branches {filter}")).success();
        assert_eq!(
            column(&branches, "kind").len() as u64,
            demo_total(filter, "taken_branches"),
            "{filter}"
        );
    }
}

#[test]
fn ranges_add_up_to_the_report_by_any_key() {
    // `main` runs on into `next` with no branch between them.
    let program = Elf::assemble(0x40_0000, "main: nop 2; next: nop 3; ret");
    let (case, mut trace) = (Case::new(), Packets::new());
    trace.start(0x40_0000, Context::user(1000)).atoms("E").address(0x40_0000).atoms("E");
    coresight::Setup::ete().capture(&case, &program, trace.bytes());
    for (key, flags) in [
        ("srcline", "--demo"),
        ("dsoff", "--demo -S main"),
        ("symbol", ""),
        ("ip", ""),
        ("dso", "-S main"),
        ("dso", "-S next"),
    ] {
        let sums = |run: Run| {
            let mut sums = BTreeMap::<String, u64>::new();
            for (name, count) in column(&run, key).into_iter().zip(column(&run, "instructions")) {
                *sums.entry(name.into()).or_default() += count.parse::<u64>().unwrap();
            }
            sums
        };
        let ranges = case.every_path(format!("export --columns +{key} {flags}")).success();
        let report = case.run(format!("report --format csv --sort {key} {flags}")).success();
        assert_eq!(sums(ranges), sums(report), "{key} {flags}");
    }
    case.run("export --columns start,end,symbol")
        .prints("0x400000,0x400008,main\n0x400008,0x400018,next\n");
    case.run("export --table branches --columns from -S next").prints("0x400014");
}

#[test]
fn transfers_begin_and_end_with_the_trace() {
    let transfers = hwtrace("export --demo --table transfers").success();
    let kinds = column(&transfers, "kind");
    assert_eq!((kinds[0], kinds[kinds.len() - 1]), ("trace_start", "syscall"));
}

#[test]
fn shares_of_time_split_the_trace_without_loss() {
    let parts = (1..=4).map(|part| demo_total(&format!("--time 25%/{part}"), "instructions"));
    assert!(parts.clone().all(|part| part > 50_000));
    assert_eq!(parts.sum::<u64>(), demo_total("", "instructions"));
}

#[test]
fn filters_that_leave_nothing_are_an_error_with_no_output() {
    for command in ["report", "export", "dump"] {
        let run = hwtrace(format!("{command} --demo --cpu 7")).exits(1).says("passes the filters");
        assert_eq!(run.stdout, "");
    }
}

#[test]
fn csv_has_the_chosen_columns_and_keeps_names_inert() {
    let run = two_records().every_path("export --columns op,total_lat,vaddr,symbol").success();
    let expected = "op,total_lat,vaddr,symbol\n\
                    load,90,0xffffffff00001000,\"'=cmd(\"\"a,b\"\")\"\n\
                    store,,0x1008,\"'=cmd(\"\"a,b\"\")\"\n";
    assert_eq!(run.stdout, expected);
}

#[test]
fn json_lines_leave_out_absent_values() {
    let run = two_records()
        .every_path("export --columns total_lat,vaddr,excl,symbol --format jsonl")
        .success();
    let rows: Vec<Value> = run.stdout.lines().map(|line| line.parse().unwrap()).collect();
    let symbol = "=cmd(\"a,b\")";
    assert_eq!(
        rows,
        [
            json!({"total_lat": 90, "vaddr": "0xffffffff00001000", "excl": false, "symbol": symbol}),
            json!({"vaddr": "0x1008", "excl": false, "symbol": symbol}),
        ]
    );
}

#[test]
fn pyarrow_and_duckdb_read_the_parquet() {
    let case = two_records();
    case.every_path("export --columns op,total_lat,vaddr,excl -o records.parquet").success();
    hwtrace(args!["export", "--demo", "--columns", "+symbol", "-o", case.path("ranges.parquet")])
        .success();
    let python = python_with("pyarrow, duckdb");
    let run = |script: &str| {
        Run::of(std::process::Command::new(&python).current_dir(case.path("")).args(["-c", script]))
    };
    let read = "import pyarrow.parquet as pq, json; print(json.dumps(pq.read_table('records.parquet').to_pydict()))";
    let expected = json!({
        "op": ["load", "store"],
        "total_lat": [90, null],
        "vaddr": [0xffff_ffff_0000_1000_u64, 0x1008],
        "excl": [false, false],
    });
    assert_eq!(run(read).success().json(), expected);
    let sum = "import duckdb; print(duckdb.sql(\"select sum(instructions) from 'ranges.parquet' where symbol = 'crc_byte'\").fetchall()[0][0])";
    assert_eq!(run(sum).success().json(), demo_total("--symbols crc_byte", "instructions"));
}

#[test]
fn where_picks_rows_and_names_its_mistakes() {
    let case = two_records();
    let run = case.every_path(["export", "--where", "total_lat > 50 && op == load"]).success();
    assert_eq!(column(&run, "op"), ["load"]);
    case.run(["report", "--where", "totl_lat > 50"]).exits(2).says("did you mean `total_lat`?");
    hwtrace("report --demo --where x").exits(2).says("--where filters records");
}

#[test]
fn where_picks_ranges_and_branches() {
    let export = |table, columns, condition| {
        let words = ["--demo", "--table", table, "--columns", columns, "--where", condition];
        every_path([&["export"], &words[..]].concat()).success()
    };
    // The range is split by a column that only the condition names.
    let line = export("ranges", "instructions", "srcline == ./demo.c:84");
    let by_line = hwtrace("report --demo --sort srcline --format csv").success();
    assert!(by_line.stdout.contains(&format!("\n./demo.c:84,{},", instructions(&line))));

    let calls = export("branches", "symbol", "kind == call && to_symbol == crc_byte");
    assert_eq!(column(&calls, "symbol"), ["checksum"; 2400]);
    let outermost = export("transfers", "to_symbol", "kind == call && depth == 0");
    assert_eq!(column(&outermost, "to_symbol"), ["main"]);
}

#[test]
fn dump_is_report_with_capital_d() {
    let case = two_records();
    let dump = case
        .every_path("dump")
        .success()
        .prints(".  00000000:  b0 00 00 40 00 00 00 00 80 ")
        .prints("PC 0x400000");
    assert_eq!(case.run("report -D").success().stdout, dump.stdout);
}

#[test]
fn info_describes_a_trace_that_does_not_decode_and_says_how_to_fix_it() {
    let case = Case::new();
    case.write(
        "perf.data",
        std::fs::read(hwtrace_tests::workspace_root().join("host/demo/demo.data")).unwrap(),
    );
    case.run("report").exits(1).says("/demo").says("--symfs");
    let info = case.run("info --format json").success().json();
    assert_eq!(
        (&info["totals"]["instructions"], &info["problems"][0]["file"]),
        (&json!(0), &json!("/demo"))
    );
    assert!(info["totals"]["decoded"].as_f64().unwrap() < 10.0);
    assert_eq!(hwtrace("info --demo --format json").json()["totals"]["decoded"], 100.0);
}

#[test]
fn an_output_never_replaces_the_input_or_survives_a_failure() {
    let case = two_records();
    case.run("export --format csv -o perf.data").exits(2).says("is the input");
    case.write("old.csv", "old");
    case.run("export -o old.csv --cpu 9").exits(1);
    assert_eq!(case.read("old.csv"), "old");
    case.run("export -o /dev/full").exits(1).says("No space left");
}
