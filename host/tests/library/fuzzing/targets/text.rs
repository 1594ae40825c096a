//! Targets for what people type.

use std::fs;
use std::path::Path;

use hwtrace::config::{Config, FoundCapture};
use hwtrace::flags::Layer;
use hwtrace_api::Host;
use hwtrace_tests::damage::Specimen;
use hwtrace_tests::{Case, workspace_root};

use super::traces::{install, trace_of};
use super::{Choice, Target};

const INI_FILES: [&str; 4] =
    ["snapshot/snapshot.ini", "snapshot/trace.ini", "snapshot/cpu.ini", "snapshot/source.ini"];

/// The `.ini` files, with a zero byte between each two.
pub const SNAPSHOT: Target = Target {
    name: "snapshot",
    seeds: || {
        let case = Case::new();
        write_snapshot(&case);
        vec![INI_FILES.map(|name| case.read(name)).join("\0").into()]
    },
    run: |case, choice, input| {
        // These would name files outside the case.
        if input.contains(&b'/') || input.contains(&b'\\') {
            return false;
        }
        write_snapshot(case);
        let texts = input.split(|&byte| byte == 0);
        INI_FILES.iter().zip(texts).for_each(|(name, text)| drop(case.write(name, text)));
        choice.run(case, "snapshot", choice.pick(&Specimen::Ete.commands()))
    },
};

/// The list of PCI devices beside a sound capture.
pub const PCI: Target = Target {
    name: "pci",
    seeds: || {
        vec![b"host\n0000:01:00.0 144d:a808 driver=nvme name=nvme0 bar0=0x1000-0x3fff\n".into()]
    },
    run: |case, choice, devices| {
        install(case, Specimen::Ptt);
        case.write("perf.data.pci", devices);
        choice.run(
            case,
            "perf.data",
            choice.pick(&["report", "report --sort bar,completer_device"]),
        )
    },
};

fn write_snapshot(case: &Case) {
    Specimen::ete().snapshot(case, &Specimen::program(), &trace_of(Specimen::Ete));
}

/// The value of `--itrace`.
pub const ITRACE: Target = Target {
    name: "itrace",
    seeds: || ["i100ig4l8s2", "bcrxe-o+l", "i1us,GL", "y5tfmtaMZT"].map(Vec::from).into(),
    run: |case, choice, letters| {
        let specimen = choice.pick(&[Specimen::Ete, Specimen::Spe]);
        let command = choice.pick(&["script", "report", "inject"]);
        run_with(case, choice, specimen, command, &[b"itrace=", letters].concat())
    },
};

const FILTER_FLAGS: [&str; 5] = ["where=", "time=", "cpu=", "sort=", "symbols="];

/// A byte that picks one of the [`FILTER_FLAGS`], and its value.
pub const FILTERS: Target = Target {
    name: "filters",
    seeds: || {
        let seeds = [
            "\0!(total_lat > 200 && op == load) || event has TLB-REFILL || present(vaddr)",
            "\0type in (MRd, MWr) && requester != 01:00.0 && address >= 0x10",
            "\x010.00000001,12.75 13,",
            "\x0110%/2,0%-25%",
            "\x020,4-7",
            "\x03comm,cpu,ip",
            "\x04f0,f1",
        ];
        seeds.map(Vec::from).into()
    },
    run: |case, choice, input| {
        let Some((&flag, value)) = input.split_first() else { return false };
        let flag = [Choice(flag).pick(&FILTER_FLAGS).as_bytes(), value].concat();
        let command = choice.pick(&["report", "timeline", "script"]);
        run_with(case, choice, choice.pick(&Specimen::ALL), command, &flag)
    },
};

fn run_with(case: &Case, choice: Choice, specimen: Specimen, command: &str, flag: &[u8]) -> bool {
    install(case, specimen);
    choice.run(case, "perf.data", [command, &format!("--{}", String::from_utf8_lossy(flag))])
}

const RARER_KEYS: &str = r#"
jobs = 2
[plugins.cs-etm]
version = "0.1"
[pmu."arm_spe*"]
where = "op == load"
[[job]]
input = ["captures/**/*.data"]
cpu = [0, "4-7"]
itrace = { instructions = "100us", last_branch = 64 }
output = [{ command = "report", path = "{subdir}/{stem}.json", sort = ["dso"] }]
"#;

/// A config. It is resolved to jobs, which never run: they could name any file.
pub const CONFIG: Target = Target {
    name: "config",
    seeds: || {
        let files = workspace_root().join("configs").read_dir().expect("the folder is there");
        let files = files.flatten().flat_map(|file| fs::read(file.path()));
        files.chain([RARER_KEYS.into()]).collect()
    },
    run: |_, _, text| resolve(&String::from_utf8_lossy(text)).is_ok(),
};

fn resolve(text: &str) -> hwtrace_api::Result<()> {
    let config = Config::parse(Path::new("config.toml"), text)?;
    let values = config.plugin_values(Host::new().registry())?;
    for job in config.jobs.iter().chain([&config.main]) {
        job.settings(&Layer::default(), &values);
        for output in &job.outputs {
            output.output(
                &Layer::default(),
                &FoundCapture::at("captures/perf.data".into()),
                &Default::default(),
            )?;
        }
    }
    Ok(())
}
