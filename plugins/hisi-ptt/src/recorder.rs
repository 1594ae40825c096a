//! The recording preset, for the kernel's `hisi_ptt` driver.

use std::fs;
use std::path::Path;

use hwtrace_plugin_api::{
    OPTION_SAVE_PCI_DEVICES, OptionSpec, OptionType, Pmu, PmuFacts, Preset, RECORD_KERNEL,
    RECORD_PROCESSES, RecordRequest, Recorder, Recording, Result, bad_option,
};

use crate::entry::EntryFormat;
use crate::session::HisiPtt;
use crate::settings::TYPES;

/// The sysfs folders in which the driver has a file for each device that it can trace.
const ROOT_PORTS: &str = "root_port_filters";
const REQUESTERS: &str = "requester_filters";
const OUTBOUND: u64 = 1;
/// The bit of the `filter` term that makes the rest a mask of root ports, and not a requester ID.
const IS_ROOT_PORT: u64 = 1 << 19;

impl Recorder for HisiPtt {
    const PRESETS: &'static [Preset<'static>] =
        &[Preset::new("ptt", "Trace the PCIe packets of some root ports, or of one requester")];
    const OPTIONS: &'static [OptionSpec<'static>] = &[
        OptionSpec::new(
            "device",
            OptionType::TEXT,
            "Root ports or one requester, such as 0000:00:10.0 (default: all of a PMU's root ports)",
        ),
        OptionSpec::new("type", OptionType::TEXT, "Any of posted,non-posted,completion (default)"),
        OptionSpec::new(
            "direction",
            OptionType::TEXT,
            "inbound (default), outbound, both, or the driver's 0 to 3",
        ),
        OptionSpec::new("format", OptionType::TEXT, "4dw (default), or 8dw for whole headers"),
        OptionSpec::new(
            OPTION_SAVE_PCI_DEVICES,
            OptionType::BOOL,
            "List the PCI devices beside the capture, so that reports name them (default)",
        ),
    ];

    fn describe(pmu: Pmu<'_>, facts: &mut PmuFacts<'_>) -> Result<()> {
        facts.fact("CPUs".into(), (*pmu.read("cpumask")?).into());
        for (name, group) in [("root ports", ROOT_PORTS), ("requesters", REQUESTERS)] {
            let addresses: Vec<_> = Filter::all(pmu, group).map(|filter| filter.address).collect();
            facts.fact(name.into(), (*addresses.join(", ")).into());
        }
        Ok(())
    }

    fn build(request: &RecordRequest<'_>, recording: &mut Recording<'_>) -> Result<()> {
        if request.flags & (RECORD_PROCESSES | RECORD_KERNEL) != 0 {
            return Err("PTT traces a link, not code; leave out -p and --kernel".into());
        }
        let format =
            request.option("format").map_or(Ok(EntryFormat::FourDw), EntryFormat::from_option)?;
        let direction = direction(request, format)?;
        let types = types(request)?;
        if direction == OUTBOUND && !types.is_power_of_two() {
            let names = TYPES.join(", ");
            return Err(bad_option(format!("outbound trace takes a single type: one of {names}")));
        }
        if (format, direction) == (EntryFormat::EightDw, 2) {
            recording.note("8DW inbound trace leaves out class A completions".into());
        }
        let (pmu, filter) = filter(request)?;
        let is_wide = u64::from(format == EntryFormat::EightDw);
        let mut terms =
            pmu.terms(&[("type", types), ("direction", direction), ("format", is_wide)])?;
        terms.insert(0, format!("filter={filter:#07x}"));
        // The driver rejects an event that excludes anything, so the event has no modifiers.
        recording.event((*pmu.event(&terms, "")).into());
        // The driver refuses an AUX buffer smaller than its four DMA buffers. Only one CPU's buffer
        // is used, so a larger one would mostly waste memory.
        recording.argument("--mmap-pages=,16M".into());
        if !lists_filters(pmu) {
            let cause = "this kernel does not say which devices are on";
            recording.note((*format!("{cause} {}; check that yours are", pmu.name)).into());
        }
        recording.needs_whole_cpus();
        recording.needs_kernel_access();
        Ok(())
    }
}

fn direction(request: &RecordRequest<'_>, format: EntryFormat) -> Result<u64> {
    let name = request.option("direction").map_or("inbound".into(), |name| name.text());
    match (&*name, format) {
        ("inbound" | "0", EntryFormat::FourDw) => Ok(0),
        ("outbound" | "1", _) => Ok(OUTBOUND),
        ("both", EntryFormat::FourDw) | ("inbound", EntryFormat::EightDw) | ("2", _) => Ok(2),
        ("3", _) => Ok(3),
        ("0", EntryFormat::EightDw) => {
            Err(bad_option("direction 0 is reserved in 8DW; use inbound"))
        }
        ("both", EntryFormat::EightDw) => {
            Err(bad_option("8DW traces one direction; use format=4dw"))
        }
        _ => Err(bad_option(format!(
            "unknown direction `{name}`; use inbound, outbound, both or 0 to 3"
        ))),
    }
}

