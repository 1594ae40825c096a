//! The commands that a vendor starts with.

use hwtrace_tests::{Case, args, tool, workspace_root};

use super::edited_example;
use super::examples::{cargo, scratch};

#[test]
fn a_new_crate_builds_and_passes_the_check() {
    let case = Case::new();
    case.run("plugins new my-bus").success().says("libmy_bus.so");
    std::fs::copy(workspace_root().join("Cargo.lock"), case.path("my-bus/Cargo.lock")).unwrap();
    cargo(&case.path("my-bus"), "build --offline --config profile.dev.debug=false");
    case.run(args![
        "plugins",
        "check",
        scratch().join("debug/libmy_bus.so"),
        "-i",
        "my-bus/sample.data"
    ])
    .success()
    .prints("my-bus 1.0.0")
    .prints("100.00%");
    case.run("plugins new my-bus").exits(1).says("cannot create my-bus");
    case.run("plugins new My.Bus").exits(2).says("lower-case");
}

/// A case whose capture is two CPUs' bytes, of which each has one transfer and some left over.
fn wrapped() -> Case {
    let case = edited_example(&[]);
    std::fs::remove_file(case.data()).unwrap();
    case.write("a", [1; 16]);
    case.write("b", [0; 19]);
    case.run("plugins wrap --pmu acme_dma0 --info 1,0xbeef a b").success();
    case
}

#[test]
fn wrapped_bytes_reach_the_plugin() {
    let case = wrapped();
    case.run("--plugin-dir plugins export --columns cpu,bytes")
        .success()
        .prints("cpu,bytes\n0,257\n1,0\n")
        .says("a record is cut short");
    case.run("plugins check plugins/plugin.so -i perf.data").success().prints("91.43%");
    case.run("plugins wrap --pmu other a").exits(1).says("cannot write perf.data");
}

#[test]
fn perf_reads_wrapped_bytes() {
    wrapped().run_tool(tool("perf"), "report --header-only -I").success().prints("acme_dma0 = 8");
}

#[test]
fn info_shows_what_a_plugin_would_get() {
    let info = wrapped().run("info").success().says("no plugin decodes");
    info.prints("acme_dma0").prints("0x1 0xbeef").prints("01 01 00 00");
}

#[test]
fn the_check_fails_a_plugin_that_only_lists_packets() {
    edited_example(&[("sink->rows(", "if (0) sink->rows(")])
        .run("plugins check plugins/plugin.so -i perf.data")
        .exits(1)
        .prints("FAILED  nothing decodes to table records");
}
