//! The vendors' examples, built outside the workspace against the packaged API alone.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use hwtrace_tests::perf::Header;
use hwtrace_tests::{Args, Case, Run, args, plugin_dir, tool, workspace_root};
use serde_json::json;

use super::{compile, example};

const TRANSFERS: u64 = 600;

/// Kept between runs, so that the examples' dependencies are built once.
pub(super) fn scratch() -> &'static Path {
    Path::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/examples"))
}

pub(super) fn cargo(folder: &Path, line: impl Args) {
    let mut cargo = Command::new(env!("CARGO"));
    Run::of(cargo.current_dir(folder).env("CARGO_TARGET_DIR", scratch()).args(line.into_args()))
        .success();
}

pub(super) static PACKAGED_API: LazyLock<PathBuf> = LazyLock::new(|| {
    cargo(workspace_root(), "package -p hwtrace-plugin-api --allow-dirty --no-verify --offline");
    let packages =
        fs::read_dir(scratch().join("package")).unwrap().map(|entry| entry.unwrap().path());
    packages.filter(|path| path.extension().is_some_and(|it| it == "crate")).max().unwrap()
});

/// A case with the example capture, and `package` unpacked as `api`.
pub(super) fn case_with(package: &Path) -> Case {
    let case = Case::new();
    fs::copy(example("dma.data"), case.data()).unwrap();
    fs::create_dir(case.path("api")).unwrap();
    case.run_tool("tar", args!["xzf", package, "-C", "api", "--strip-components=1"]).success();
    case
}

/// Builds the Rust example into `plugins`. Each `name` has its own file in the shared target folder.
fn build_rust(case: &Case, name: &str, edit: impl Fn(String) -> String) {
    build_example(case, "rust", name, edit);
}

/// As [`build_rust`], for the example in `folder`.
pub(super) fn build_example(
    case: &Case,
    folder: &str,
    name: &str,
    edit: impl Fn(String) -> String,
) {
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    let manifest = read(&example(folder).join("Cargo.toml"));
    let own_name = manifest.lines().find(|line| line.starts_with("name = ")).unwrap();
    case.write("crate/Cargo.toml", manifest.replace(own_name, &format!("name = {name:?}")));
    for file in example(folder).join("src").read_dir().unwrap().flatten() {
        case.write(Path::new("crate/src").join(file.file_name()), edit(read(&file.path())));
    }
    fs::copy(workspace_root().join("Cargo.lock"), case.path("crate/Cargo.lock")).unwrap();
    let patch = format!("patch.crates-io.hwtrace-plugin-api.path={:?}", case.path("api"));
    cargo(
        &case.path("crate"),
        ["build", "--offline", "--config", &patch, "--config", "profile.dev.debug=false"],
    );
    case.write(
        "plugins/plugin.so",
        fs::read(scratch().join(format!("debug/lib{name}.so"))).unwrap(),
    );
}

fn build_c(case: &Case) {
    compile(
        case,
        &fs::read_to_string(example("c/acme_dma.c")).unwrap(),
        case.path("api/include"),
        "plugins",
    );
}

/// Transfer `number`: its time, address, size, channel and direction.
fn transfer(number: u64) -> [u64; 5] {
    [
        1_000_000_000 + 500 * number,
        0x8000_0000 + 0x1000 * number,
        64 << (number % 5),
        number % 3,
        number % 2,
    ]
}

fn serves_every_command(case: &Case) {
    let run = |line: &str| case.every_path(format!("--plugin-dir plugins {line}")).success();
    let report = run("report --format json").json();
    let moved: u64 = (0..TRANSFERS).map(|number| transfer(number)[2]).sum();
    assert_eq!(report["totals"], json!({"transfers": TRANSFERS, "moved": moved}));
    assert_eq!(
        report["rows"][0],
        json!({"channel": 0, "direction": "read", "transfers": 100, "moved": 39680})
    );

    let script = run("script --time 1.0000005,1.000001").stdout;
    let fields: Vec<_> =
        script.lines().map(|line| &line[line.find("address=").unwrap()..]).collect();
    assert_eq!(
        fields,
        [
            "address=0x80001000 bytes=128 channel=1 direction=write",
            "address=0x80002000 bytes=256 channel=2 direction=read"
        ]
    );

    assert_eq!(run("dump --cpu 1").stdout.matches(" channel ").count() as u64, TRANSFERS / 2);
    let csv = run("export --where address==0x80003000&&direction==write").stdout;
    assert_eq!(csv, "time,address,bytes,channel,direction\n1000001500,0x80003000,512,0,write\n");
    run("export -o records.parquet");
    assert!(fs::read(case.path("records.parquet")).unwrap().ends_with(b"PAR1"));
    case.run("plugins check plugins/plugin.so -i perf.data")
        .success()
        .prints("table records: 600, packets: 600");
}

