//! The recording preset, for the kernel's `cs_etm` PMU.

use std::path::{Path, PathBuf};
use std::{env, fs};

use hwtrace_plugin_api::{
    OptionSpec, OptionType, Pmu, PmuFacts, Preset, RecordRequest, Recorder, Recording, Result,
};

use crate::CsEtm;

/// The options that are terms of the same meaning, and off by default.
const SWITCHES: [(&str, &str); 3] =
    [("cycles", "cycacc"), ("return_stack", "retstack"), ("branch_broadcast", "branch_broadcast")];

/// The longest interval between timestamps. Exceptions and sync points give one besides.
const INTERVAL: u64 = 15;

impl Recorder for CsEtm {
    const PRESETS: &'static [Preset<'static>] =
        &[Preset::new("etm", "Trace every instruction, with timestamps and context IDs")];
    const OPTIONS: &'static [OptionSpec<'static>] = &[
        OptionSpec::new("sink", OptionType::TEXT, "Where trace goes (default: each CPU's best)"),
        OptionSpec::new(
            "timestamp",
            OptionType::INTEGER,
            "0 for none, 1 for the most; newer kernels take up to 15 for the fewest (default)",
        ),
        OptionSpec::new("context_ids", OptionType::BOOL, "Trace thread IDs (default true)"),
        OptionSpec::new("cycles", OptionType::BOOL, "Trace cycle counts"),
        OptionSpec::new("return_stack", OptionType::BOOL, "Leave out the targets of returns"),
        OptionSpec::new("branch_broadcast", OptionType::BOOL, "Trace direct branches' targets"),
        OptionSpec::new(
            "filter",
            OptionType::TEXT,
            "An address filter in perf's syntax, such as `filter main @ ./prog`",
        ),
    ];

    fn describe(pmu: Pmu<'_>, facts: &mut PmuFacts<'_>) -> Result<()> {
        let units = Unit::all(pmu);
        let cpus = |wanted: fn(&Unit) -> bool| {
            cpu_list(units.iter().filter(|unit| wanted(unit)).map(|unit| unit.cpu))
        };
        for (name, value) in [
            ("CPUs", cpus(|_| true)),
            ("timestamps on", cpus(|unit| unit.has_timestamps)),
            ("context IDs on", cpus(|unit| unit.has_context_ids)),
            ("sinks", pmu.entries("sinks").join(", ")),
        ] {
            facts.fact(name.into(), (*value).into());
        }
        Ok(())
    }

    fn build(request: &RecordRequest<'_>, recording: &mut Recording<'_>) -> Result<()> {
        let pmu = request.pmus[0];
        let units = Unit::all(pmu);
        if units.is_empty() {
            return Err("no CPU has a trace unit; load the coresight-etm4x module, and check \
                        that the firmware describes the units"
                .into());
        }
        // perf turns both of these on unless they are set to 0, and then fails on a unit without.
        let mut if_supported = |option, usual, feature, has: fn(&Unit) -> bool| -> Result<_> {
            let Some(unit) = units.iter().find(|unit| !has(unit)) else {
                return Ok(request.number(option)?.unwrap_or(usual));
            };
            let lack = format!("the trace unit of CPU {} cannot give perf {feature}", unit.cpu);
            match request.number(option)? {
                None => recording.note((*format!("{lack}, so the trace will have none")).into()),
                Some(0) => {}
                Some(_) => return Err(lack.into()),
            }
            Ok(0)
        };
        // An older driver has no intervals, and writes timestamps as fast as it can.
        let interval = if pmu.terms(&[("timestamp", INTERVAL)]).is_ok() { INTERVAL } else { 1 };
        let timestamp = if_supported("timestamp", interval, "timestamps", |it| it.has_timestamps)?;
        let context_id = if_supported("context_ids", 1, "context IDs", |it| it.has_context_ids)?;
        let mut terms = vec![("timestamp", timestamp), ("contextid", context_id)];
        for (option, term) in SWITCHES {
            terms.extend(request.number(option)?.map(|value| (term, value)));
        }
        let terms = [Vec::from_iter(sink_term(pmu, request)?), pmu.terms(&terms)?].concat();
        recording.event((*pmu.event(&terms, request.modifiers())).into());
        if let Some(filter) = request.option("filter") {
            recording.argument("--filter".into());
            recording.argument(filter);
        }
        if let Some(mebibytes) = contiguous_buffer(pmu, request) {
            recording.argument((*format!("-m,{mebibytes}M")).into());
        }
        Ok(())
    }
}

