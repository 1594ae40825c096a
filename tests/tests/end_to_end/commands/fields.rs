//! The types and fields of accesses, on programs that write down where their fields are.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use hwtrace_tests::model::Recorder;
use hwtrace_tests::perf::Mapping;
use hwtrace_tests::programs::Emulated;
use hwtrace_tests::spe::{Record, Setup, encode, event};
use hwtrace_tests::{Case, args, board, board_input, board_kernels, missing, tool, workspace_root};
use object::{Object, ObjectSymbol};
use serde_json::{Value, json};

const GCC: &str = "aarch64-linux-gnu-gcc";
const CLANG: &str = "clang-22 --target=aarch64-linux-gnu -fuse-ld=lld";
const RUST_TARGET: &str = "aarch64-unknown-linux-gnu";

/// Builds a workload with `compiler`, which may have flags, and samples its every instruction.
fn capture(source: &str, compiler: &str) -> Case {
    let (case, source) = (Case::new(), workspace_root().join("tests/workloads").join(source));
    let (name, flags) = compiler.split_once(' ').unwrap();
    for needed in [
        "qemu-aarch64",
        "aarch64-linux-gnu-g++",
        if flags.contains("lld") { "ld.lld-22" } else { GCC },
    ] {
        tool(needed);
    }
    let mut build = std::process::Command::new(tool(name));
    build.arg(source).args(flags.split(' ')).arg("-g").arg("-o").arg(case.path("prog"));
    hwtrace_tests::Run::of(&mut build).success();
    let arguments = vec![case.path("truth").display().to_string()];
    let program = Emulated { arguments, ..Emulated::new(case.path("prog")) };
    let recorder = Recorder::new(Setup { period: 1, ..Setup::default() });
    recorder.capture(&case, &[&program]);
    case
}

fn exported(
    case: &Case,
    columns: &str,
    condition: &str,
    more: &[std::ffi::OsString],
) -> Vec<Value> {
    let line = args!["export", "--format", "jsonl", "--columns", columns, "--where", condition];
    let run = case.run([&line[..], more].concat()).success();
    serde_json::Deserializer::from_slice(&run.stdout_bytes)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

fn address(value: &Value) -> u64 {
    u64::from_str_radix(&value.as_str().unwrap()[2..], 16).unwrap()
}

/// One of the names that a byte has.
struct TrueField {
    /// `integer`, `real`, `pointer`, or `record` for one whose own fields are not listed.
    kind: String,
    owner: String,
    path: String,
}

fn read_truth(case: &Case) -> BTreeMap<u64, Vec<TrueField>> {
    let mut bytes = BTreeMap::<_, Vec<_>>::new();
    for line in case.read("truth").lines() {
        let [start, size, kind, owner, path] = Vec::from_iter(line.split(' '))[..] else {
            panic!("{line}")
        };
        let path = ["[i]", "[j]", "[0]", "[1]"]
            .iter()
            .fold(path.to_owned(), |path, it| path.replace(it, "[]"));
        let [start, size]: [u64; 2] = [start, size].map(|it| it.parse().unwrap());
        for byte in start..start + size {
            let field = TrueField {
                kind: kind.into(),
                owner: owner.into(),
                path: path.replace("[][]", "[]"),
            };
            bytes.entry(byte).or_default().push(field);
        }
    }
    bytes
}

/// `struct shapes::Node<shapes::Point>` is `Node`.
fn short_name(data_type: &str) -> &str {
    data_type.split('<').next().unwrap().rsplit([' ', ':']).next().unwrap()
}

fn is_right(
    data_type: &str,
    field: Option<&str>,
    truth: &[TrueField],
    owners: &BTreeSet<&str>,
) -> bool {
    let Some(field) = field else {
        let is_real = ["double", "float", "f32", "f64"].contains(&data_type);
        let kind = if data_type.contains(['*', '&']) {
            "pointer"
        } else if is_real {
            "real"
        } else {
            "integer"
        };
        return truth.iter().any(|it| it.kind == kind || it.kind == "record");
    };
    if !owners.contains(short_name(data_type)) {
        // A type of the standard library can hold one of the program's, or be a field of one.
        return data_type.contains("::");
    }
    let (common, ends) = field.split_once('{').unwrap_or(("", field));
    ends.trim_end_matches('}').split('|').map(|end| format!("{common}{end}")).any(|path| {
        let is_inside = |it: &TrueField| {
            path.strip_prefix(&it.path)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '$']))
        };
        truth.iter().any(|it| it.owner == short_name(data_type) && is_inside(it))
    })
}

