//! Each config in `configs/` does its job.

use std::fs;

use hwtrace_tests::ptt::{Format, Traffic};
use hwtrace_tests::spe::{Record, Setup, encode};
use hwtrace_tests::{Case, Elf, workspace_root};

fn add_flow(case: &Case) {
    let demo = |name| fs::read(workspace_root().join("host/demo").join(name)).unwrap();
    case.write("captures/flow.data", demo("demo.data"));
    case.write("symfs/demo", demo("demo"));
}

fn add_spe(case: &Case) {
    let slow = Record { total_latency: Some(90), ..Record::load(0x40_0000, 0x1000) };
    Setup::default().capture(case, &Elf::assemble(0x40_0000, "main: ldr; ret"), &encode(&[slow]));
    case.write("captures/spe.data", fs::read(case.data()).unwrap());
}

fn add_ptt(case: &Case) {
    Traffic::new(1).record(Format::Dw4, 100, &case.data()).unwrap();
    case.write("captures/ptt.data", fs::read(case.data()).unwrap());
}

/// A config, its captures, its command, and a text that each output holds. `-` is stdout.
type Use =
    (&'static str, &'static [fn(&Case)], &'static str, &'static [(&'static str, &'static str)]);

const USES: [Use; 6] = [
    (
        "autofdo",
        &[add_flow],
        "batch",
        &[("profiles/llvm/flow/demo.llvm", "->"), ("profiles/bolt/flow/demo.bolt", "B ")],
    ),
    (
        "memory",
        &[add_spe],
        "batch",
        &[
            ("memory/spe.report.txt", "main"),
            ("memory/spe.mem.txt", "90"),
            ("memory/spe.slow-loads.parquet", "total_lat"),
        ],
    ),
    (
        "nightly",
        &[add_flow, add_spe, add_ptt],
        "batch",
        &[
            ("nightly/flow.html", "crc_byte"),
            ("nightly/ptt.html", "MWr"),
            ("nightly/spe.health.json", "\"records\":1"),
        ],
    ),
    (
        "pcie",
        &[add_ptt],
        "batch",
        &[("pcie/ptt.txt", "CplD"), ("pcie/ptt.tlps.parquet", "requester")],
    ),
    (
        "report",
        &[add_flow],
        "report -i captures/flow.data --config",
        &[("-", "crc_byte"), ("captures/flow.lines.json", "demo.c:")],
    ),
    ("samples", &[add_flow], "script -i captures/flow.data --config", &[("-", "crc_byte 0x")]),
];

#[test]
fn each_shipped_config_writes_its_outputs() {
    let folder = workspace_root().join("configs");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), USES.len(), "a config has no test");
    for (name, captures, command, outputs) in USES {
        let case = Case::new();
        captures.iter().for_each(|add| add(&case));
        fs::create_dir_all(case.symfs()).unwrap();
        let config = fs::read_to_string(folder.join(name).with_extension("toml")).unwrap();
        case.write("job.toml", format!("symfs = 'symfs'\n{config}"));
        let run =
            hwtrace_tests::Run::of(&mut case.hwtrace(format!("{command} job.toml"))).success();
        for &(path, text) in outputs {
            let bytes = if path == "-" {
                run.stdout_bytes.clone()
            } else {
                fs::read(case.path(path)).expect(path)
            };
            assert!(String::from_utf8_lossy(&bytes).contains(text), "{name}: {path} lacks {text}");
        }
    }
}