/// With no term the kernel picks a sink for each CPU, which may not all reach the same one.
fn sink_term(pmu: Pmu<'_>, request: &RecordRequest<'_>) -> Result<Option<String>> {
    let sinks = pmu.entries("sinks");
    if sinks.is_empty() {
        return Err(
            "there is no trace sink; load the coresight-trbe or coresight-tmc module".into()
        );
    }
    let Some(sink) = request.option("sink").map(|sink| sink.to_string()) else { return Ok(None) };
    if !sinks.contains(&sink) {
        return Err(format!("unknown sink `{sink}`; choose from {}", sinks.join(", ")).into());
    }
    if !sink.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.') {
        return Err(format!("perf's event syntax cannot name the sink `{sink}`").into());
    }
    Ok(Some(format!("@{sink}")))
}

/// The MiB that an ETR can get, if the trace goes to one that needs contiguous memory. Asked for more,
/// most versions of the driver fall back to 1 MiB without a word.
fn contiguous_buffer(pmu: Pmu<'_>, request: &RecordRequest<'_>) -> Option<u64> {
    /// What the page allocator gives in one piece.
    const WITHOUT_CMA: u64 = 4;
    let sinks =
        request.option("sink").map_or_else(|| pmu.entries("sinks"), |it| vec![it.to_string()]);
    let devices = pmu.devices_on("coresight");
    let is_a = |device: &Path, kind: &str| {
        device.file_name().is_some_and(|name| name.to_string_lossy().starts_with(kind))
    };
    // The kernel prefers a TRBE, and a CATU translates an ETR's addresses.
    if sinks.iter().any(|sink| sink.starts_with("trbe"))
        || devices.iter().any(|it| is_a(it, "catu"))
    {
        return None;
    }
    let is_contiguous = |etr: &Path| {
        let modes = fs::read_to_string(etr.join("buf_modes_available")).unwrap_or_default();
        !modes.contains("tmc-sg") && !etr.join("../iommu_group").exists()
    };
    let in_use = |device: &Path| sinks.iter().any(|sink| device.ends_with(sink));
    let etrs = devices.iter().filter(|it| is_a(it, "tmc_etr") && in_use(it) && is_contiguous(it));
    let share = free_cma().unwrap_or(0).checked_div(etrs.count() as u64)?;
    Some(1 << share.max(WITHOUT_CMA).ilog2())
}

/// The free MiB of the contiguous memory allocator.
fn free_cma() -> Option<u64> {
    let procfs = env::var_os("PROCFS_PATH").map_or_else(|| "/proc".into(), PathBuf::from);
    let memory = fs::read_to_string(procfs.join("meminfo")).ok()?;
    let free = memory.lines().find_map(|line| line.strip_prefix("CmaFree:")?.strip_suffix("kB"))?;
    Some(free.trim().parse::<u64>().ok()? / 1024)
}

/// What perf can ask of one CPU's trace unit.
struct Unit {
    cpu: u32,
    has_timestamps: bool,
    has_context_ids: bool,
}

impl Unit {
    fn all(pmu: Pmu<'_>) -> Vec<Self> {
        // `contextid` is another name for whichever register the kernel keeps thread IDs in.
        let format = |term| pmu.read(&format!("format/{term}")).ok();
        let uses_el2 = format("contextid2").is_some_and(|el2| Some(el2) == format("contextid"));
        let cpus = pmu.entries("").into_iter();
        let cpus = cpus.filter_map(|name| name.strip_prefix("cpu")?.parse().ok());
        let mut units: Vec<_> = cpus.map(|cpu| Self::read(pmu, cpu, uses_el2)).collect();
        units.sort_by_key(|unit| unit.cpu);
        units
    }

    /// ETMv3 and PTM have no `trcidr` group, and perf refuses both features on them.
    fn read(pmu: Pmu<'_>, cpu: u32, uses_el2: bool) -> Self {
        let register = |name| pmu.read_hex(&format!("cpu{cpu}/trcidr/{name}")).unwrap_or(0);
        let (idr0, idr2) = (register("trcidr0"), register("trcidr2"));
        let (ts_size, cid_size) = (idr0 >> 24 & 0x1f, idr2 >> 5 & 0x1f);
        let (vmid_size, vmid_opt) = (idr2 >> 10 & 0x1f, idr2 >> 29 & 0x3);
        Self {
            cpu,
            has_timestamps: ts_size != 0,
            has_context_ids: if uses_el2 { vmid_opt != 0 && vmid_size >= 4 } else { cid_size == 4 },
        }
    }
}

/// Rising numbers as the kernel lists CPUs: `0-3,8`.
fn cpu_list(cpus: impl Iterator<Item = u32>) -> String {
    let cpus: Vec<_> = cpus.collect();
    let runs = cpus.chunk_by(|cpu, next| next - cpu == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