/// Asserts that no access has a wrong name, and that at least `percent` of the instructions which
/// touch the program's objects have one. The programs have casts that cannot be named on purpose.
fn check(source: &str, compiler: &str, percent: usize) {
    let case = capture(source, compiler);
    let truth = read_truth(&case);
    let owners = BTreeSet::from_iter(truth.values().flatten().map(|it| it.owner.as_str()));
    let (mut named, mut wrong) = (BTreeMap::new(), BTreeSet::new());
    let columns = "symbol,dsoff,vaddr,data_type,data_field,data_origin";
    for row in exported(&case, columns, "dso == prog && present(access)", &[]) {
        let [symbol, code, data_type, origin] =
            ["symbol", "dsoff", "data_type", "data_origin"].map(|it| row[it].as_str().unwrap());
        // Only this function's locals are written down, and other frames take their addresses.
        if !symbol.contains("work_") || origin == "stack" && !symbol.contains("work_stack") {
            continue;
        }
        let (fields, has_name) = (truth.get(&address(&row["vaddr"])), !data_type.starts_with('['));
        let is_right = match fields {
            Some(fields) => is_right(data_type, row["data_field"].as_str(), fields, &owners),
            None => !owners.contains(short_name(data_type)),
        };
        if has_name && !is_right {
            wrong.insert(format!("{code} in {symbol}: {data_type} {}", row["data_field"]));
        }
        // An index that looks back into an earlier array is ambiguous on purpose.
        if fields.is_some() && !symbol.contains("_back") {
            named.insert(format!("{code} in {symbol}: {origin}"), has_name);
        }
    }
    assert!(wrong.is_empty(), "{compiler} {source}: {wrong:#?}");
    let unnamed = Vec::from_iter(named.iter().filter(|it| !it.1).map(|it| it.0));
    let is_enough = named.len() > 10 && unnamed.len() * 100 <= named.len() * (100 - percent);
    assert!(is_enough, "{compiler} {source}: of {}, these have no name: {unnamed:#?}", named.len());
}

#[test]
fn gcc_programs_get_no_wrong_field() {
    for flags in ["-O0", "-O2 -gdwarf-4 -no-pie", "-O3 -flto", "-Os -fPIC -fomit-frame-pointer -gz"]
    {
        check("fields.c", &format!("{GCC} {flags}"), 90);
    }
}

#[test]
fn clang_programs_get_no_wrong_field() {
    for flags in
        ["-O0", "-O2", "-O3 -fPIC -fomit-frame-pointer -gdwarf-4", "-O2 -march=armv8.2-a+sve"]
    {
        check("fields.c", &format!("{CLANG} {flags}"), 90);
    }
}

#[test]
fn classes_get_no_wrong_field() {
    // Linking statically saves sampling the dynamic loader.
    check("fields.cpp", "aarch64-linux-gnu-g++ -O2 -static", 75);
    check("fields.cpp", &format!("{CLANG} --driver-mode=g++ -O2 -static"), 75);
    check("fields.cpp", "aarch64-linux-gnu-g++ -O1 -static -fdebug-types-section", 75);
    let split_types = "-gdwarf-4 -gsplit-dwarf -fdebug-types-section";
    check("fields.cpp", &format!("{CLANG} --driver-mode=g++ -O1 -static {split_types}"), 75);
}

#[test]
fn rust_programs_get_no_wrong_field() {
    let mut rustc = std::process::Command::new(tool("rustc"));
    let libraries =
        hwtrace_tests::Run::of(rustc.args(["--print", "target-libdir", "--target", RUST_TARGET]));
    if fs::metadata(libraries.stdout.trim_end()).is_err() {
        missing(&format!("Rust's target {RUST_TARGET}"));
    }
    for level in [1, 3] {
        let flags =
            format!("--edition=2024 --target={RUST_TARGET} -Clinker={GCC} -Copt-level={level}");
        check("fields.rs", &format!("rustc {flags}"), 90);
    }
}

fn pick(rows: &Value, names: &str) -> Vec<Value> {
    let row = |row: &Value| names.split(' ').map(|name| row[name].clone()).collect();
    rows.as_array().expect("rows").iter().map(row).collect()
}

fn section<'r>(report: &'r Value, title: &str) -> &'r Value {
    let sections = report["sections"].as_array().unwrap();
    &sections.iter().find(|section| section["title"] == title).expect(title)["rows"]
}

