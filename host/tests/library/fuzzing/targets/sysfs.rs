//! A target for what the recorders and the list of PCI devices read in sysfs.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use hwtrace_api::plugin_api::{
    Pmu, PmuFacts, PmuFactsTarget, RecordRequest, Recording, RecordingTarget, Setting, Str,
};
use hwtrace_api::{Host, PciDevices};
use hwtrace_tests::Case;

use super::job::assert_is_no_bug;
use super::{Target, board, texts};

/// Each file below `sys/bus`, with a sound value.
const FILES: [(&str, &str); 21] = [
    ("event_source/devices/cs_etm/cpu0/trcidr/trcidr0", "0x28000ea1"),
    ("event_source/devices/cs_etm/cpu0/trcidr/trcidr2", "0x20001088"),
    ("event_source/devices/cs_etm/format/timestamp", "config:4-7"),
    ("event_source/devices/cs_etm/format/contextid", "config:15"),
    ("event_source/devices/cs_etm/format/contextid2", "config:15"),
    ("event_source/devices/cs_etm/sinks/tmc_etr0", "0xa6509eae"),
    ("coresight/devices/tmc_etr0/buf_modes_available", "auto flat"),
    ("event_source/devices/arm_spe_0/cpumask", "0-3"),
    ("event_source/devices/arm_spe_0/caps/event_filter", "0xffff0000ff00f0aa"),
    ("event_source/devices/arm_spe_0/format/ts_enable", "config:0"),
    ("event_source/devices/arm_spe_0/format/jitter", "config:16"),
    ("event_source/devices/arm_spe_0/format/event_filter", "config1:0-7,8,9-63"),
    ("event_source/devices/hisi_ptt0_2/cpumask", "0"),
    ("event_source/devices/hisi_ptt0_2/format/type", "config:24-31"),
    ("event_source/devices/hisi_ptt0_2/format/direction", "config:20-23"),
    ("pci/devices/0000:00:08.0/class", "0x060400"),
    ("pci/devices/0000:01:00.0/vendor", "0x144d"),
    ("pci/devices/0000:01:00.0/device", "0xa808"),
    ("pci/devices/0000:01:00.0/resource", "0x80000000 0x80003fff 0x140204\n0x0 0x0 0x0"),
    ("../../proc/sys/kernel/hostname", "server7"),
    // This comes last because it is binary, and may have zeros.
    ("pci/devices/0000:01:00.0/config", "0123456789abcdef\x04\0\0\x40\x01\0\0\0"),
];

/// Each plugin, its PMU, and an option to record with.
const RECORDERS: [(&str, &str, [&str; 2]); 3] = [
    ("cs-etm", "cs_etm", ["timestamp", "3"]),
    ("arm-spe", "arm_spe_0", ["event_filter", "0x8"]),
    ("hisi-ptt", "hisi_ptt0_2", ["device", "00:08.0"]),
];

/// The texts of the [`FILES`], with a zero byte between each two.
pub const SYSFS: Target = Target {
    name: "sysfs",
    seeds: || {
        let of_board = |case: &Case| {
            let text = |(name, sound): (&str, &str)| {
                fs::read(case.path("sys/bus").join(name)).unwrap_or_else(|_| sound.into())
            };
            FILES.map(text).join(&0)
        };
        board::sysfs().iter().chain([&Case::new()]).map(of_board).collect()
    },
    run: |case, choice, input| {
        for ((name, _), text) in FILES.iter().zip(texts::<{ FILES.len() }>(input)) {
            case.write(format!("sys/bus/{name}"), text);
        }
        PciDevices::of_machine(&case.path("sys"), &case.path("proc")).to_string();

        let (host, (plugin, name, [option, value])) = (Host::new(), choice.pick(&RECORDERS));
        let plugin = host.registry().named(plugin).expect("it is built in");
        let recorder = plugin.recorder.expect("it records");
        let folder = case.path("sys/bus/event_source/devices").join(name);
        let pmus = [Pmu { name: name.into(), folder: folder.as_os_str().as_bytes().into() }];
        let options = [Setting { name: option.into(), value: value.into() }];
        let request = RecordRequest {
            preset: recorder.presets()[0].name,
            pmus: pmus.as_slice().into(),
            options: options[..choice.pick(&[0, 1])].into(),
            flags: 0,
        };
        let described = recorder.describe(pmus[0], &mut PmuFacts::new(&mut Ignored));
        let built = recorder.build(&request, &mut Recording::new(&mut Ignored));
        [&described, &built]
            .into_iter()
            .flat_map(|it| it.as_ref().err())
            .for_each(|it| assert_is_no_bug(it));
        built.is_ok()
    },
};

struct Ignored;

impl PmuFactsTarget<'_> for Ignored {
    fn fact(&mut self, _: Str<'_>, _: Str<'_>) {}
}

impl RecordingTarget<'_> for Ignored {
    fn event(&mut self, _: Str<'_>) {}
    fn argument(&mut self, _: Str<'_>) {}
    fn needs_whole_cpus(&mut self) {}
    fn needs_kernel_access(&mut self) {}
    fn note(&mut self, _: Str<'_>) {}
}
