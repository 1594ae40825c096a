//! The recording preset, for the kernel's `cs_etm` PMU.

use std::path::{Path, PathBuf};
use std::{env, fs};

use hwtrace_plugin_api::{
    OptionSpec, OptionType, Pmu, PmuFacts, Preset, RecordRequest, Recorder, Recording, Result,
};

use crate::CsEtm;

/// Each on/off option, with the perf event term that it sets. All are off by default.
const SWITCHES: [(&str, &str); 3] =
    [("cycles", "cycacc"), ("return_stack", "retstack"), ("branch_broadcast", "branch_broadcast")];

/// The `timestamp` term for the fewest periodic timestamps. Exceptions and A-syncs still get one.
const INTERVAL: u64 = 15;

impl Recorder for CsEtm {
    const PRESETS: &'static [Preset<'static>] =
        &[Preset::new("etm", "Trace every instruction, with timestamps and context IDs")];
    const OPTIONS: &'static [OptionSpec<'static>] = &[
        OptionSpec::new(
            "sink",
            OptionType::TEXT,
            "The trace sink (default: the kernel picks one for each CPU)",
        ),
        OptionSpec::new(
            "timestamp",
            OptionType::INTEGER,
            "Timestamp interval: 0 for none, 1 for the shortest, up to 15 (default) on newer kernels",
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
        let units = UnitCapabilities::all(pmu);
        let cpus = |wanted: fn(&UnitCapabilities) -> bool| {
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
        let units = UnitCapabilities::all(pmu);
        if units.is_empty() {
            return Err("no CPU has a trace unit; load the coresight-etm4x module, and check \
                        that the firmware describes the units"
                .into());
        }
        // perf enables timestamps and context IDs unless they are set to 0, and then fails if a
        // trace unit lacks them. So both terms are always given.
        let mut if_supported =
            |option, usual, feature, has: fn(&UnitCapabilities) -> bool| -> Result<_> {
                let Some(unit) = units.iter().find(|unit| !has(unit)) else {
                    return Ok(request.number(option)?.unwrap_or(usual));
                };
                let lack = format!("the trace unit of CPU {} cannot give perf {feature}", unit.cpu);
                match request.number(option)? {
                    None => {
                        recording.note((*format!("{lack}, so the trace will have none")).into())
                    }
                    Some(0) => {}
                    Some(_) => return Err(lack.into()),
                }
                Ok(0)
            };
        // In older drivers the term is one bit, which asks for timestamps as often as possible.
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

/// The `@sink` term, if the user named a sink. There is no default, since CPUs may not all reach
/// the same sink, and without the term the kernel picks one for each CPU.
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

/// The largest AUX buffer in MiB, if the trace goes to an ETR that needs contiguous memory. When
/// asked for more than it can allocate, most versions of the driver silently fall back to 1 MiB.
fn contiguous_buffer(pmu: Pmu<'_>, request: &RecordRequest<'_>) -> Option<u64> {
    /// The largest contiguous block that the page allocator gives, in MiB.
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

/// The features that perf can enable on one CPU's trace unit.
struct UnitCapabilities {
    cpu: u32,
    has_timestamps: bool,
    has_context_ids: bool,
}

impl UnitCapabilities {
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

/// Formats CPU numbers, which must be in rising order, as the kernel does: `0-3,8`.
fn cpu_list(cpus: impl Iterator<Item = u32>) -> String {
    let cpus: Vec<_> = cpus.collect();
    let runs = cpus.chunk_by(|cpu, next| next - cpu == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