const QUEUE: &str = "
    struct stats { short lost; long moved; };
    typedef struct queue { long head; char full; long tail; char pad[48]; struct stats stats; } queue_t;
    queue_t shared;
    long head(queue_t *it) { return it->head; }
    void push(queue_t *it) { it->tail = 0; }
    long moved(queue_t *it) { return it->stats.moved; }
    long peek(void *any) { return *(long *)any; }
    long beyond(struct stats *it) { return ((long *)it)[5]; }
    void _start(void) {}
";
const HEAP: u64 = 0x7000_0000;

/// Threads 1000 and 1001 contend for the first line of a queue on the heap. Each function of
/// [`QUEUE`] starts with its one access.
fn queue_capture() -> Case {
    const L1: u16 = 0;
    const PEER: u16 = 9;
    let case = Case::new();
    case.write("symfs/prog.c", QUEUE);
    let flags = "-O2 -g -nostdlib -static -fno-ipa-icf symfs/prog.c -o symfs/prog";
    case.run_tool(tool(GCC), flags).success();
    let bytes = fs::read(case.path("symfs/prog")).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let at = |name| file.symbol_by_name(name).unwrap().address();
    let load = |function, address, source, latency| Record {
        data_source: Some(source),
        total_latency: Some(latency),
        ..Record::load(at(function), address)
    };
    let store = |address| Record { total_latency: Some(5), ..Record::store(at("push"), address) };
    let reader = [
        load("head", HEAP, PEER, 90),
        load("head", HEAP, L1, 4),
        load("moved", HEAP + 80, L1, 6),
        load("peek", HEAP + 16, PEER, 70),
        load("peek", at("shared") + 80, L1, 2),
        load("beyond", HEAP + 4096, PEER, 900),
    ];
    let setup = Setup::cpus(2);
    let mut perf = setup.create(case.data()).unwrap();
    perf.time(1).exec("prog").mmap(&Mapping::code("/prog", 0x40_0000, 0x1000)).fork(1000, 1001);
    for (cpu, records) in
        [(0, &reader[..]), (1, &[store(HEAP + 16).with(event::L1D_REFILL), store(HEAP + 4104)])]
    {
        let own = records.iter().map(|it| Record { context: Some(1000 + cpu), ..it.at(10) });
        perf.time(1_000_000)
            .cpu(cpu)
            .thread(1000, 1000 + cpu)
            .trace(&encode(&Vec::from_iter(own)), 0);
    }
    perf.finish().unwrap();
    case
}

#[test]
fn mem_has_a_table_by_field_and_says_why_the_rest_have_none() {
    let case = queue_capture();
    let report = case.every_path("mem --format json").success().json();
    assert_eq!(
        pick(section(&report, "By field"), "data_type data_field records latency"),
        [
            json!(["[unknown]", "[unknown]", 2, 970]),
            json!(["struct queue", "head", 2, 94]),
            json!(["struct queue", "tail", 2, 10]),
            json!(["struct queue", "stats.moved", 2, 8]),
        ]
    );
    let report =
        case.run("report --sort data_origin,type,typeoff,data_symoff,latency --format json");
    let rows = pick(&report.success().json()["rows"], "data_origin typeoff data_symoff");
    assert_eq!(rows[0], json!(["outside its type", "[unknown]", "[unknown]"]));
    assert_eq!(rows[2], json!(["untyped pointer", "[unknown]", "[unknown]"]));
    assert_eq!(rows[5], json!(["global", "struct queue +0x50 (stats.moved)", "shared+0x50"]));
    let rows =
        exported(&case, "data_offset", "data_type == 'struct queue' && data_field == tail", &[]);
    assert_eq!(pick(&rows.into(), "data_offset"), [json!(["0x10"]), json!(["0x10"])]);
    case.run("mem")
        .prints("# In cycles: latency, mean_latency, p50, p90, p99, max.\n# A share is of");
    case.run("report --sort latency").prints("# A share is of all the latency in its table.");
}

#[test]
fn a_row_with_no_field_does_not_decide_a_condition_for_later_rows() {
    let case = Case::new();
    let mem = format!("mem {} --format json", board_input("spe-vhe/spe-c2c"));
    let all = case.run(&*mem).success().json();
    let unknown = &section(&all, "By field")[0];
    assert_eq!(unknown["data_field"], "[unknown]");
    let kept = case.every_path(format!("{mem} --where data_field=='[unknown]'")).success().json();
    assert_eq!(kept["totals"]["records"], unknown["records"]);
}

