//! Recording presets, for the kernel's `arm_spe_pmu` driver.

use std::ops::RangeInclusive;

use hwtrace_plugin_api::{
    OptionSpec, OptionType, Pmu, PmuFacts, Preset, RecordRequest, Recorder, Recording, Result,
    bad_option,
};

use crate::ArmSpe;

/// The periods that `PMSIRR_EL1.INTERVAL` can hold. The driver silently clamps any other.
const PERIODS: RangeInclusive<u64> = 0x100..=0xffff_ff00;

impl Recorder for ArmSpe {
    const PRESETS: &'static [Preset<'static>] = &[
        Preset::new("spe", "Sample all operations"),
        Preset::new("spe-load", "Sample loads"),
        Preset::new("spe-store", "Sample stores"),
        Preset::new("spe-ldst", "Sample loads and stores"),
        Preset::new("spe-branch", "Sample branches"),
    ];
    const OPTIONS: &'static [OptionSpec<'static>] = &[
        OptionSpec::new(
            "period",
            OptionType::INTEGER,
            "Operations between samples (default: the PMU's min_interval)",
        ),
        OptionSpec::new("jitter", OptionType::BOOL, "Vary the period a little (default true)"),
        OptionSpec::new(
            "min_latency",
            OptionType::INTEGER,
            "Keep samples of at least this many cycles",
        ),
        OptionSpec::new(
            "event_filter",
            OptionType::TEXT,
            "Keep samples with all of these event bits, such as 0x8 for L1D refills",
        ),
        OptionSpec::new("physical", OptionType::BOOL, "Also record physical addresses"),
    ];

    fn describe(pmu: Pmu<'_>, facts: &mut PmuFacts<'_>) -> Result<()> {
        facts.fact("CPUs".into(), (*pmu.read("cpumask")?).into());
        for name in pmu.entries("caps") {
            facts.fact((*name).into(), (*pmu.read(&format!("caps/{name}"))?).into());
        }
        Ok(())
    }

    fn build(request: &RecordRequest<'_>, recording: &mut Recording<'_>) -> Result<()> {
        let mut terms = vec![("ts_enable", 1), ("jitter", request.number("jitter")?.unwrap_or(1))];
        let filters: &[&str] = match &*request.preset.text() {
            "spe-load" => &["load_filter"],
            "spe-store" => &["store_filter"],
            "spe-ldst" => &["load_filter", "store_filter"],
            "spe-branch" => &["branch_filter"],
            _ => &[],
        };
        terms.extend(filters.iter().map(|&filter| (filter, 1)));
        terms.extend(request.number("min_latency")?.map(|cycles| ("min_latency", cycles)));
        let events = event_filter(request)?;
        terms.extend(events.map(|events| ("event_filter", events)));
        if request.number("physical")? == Some(1) {
            terms.push(("pa_enable", 1));
            recording.needs_kernel_access();
        }
        let period = period(request)?;

        // Each kind of core has a PMU of its own, and a task may run on any of them.
        for &pmu in request.pmus.iter() {
            check_events(pmu, events.unwrap_or(0))?;
            let mut terms = pmu.terms(&terms)?;
            terms.extend(period.map(|period| format!("period={period}")));
            recording.event((*pmu.event(&terms, request.modifiers())).into());
        }
        // A wrap loses nothing, so the buffer need only hold what arrives while perf is writing.
        recording.argument("-m,64M".into());
        Ok(())
    }
}

fn period(request: &RecordRequest<'_>) -> Result<Option<u64>> {
    match request.number("period")? {
        Some(period) if !PERIODS.contains(&period) => {
            Err(bad_option(format!("period must be from {} to {}", PERIODS.start(), PERIODS.end())))
        }
        period => Ok(period),
    }
}

fn event_filter(request: &RecordRequest<'_>) -> Result<Option<u64>> {
    let Some(text) = request.option("event_filter").map(|text| text.text()) else {
        return Ok(None);
    };
    let mask =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
    mask.map(Some)
        .map_err(|_| bad_option(format!("event_filter takes a mask such as 0x8, not `{text}`")))
}

fn check_events(pmu: Pmu<'_>, events: u64) -> Result<()> {
    // Older drivers do not say which events they can filter by.
    match events & !pmu.read_hex("caps/event_filter").unwrap_or(u64::MAX) {
        0 => Ok(()),
        lacking => Err(format!("{} cannot filter by the events {lacking:#x}", pmu.name).into()),
    }
}