fn types(request: &RecordRequest<'_>) -> Result<u64> {
    let Some(names) = request.option("type") else { return Ok((1 << TYPES.len()) - 1) };
    names.text().split(',').try_fold(0, |types, name| {
        let unknown =
            || bad_option(format!("unknown type `{name}`; choose from {}", TYPES.join(", ")));
        Ok(types | 1 << TYPES.iter().position(|known| *known == name).ok_or_else(unknown)?)
    })
}

/// The one PMU that sees the user's devices, and the value of the term that selects them.
fn filter<'a>(request: &RecordRequest<'a>) -> Result<(Pmu<'a>, u64)> {
    let pmus = request.pmus.as_slice();
    if pmus.len() > 1 && !lists_filters(pmus[0]) {
        let names: Vec<_> = pmus.iter().map(|pmu| pmu.name.text()).collect();
        let names = names.join(", ");
        let cause = "this kernel does not say which PTT traces a device";
        return Err(format!("{cause}; choose a --pmu from {names}").into());
    }
    let filters: Vec<_> = match (request.option("device"), pmus) {
        (Some(devices), _) => {
            devices.text().split(',').map(|it| Filter::find(pmus, it)).collect::<Result<_>>()?
        }
        (None, &[pmu]) => Filter::all(pmu, ROOT_PORTS).collect(),
        (None, _) => {
            return Err("perf records one PTT at a time; choose with --set device=ADDRESS or \
                        --pmu, from those that --list shows"
                .into());
        }
    };
    let (first, others) = filters.split_first().ok_or("the driver lists no root port to trace")?;
    for other in others.iter().filter(|other| other.address != first.address) {
        let both = format!("{} and {}", first.address, other.address);
        if other.pmu.name.text() != first.pmu.name.text() {
            return Err(format!("{both} are on different PTTs; record them one at a time").into());
        }
        if [first.group, other.group].contains(&REQUESTERS) {
            return Err(bad_option(format!(
                "cannot trace {both}: a requester must be the only device"
            )));
        }
        // The root ports of one PTT share a bus.
        if bus(&first.address) != bus(&other.address) {
            let choice = "choose those of one bus with --set device=ADDRESS";
            return Err(format!("{both} are on different PTTs; {choice}").into());
        }
    }
    let value = filters.iter().try_fold(0, |mask, filter| filter.value().map(|it| mask | it))?;
    Ok((first.pmu, value))
}

/// Whether the driver lists its filters in sysfs. In Linux 6.1 it does not, and they must be worked
/// out from the PCI bus.
fn lists_filters(pmu: Pmu<'_>) -> bool {
    pmu.path(ROOT_PORTS).exists()
}

/// The domain and bus of an address.
fn bus(address: &str) -> Option<&str> {
    Some(address.rsplit_once(':')?.0)
}

/// The sysfs folder in which a newer driver would list a PCI device, and the device's address. A
/// root port is a bridge directly below a host bridge, and every device below a bridge is a
/// requester.
fn classify(device: &Path) -> Option<(&'static str, String)> {
    let device = device.canonicalize().ok()?;
    let is_bridge = |device: &Path| {
        fs::read_to_string(device.join("class")).is_ok_and(|class| class.starts_with("0x0604"))
    };
    let address = device.file_name()?.to_str()?.to_owned();
    if is_bridge(device.parent()?) {
        Some((REQUESTERS, address))
    } else {
        is_bridge(&device).then_some((ROOT_PORTS, address))
    }
}

/// A device that a PMU can trace.
struct Filter<'a> {
    pmu: Pmu<'a>,
    group: &'static str,
    /// The PCI address, such as `0000:01:00.1`.
    address: String,
}

impl<'a> Filter<'a> {
    fn all(pmu: Pmu<'a>, group: &'static str) -> impl Iterator<Item = Self> {
        let addresses = if lists_filters(pmu) {
            pmu.entries(group)
        } else {
            let devices = pmu.devices_on("pci").into_iter().filter_map(|device| classify(&device));
            devices.filter(|(its_group, _)| *its_group == group).map(|(_, name)| name).collect()
        };
        let addresses = addresses.into_iter().filter(|name| name != "multiselect");
        addresses.map(move |address| Self { pmu, group, address })
    }

    /// As in lspci, an address with no domain is in domain 0.
    fn find(pmus: &[Pmu<'a>], device: &str) -> Result<Self> {
        let domain = if device.matches(':').count() == 1 { "0000:" } else { "" };
        let address = format!("{domain}{}", device.to_lowercase());
        pmus.iter()
            .flat_map(|&pmu| Self::all(pmu, ROOT_PORTS).chain(Self::all(pmu, REQUESTERS)))
            .find(|filter| filter.address == address)
            .ok_or_else(|| format!("no PTT traces `{device}`; --list shows the devices").into())
    }

    /// The value of the `filter` term, as the driver works it out from the address.
    fn value(&self) -> Result<u64> {
        let fields = self.address.split([':', '.']).map(|field| u32::from_str_radix(field, 16));
        let fields: Vec<_> = fields.map_while(|field| field.ok().map(u64::from)).collect();
        match (self.group, &fields[..]) {
            (ROOT_PORTS, [_, _, slot, _]) => Ok(IS_ROOT_PORT | 1 << (2 * (slot % 8))),
            (_, [_, bus, slot, function]) => Ok(bus << 8 | slot << 3 | function),
            _ => Err(format!("`{}` is no PCI address", self.address).into()),
        }
    }
}
