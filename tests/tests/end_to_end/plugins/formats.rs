//! The output formats that plugins add.

use hwtrace_tests::{Case, workspace_root};

use super::examples::{PACKAGED_API, build_example, case_with};
use super::{compile, edited_example, example};

/// A case with the C examples of a decoder and of a format, in which `old` is replaced by `new`.
fn with_tsv(old: &str, new: &str) -> Case {
    let case = edited_example(&[]);
    let source = std::fs::read_to_string(example("c/acme_tsv.c")).unwrap();
    assert!(source.contains(old));
    compile(&case, &source.replace(old, new), workspace_root().join("plugin-api/include"), "tsv");
    case
}

#[test]
fn a_format_in_c_gets_the_tables_of_csv() {
    let case = with_tsv("", "");
    for command in [
        "export",
        "report",
        "export --demo --table calls",
        "export --demo --table ranges --columns +symbol,srcline",
        "report --demo --sort dso,symbol",
    ] {
        let line =
            |format| format!("--plugin-dir plugins --plugin-dir tsv {command} --format {format}");
        let (csv, tsv) = (case.run(line("csv")).success(), case.every_path(line("tsv")).success());
        assert!(csv.stdout.lines().count() > 2);
        let numbered = csv.stdout.replace("true", "1").replace("false", "0");
        assert!(tsv.stdout.replace('\t', ",") == numbered, "{command}");
    }
    case.run("--plugin-dir tsv report --demo --limit 1 --format tsv").says("tsv holds every row");
    case.run("--plugin-dir tsv plugins").success().prints("format      tsv: A header");
    case.run("plugins check tsv/plugin.so").success().prints("bytes for 6 rows");
    case.run("--plugin-dir tsv export --demo --format tvs").exits(2).says("parquet, tsv");
    case.run("--plugin-dir tsv script --demo --format tsv").exits(2);
}

#[test]
fn a_config_names_a_format_in_rust_and_sets_its_options() {
    let case = case_with(&PACKAGED_API);
    build_example(&case, "sql", "sql", |source| source);
    super::add_edited_example(&case, &[], "dma");
    case.write(
        "job.toml",
        "plugin_dir = ['plugins', 'dma']\ninput = 'perf.data'\nplugins.acme-sql.table = 'dma'\n\
         output = [{ command = 'export', format = 'sql', path = 'rows' }, { command = 'report', path = 'sums.sql' }]",
    );
    case.run("batch job.toml").success();
    assert_eq!(case.read("rows").lines().count(), 601);
    assert!(case.read("sums.sql").starts_with(
        "CREATE TABLE \"dma\" (\"channel\", \"direction\", \"transfers\", \"moved\");\n\
         INSERT INTO \"dma\" VALUES (0, 'read', 100, 39680);\n"
    ));
}

#[test]
fn a_formats_fault_is_its_own_and_leaves_no_file() {
    let faults = [
        ("*(volatile int *)8 = 1;", "perf.data: plugin acme-tsv: it crashed"),
        ("static char x[4096]; for (;;) put(out, x, 4096);", "acme-tsv: it keeps writing"),
        ("for (;;);", "perf.data: plugin acme-tsv: still at work"),
        ("return Hwtrace_Status_FAILED;", "plugin acme-tsv: failed"),
    ];
    for (fault, reason) in faults {
        let case = with_tsv("put_header(tsv, out, failure);", fault);
        case.run("--plugin-dir plugins --plugin-dir tsv report --time-limit 3 -o out.tsv")
            .exits(1)
            .says(reason);
        assert_eq!(case.path("").read_dir().unwrap().count(), 3, "{fault}");
    }
}