#[test]
fn the_example_capture_is_as_described() {
    let case = Case::new();
    let mut perf = Header::aux("acme_dma0", 0).cpus(2).create(case.data()).unwrap();
    perf.auxtrace_info(1000, &[1]);
    for cpu in 0..2 {
        let record = |[time, address, bytes, channel, direction]: [u64; 5]| {
            [time, address | bytes << 32 | channel << 48 | direction << 56]
        };
        let words = (cpu..TRANSFERS).step_by(2).map(transfer).flat_map(record);
        perf.cpu(cpu as u32)
            .time(1_001_000_000)
            .trace(&words.flat_map(u64::to_le_bytes).collect::<Vec<_>>(), 0);
    }
    perf.finish().unwrap();
    let made = scratch().with_file_name("dma.data");
    fs::copy(case.data(), &made).unwrap();
    assert!(
        fs::read(&made).ok() == fs::read(example("dma.data")).ok(),
        "it differs from {}",
        made.display()
    );
}

#[test]
fn the_rust_example_serves_every_command() {
    let case = case_with(&PACKAGED_API);
    build_rust(&case, "current", |source| source);
    serves_every_command(&case);
}

#[test]
fn the_c_example_serves_every_command() {
    let case = case_with(&PACKAGED_API);
    build_c(&case);
    serves_every_command(&case);
}

#[test]
fn plugins_built_from_the_frozen_first_api_still_work() {
    let case = case_with(&workspace_root().join("tests/frozen/hwtrace-plugin-api-1.0.0.crate"));
    build_c(&case);
    serves_every_command(&case);
    build_rust(&case, "frozen", |source| source);
    serves_every_command(&case);
}

#[test]
fn a_plugin_built_with_a_later_minor_version_loads() {
    let case = case_with(&PACKAGED_API);
    case.write(
        "api/Cargo.toml",
        case.read("api/Cargo.toml").replacen("\nversion = \"1.", "\nversion = \"1.9", 1),
    );
    build_rust(&case, "later", |source| source);
    assert!(
        case.read("crate/Cargo.lock").contains("name = \"hwtrace-plugin-api\"\nversion = \"1.9")
    );
    case.run("--plugin-dir plugins report").success().prints("Transfers by channel");
}

#[test]
fn a_plugin_with_another_layout_is_skipped() {
    let case = case_with(&PACKAGED_API);
    let source = case.read("api/src/unit.rs");
    assert!(source.contains("pub tag: u32"));
    case.write("api/src/unit.rs", source.replace("pub tag: u32", "pub tag: u64"));
    build_rust(&case, "changed", |source| source);
    let run = case
        .run("--plugin-dir plugins report --demo")
        .success()
        .says("has another layout of decoder/1");
    assert_eq!(run.stderr.lines().count(), 1);
}

#[test]
fn a_panic_fails_its_job_and_no_other() {
    let case = case_with(&PACKAGED_API);
    build_rust(&case, "panicking", |source| {
        source.replace("let chunk = &self.chunks[index];", "let chunk = &self.chunks[index + 9];")
    });
    case.run("--plugin-dir plugins report")
        .exits(1)
        .says("plugin acme-dma: panicked: index out of bounds");
    case.run("plugins check plugins/plugin.so -i perf.data")
        .exits(1)
        .prints("FAILED  plugin acme-dma: panicked");

    let demo = workspace_root().join("host/demo");
    let inputs = format!("input = ['perf.data', {:?}]\nsymfs = {demo:?}", demo.join("demo.data"));
    case.write("job.toml", format!("plugin_dir = 'plugins'\n{inputs}\noutput = {{ command = 'report', path = '{{stem}}.txt' }}"));
    case.run("batch job.toml").exits(3).prints("panicked");
    assert!(case.read("demo.txt").contains("crc_byte"));
}

#[test]
fn the_header_compiles_as_c_and_cpp() {
    let (case, header) =
        (Case::new(), workspace_root().join("plugin-api/include/hwtrace_plugin.h"));
    for (compiler, language) in [("cc", "c -std=c99"), ("c++", "c++ -std=c++20")] {
        let flags =
            format!("-fsyntax-only -Wall -Wextra -pedantic -Werror -x {language}").into_args();
        case.run_tool(tool(compiler), [flags, vec![header.clone().into()]].concat()).success();
    }
}

#[test]
fn the_bundled_plugins_pass_their_own_check() {
    let (case, demo) = (Case::new(), workspace_root().join("host/demo"));
    let library = plugin_dir().join("libhwtrace_cs_etm.so");
    case.run(args!["plugins", "check", library, "-i", demo.join("demo.data"), "--symfs", demo])
        .success();
    for plugin in ["arm_spe", "hisi_ptt"] {
        case.run(args!["plugins", "check", plugin_dir().join(format!("libhwtrace_{plugin}.so"))])
            .success();
    }
}

#[test]
fn a_vendors_records_get_a_web_page() {
    let case = super::edited_example(&[]);
    case.run("--plugin-dir plugins report -o report.html").success();
    let mut page = hwtrace_tests::Browser::open(&case, "report.html");
    assert_eq!(page.texts(".chart h2"), ["Traffic over time"]);
    assert!(page.texts(".table td").iter().any(|cell| cell == "write"));
    page.assert_faultless();
}

#[test]
fn a_finding_that_lists_no_measures_has_them_all() {
    let case = super::edited_example(&[("Transfers by channel", "{moved} bytes were moved.")]);
    let report = case.run("--plugin-dir plugins report").success().prints(" bytes were moved.");
    assert!(!report.stdout.contains("{moved}"), "{}", report.stdout);
}
