//! `--config`: what it selects, how flags beat it, and how its faults are named.

use hwtrace_tests::damage::Specimen;
use hwtrace_tests::{Case, Run, args, plugin_dir, workspace_root};

/// A case whose folder `job` holds the demo capture, its program, and `config`.
fn case_with(config: &str) -> Case {
    let (case, demo) = (Case::new(), workspace_root().join("host/demo"));
    case.write("job/perf.data", std::fs::read(demo.join("demo.data")).unwrap());
    case.write("job/root/demo", std::fs::read(demo.join("demo")).unwrap());
    case.write("job/hwtrace.toml", format!("input = 'perf.data'\nsymfs = 'root'\n{config}"));
    case
}

fn run(case: &Case, line: &str) -> Run {
    case.run(format!("--config job/hwtrace.toml {line}"))
}

fn with_flags(case: &Case, line: &str) -> String {
    case.run(format!("{line} -i job/perf.data --symfs job/root")).success().stdout
}

#[test]
fn a_config_gives_what_the_same_flags_give() {
    let case = case_with(
        "symbols = ['crc_byte', 'main']\n[[output]]\ncommand = 'report'\nformat = 'csv'\nsort = 'dso, symbol'",
    );
    let expected =
        with_flags(&case, "report --symbols crc_byte,main --format csv --sort dso,symbol");
    assert_eq!(expected.lines().count(), 3);
    assert_eq!(run(&case, "report").success().stdout, expected);
}

#[test]
fn a_command_says_what_it_leaves_to_a_batch() {
    let notes = |config| run(&case_with(config), "report").success().stderr;
    assert!(notes("[[job]]\nsymbols = 'main'").contains("[[job]] tables are not used"));
    assert!(notes("[[output]]\ncommand = 'export'").contains("has other outputs"));
    assert_eq!(notes("[[output]]\ncommand = 'report'"), "");
}

#[test]
fn flags_beat_the_config_and_leave_the_rest() {
    let case = case_with(
        "symbols = 'main'\n[output]\ncommand = 'report'\nsort = ['symbol']\npath = 'out.csv'",
    );
    let expected = with_flags(&case, "report --symbols crc_byte --format json --sort symbol");
    assert_eq!(run(&case, "report --symbols crc_byte --format json").success().stdout, expected);
    assert!(!case.path("job/out.csv").exists());
}

#[test]
fn one_run_writes_all_of_a_commands_outputs_beside_the_config() {
    let outputs = "[[output]]\ncommand = 'report'\npath = 'out/{stem}.json'\n[[output]]\ncommand = 'report'\npath = 'out/{stem}.csv'";
    let case = case_with(outputs);
    assert_eq!(run(&case, "report").success().stdout, "");
    assert_eq!(case.read("job/out/perf.json"), with_flags(&case, "report --format json"));
    assert_eq!(case.read("job/out/perf.csv"), with_flags(&case, "report --format csv"));
}

#[test]
fn itrace_is_a_string_or_a_table() {
    let expected = with_flags(&case_with(""), "script --itrace=i1000il4 -F ip,brstack");
    assert!(expected.lines().count() >= 345_979 / 1000);
    for config in
        ["itrace = 'i1000il4'", "[itrace]\ninstructions = 1000\nbranches = false\nlast_branch = 4"]
    {
        assert_eq!(run(&case_with(config), "script -F ip,brstack").success().stdout, expected);
    }
}

#[test]
fn a_pmus_options_beat_the_general_ones_only_for_that_pmu() {
    let symbols = |pmu: &str| {
        let case = case_with(&format!("symbols = 'main'\n[pmu.'{pmu}']\nsymbols = 'crc_byte'"));
        run(&case, "report --format json").success().json()["rows"][0]["symbol"].clone()
    };
    assert_eq!(symbols("cs_*"), "crc_byte");
    assert_eq!(symbols("cs-etm"), "crc_byte");
    assert_eq!(symbols("arm_spe_3"), "main");
    assert_eq!(symbols("arm_spe*"), "main");
}

#[test]
fn plugin_folders_add_up_across_the_config_and_both_sides_of_the_command() {
    let case = case_with("no_builtin_plugins = true\nplugin_dir = 'a'");
    for (folder, plugin) in [("job/a", "cs_etm"), ("b", "arm_spe"), ("c", "hisi_ptt")] {
        let name = format!("libhwtrace_{plugin}.so");
        std::fs::create_dir(case.path(folder)).unwrap();
        std::os::unix::fs::symlink(plugin_dir().join(&name), case.path(folder).join(name)).unwrap();
    }
    run(&case, "--plugin-dir b plugins --plugin-dir c")
        .success()
        .prints("(job/a/lib")
        .prints("(b/lib")
        .prints("(c/lib");
}

#[test]
fn a_config_in_the_current_folder_is_not_read_unless_named() {
    let case = Case::new();
    case.write("hwtrace.toml", "nonsense");
    case.run("report --demo").success();
}

#[test]
fn a_config_saved_on_windows_reads_the_same() {
    let case = case_with("");
    case.write("job/hwtrace.toml", "\u{feff}input = 'perf.data'\r\nsymfs = 'root'\r\n");
    assert_eq!(run(&case, "report").success().stdout, with_flags(&case, "report"));
}