#[test]
fn annotate_shows_the_field_beside_each_access() {
    let case = queue_capture();
    let run = case.every_path("annotate moved").success();
    run.prints("// struct queue +0x50 (stats.moved)\n")
        .prints("# In cycles: latency, mean_latency.");
    let rows = &case.run("annotate head --format json").success().json()["rows"];
    assert_eq!(
        pick(rows, "data_type data_field"),
        [json!(["struct queue", "head"]), json!([null, null])]
    );
    case.run("annotate --sort latency").success().prints("# beyond in /prog: 900 latency");
    case.run("annotate --sort mean_latency").exits(2).says("did you mean `latency`?");
}

#[test]
fn annotate_draws_a_type_with_its_holes_and_cache_lines() {
    let case = queue_capture();
    let drawing = case.every_path("annotate --data-type queue").success().stdout;
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    assert_eq!(
        Vec::from_iter(drawing.lines().map(words)),
        [
            "# struct queue: 88 bytes, 6 accesses, 10.35% of all latency",
            "# A share is of this type's latency, in cycles. Misses are of the first-level cache.",
            "share latency records loads stores misses mean_latency offset size",
            "100.00% 112 6 4 2 2 18.67 0 88 struct queue {",
            "83.93% 94 2 2 0 1 47.00 0 8 long int head;",
            "8 1 char full;",
            "9 7 /* hole */",
            "8.93% 10 2 0 2 1 5.00 16 8 long int tail;",
            "24 48 char pad[48];",
            "/* --- cache line 1 starts at 64 --- */",
            "7.14% 8 2 2 0 0 4.00 72 16 struct stats stats {",
            "72 2 short int lost;",
            "74 6 /* hole */",
            "7.14% 8 2 2 0 0 4.00 80 8 long int moved;",
            "};",
            "};",
        ]
    );
    for name in ["struct queue", "queue_t"] {
        assert_eq!(case.run(["annotate", "--data-type", name]).success().stdout, drawing);
    }
    let inner = case.run("annotate --data-type stats --format json").success().json();
    let rows = pick(&inner["rows"], "data_field offset size records");
    assert_eq!(rows, [json!(["lost", 0, 2, 0]), json!(["moved", 8, 8, 2])]);
    case.run("annotate --data-type que").exits(1).says("did you mean `struct queue`?");
    case.run("annotate --demo --data-type queue").exits(1).says("needs sampled memory accesses");
}

#[test]
fn c2c_names_the_fields_that_share_a_line() {
    let case = queue_capture();
    let report = case.every_path("c2c --format json").success().json();
    let lines = pick(&report["rows"], "hits latency data_type data_fields");
    assert_eq!(lines[0], json!([2, 160, "struct queue", "head, tail"]));
    assert_eq!(
        pick(
            section(&report, "Their fields"),
            "offset data_field readers writers read_in written_in"
        )[..2],
        [
            json!(["0x0", "head", "1000", null, "head", null]),
            json!(["0x10", "tail", "1000", "1001", "peek", "push"])
        ]
    );
    let report = case.run("c2c --sort latency --format json").success().json();
    assert_eq!(pick(&report["rows"], "hits latency"), [json!([1, 900]), json!([2, 160])]);
}

/// The kernel aligns these types, so the address less the field's offset shows a wrong one.
#[test]
fn the_kernels_accesses_are_named_from_vmlinux() {
    const ALIGNED: [&str; 6] = ["task_struct", "page", "folio", "rq", "mm_struct", "dentry"];
    let (board, kernels) = (board(), board_kernels());
    for (boot, version) in [("spe-vhe", "7.3"), ("spe-6.12-el1", "6.12")] {
        let (boot, vmlinux) = (board.join(boot), kernels.join(version).join("vmlinux"));
        let input =
            args!["-i", boot.join("spe-all.data"), "-k", vmlinux, "--symfs", boot.join("symfs")];
        let columns = "symbol,vaddr,data_type,data_field,data_offset";
        let rows = exported(&Case::new(), columns, "mode == kernel && present(access)", &input);
        let named = rows.iter().filter(|row| row["data_type"] != "[unknown]").count();
        assert!(named * 100 > rows.len() * 85, "{named} of {}", rows.len());
        let is_checked = |row: &&Value| {
            ALIGNED.contains(&short_name(row["data_type"].as_str().unwrap()))
                && row["data_field"].as_str().is_some_and(|it| !it.contains("[]"))
        };
        let checked = Vec::from_iter(rows.iter().filter(is_checked));
        let is_wrong = |row: &&&Value| {
            !(address(&row["vaddr"]) - address(&row["data_offset"])).is_multiple_of(64)
        };
        assert!(checked.len() > 100);
        assert_eq!(checked.iter().find(is_wrong), None);
    }
}
