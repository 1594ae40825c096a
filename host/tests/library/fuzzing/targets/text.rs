//! Targets for what people type.

use std::fs;
use std::path::Path;

use hwtrace::config::{Config, FoundCapture};
use hwtrace::flags::Layer;
use hwtrace_api::Host;
use hwtrace_tests::bytes::Fields;
use hwtrace_tests::damage::Specimen;
use hwtrace_tests::{Case, workspace_root};

use super::job::DEFINITION;
use super::traces::{install, trace_of};
use super::{Choice, Target, read, texts};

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
        INI_FILES
            .iter()
            .zip(texts::<4>(input))
            .for_each(|(name, text)| drop(case.write(name, text)));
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

const FILTER_FLAGS: [&str; 7] =
    ["where=", "time=", "cpu=", "sort=", "symbols=", "fields=", "columns="];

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
            "\x04f0,f*,?1",
            "\x05+brstack,-comm",
            "\x06+time,symbol",
        ];
        seeds.map(Vec::from).into()
    },
    run: |case, choice, input| {
        let Some((&flag, value)) = input.split_first() else { return false };
        let flag = [Choice(flag).pick(&FILTER_FLAGS).as_bytes(), value].concat();
        let command = choice.pick(&["report", "timeline", "script", "export", "calls *"]);
        run_with(case, choice, choice.pick(&Specimen::ALL), command, &flag)
    },
};

/// A value, which each flag of one command then parses. No command runs.
pub const FLAGS: Target = Target {
    name: "flags",
    seeds: || {
        ["1.5ms", "graph,0.5,caller", "a.elf@0x10", "1/4", "a.b=c", "5%"].map(Vec::from).into()
    },
    run: |_, choice, value| {
        let mut program = DEFINITION.lock().expect("parsing does not panic");
        let command = choice.pick(&Vec::from_iter(program.get_subcommands()));
        let (name, value) = (command.get_name().to_owned(), String::from_utf8_lossy(value));
        let flags = command.get_arguments().filter_map(|flag| flag.get_long());
        let words = Vec::from_iter(flags.map(|flag| format!("--{flag}={value}")));
        let parses =
            |word: &&String| program.try_get_matches_from_mut(["hwtrace", &name, word]).is_ok();
        words.iter().filter(parses).count() > 0
    },
};

fn run_with(case: &Case, choice: Choice, specimen: Specimen, command: &str, flag: &[u8]) -> bool {
    install(case, specimen);
    let flag = format!("--{}", String::from_utf8_lossy(flag));
    choice.run(case, "perf.data", Vec::from_iter(command.split(' ').chain([&*flag])))
}

/// Each option with a sound value, and the specimen whose trace it is for.
const OPTIONS: [(Specimen, &str, &str); 9] = [
    (Specimen::Ete, "cs-etm.core", "cortex-m4,armv9"),
    (Specimen::Ete, "cs-etm.registers", "TRCCONFIGR=0x1811,TRCIDR0=0x28000ea1"),
    (Specimen::Etm4, "cs-etm.protocol", "1=itm,0x10=etm4"),
    (Specimen::Etm4, "cs-etm.format", "coresight"),
    (Specimen::Spe, "arm-spe.midr", "0x410fd0c0"),
    (Specimen::Ptt, "hisi-ptt.format", "8dw"),
    (Specimen::Ptt, "hisi-ptt.direction", "2"),
    (Specimen::Ptt, "hisi-ptt.root_bus", "7a"),
    (Specimen::Ptt, "hisi-ptt.time", "delta"),
];

/// A byte that picks one of the [`OPTIONS`], and its value.
pub const PLUGIN_OPTIONS: Target = Target {
    name: "plugin_options",
    seeds: || {
        (0..).zip(OPTIONS).map(|(at, (.., value))| vec![at].bytes(value.as_bytes())).collect()
    },
    run: |case, choice, input| {
        let Some((&option, value)) = input.split_first() else { return false };
        let (specimen, name, _) = Choice(option).pick(&OPTIONS);
        let flag = format!("--plugin-option={name}={}", String::from_utf8_lossy(value));
        install(case, specimen);
        case.write("trace.bin", trace_of(specimen));
        // CoreSight's options are for raw buffers.
        let input = if name.starts_with("cs-etm") { "trace.bin" } else { "perf.data" };
        choice.run(case, input, [choice.pick(&["report", "info"]), &flag])
    },
};

/// A file of CPU models, for a capture from a Neoverse N1.
pub const SPE_MODELS: Target = Target {
    name: "spe_models",
    seeds: || {
        let own = r#"[[family]]
            midr = { "Acme A1" = 0x410fd0c0 }
            events = { 12 = "LATE-PREFETCH", 63 = "LAST" }
            sources.0 = { name = "NEIGHBOUR", level = "l2", snoop = "modified", peer = true }
            sources.65535 = { name = "FAR", level = "remote-ram", remote = true }"#;
        vec![own.into(), read("plugins/arm-spe/src/models.toml")]
    },
    run: |case, choice, models| {
        install(case, Specimen::Spe);
        let command = choice.pick(&["report", "mem", "c2c", "export", "dump", "script", "info"]);
        let options = "--plugin-option arm-spe.midr=0x410fd0c0 --plugin-option arm-spe.models";
        let path = case.write("models.toml", models);
        choice.run(case, "perf.data", format!("{command} {options}={}", path.display()))
    },
};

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