#[test]
fn each_fault_is_named_with_its_line() {
    let faults = [
        ("itrase = 'b'", ":3: unknown key `itrase`; did you mean `itrace`?"),
        ("itrace = 'i10b'", ":3: bad itrace `i10b`: the period 10 needs a unit"),
        (
            "[itrace]\nbranchs = true",
            ":4: unknown itrace option `branchs`; did you mean `branches`?",
        ),
        ("[itrace]\nlast_branch = 0", ":4: bad last_branch"),
        ("jobs = 'two'", ":3: `jobs` takes an integer"),
        ("jobs = 0", ":3: bad jobs `0`"),
        ("pid = [\n1,\ntrue]", ":5: `pid` takes an integer"),
        ("vmlinux = 3", ":3: `vmlinux` takes a string"),
        ("vmlinux = ''", ":3: `vmlinux` takes a path, and this is empty"),
        ("[[job]]\ninput = ''", ":4: `input` takes a path, and this is empty"),
        ("[[output]]\ncommand = 'report'\npath = ''", ":5: `path` takes a path, and this is empty"),
        ("symfs = 'again'", ":3: duplicate key"),
        ("[[output]]\ncommand = 'reprot'", ":4: unknown command `reprot`; did you mean `report`?"),
        (
            "[[output]]\ncommand = 'report'\nformat = 'jsno'",
            ":5: unknown format `jsno`; did you mean `json`?",
        ),
        (
            "[[output]]\ncommand = 'report'\nsrot = 'dso'",
            ":5: unknown key `srot`; did you mean `sort`?",
        ),
        ("[[output]]\ncommand = 'report'\ncpu = 1", ":5: `cpu` is the whole job's"),
        (
            "[[output]]\ncommand = 'report'\npath = '{stme}'",
            ":5: unknown placeholder `stme`; did you mean `stem`?",
        ),
        ("[[output]]\ncommand = 'report'\nsort = 'dsoo'", ":3: unknown sort key `dsoo`"),
        ("[pmu.cs_emt]", ":3: unknown PMU `cs_emt`"),
        ("sort = 'dso'", ":3: `sort` belongs in an [[output]]"),
        ("demo = true", ":3: unknown key `demo`"),
        ("[itrace]\nbranches = false", ":3: `itrace` turns nothing on"),
        ("[plugins.cs_etm]", ":3: unknown plugin `cs_etm`; did you mean `cs-etm`?"),
        ("[plugins.cs-etm]\nversion = '99'", ":4: needs cs-etm ^99, and "),
        (
            "[plugins.arm-spe]\nmodel = 'x'",
            ":4: unknown arm-spe option `model`; did you mean `models`?",
        ),
        ("[plugins.arm-spe]\nmodels = 1", ":4: `models` takes a path"),
        ("[plugins.arm-spe]\nmodels = ''", ":4: `models` takes a path"),
    ];
    for (config, fault) in faults {
        run(&case_with(config), "report").exits(2).says(&format!("job/hwtrace.toml{fault}"));
    }
}

#[test]
fn a_missing_config_is_a_usage_error() {
    Case::new()
        .run(args!["--config", "none.toml", "report"])
        .exits(2)
        .says("cannot read the config none.toml");
}

#[test]
fn the_extension_of_a_typed_output_beats_the_configs_format() {
    let case = case_with("[[output]]\ncommand = 'report'\nformat = 'json'");
    run(&case, "report -o x.csv").success();
    assert_eq!(case.read("x.csv"), with_flags(&case, "report --format csv"));
}

#[test]
fn a_pmus_options_hold_for_a_capture_that_has_lost_its_pmu_names() {
    let case = case_with("[pmu.cs_etm]\nsymbols = 'main'");
    let whole = std::fs::read(case.path("job/perf.data")).unwrap();
    case.write("job/perf.data", &whole[..whole.len() / 2]);
    let report = run(&case, "report --format json").exits(3).json();
    assert_eq!(report["rows"].as_array().unwrap().len(), 1);
    run(&case, "report --pmu arm_spe").exits(1).says("unknown PMU `arm_spe`");
}

#[test]
fn a_bad_condition_is_named_with_its_line() {
    let case = Specimen::Spe.case();
    let run = |config: &str, line: &str| {
        case.write("a.toml", format!("input = 'perf.data'\n\n{config}"));
        case.run(line)
    };
    let says = |config, line, fault: &str| {
        let stderr = run(config, line).exits(2).stderr;
        assert!(stderr.starts_with(&format!("hwtrace: {fault}")), "{stderr}");
    };
    let report = "--config a.toml report";
    says("where = 'op = load'", report, "a.toml:3: in `op = load`: `=` is not an operator");
    says("where = 'opp == load'", report, "a.toml:3: in `opp == load`: unknown column `opp`");
    says("where = 'op == load'\n[pmu.arm-spe]\nwhere = 'opp'", report, "a.toml:5: in `opp`: ");
    says("where = 'op == load'", "--config a.toml report --where opp", "in `opp`: ");
    // An output's own faults are given its line, but the condition is not one of those.
    let exported = "where = 'opp'\n[[output]]\ncommand = 'export'";
    says(exported, "--config a.toml export", "a.toml:3: in `opp`: ");
    says(exported, "--config a.toml export --where oop", "in `oop`: ");
    let jobs = "output = { command = 'export', path = 'a.csv' }\n[[job]]\nwhere = 'op =='";
    run(jobs, "batch a.toml").exits(2).prints("a.toml:5: in `op ==`");

    let of_flow = |config, line| self::run(&case_with(config), line).exits(2);
    of_flow("where = 'op == load'", "report")
        .says("hwtrace.toml:3: --where filters records")
        .says("use a filter such as --symbols");
    of_flow("where = 'op'\n[[output]]\ncommand = 'calls'\nsymbol = 'main'", "calls")
        .says("hwtrace: job/hwtrace.toml:3: in `op`");
}
