//! Command lines for the sysfs trees of real kernels, which ran on emulated hardware.

use std::fs;

use super::machine::Machine;

#[test]
fn each_kernel_gets_terms_that_it_has() {
    for (boot, args, expected) in [
        ("ete-vhe", "", "arm_spe_0/ts_enable=1,jitter=1/u -m 4M,64M"),
        ("ete-6.1", "", "arm_spe_0/ts_enable=1,jitter=1/u -m 4M,64M"),
        ("ptt", "", "arm_spe_0/ts_enable=1,jitter=1/u -m 4M,64M"),
        ("ete-vhe", "--preset etm", "cs_etm/timestamp=15,contextid=1/u -m 4M,64M"),
        ("ete-6.12-el1", "--preset etm", "cs_etm/timestamp=1,contextid=1/u -m 4M,64M"),
        ("ete-6.1", "--preset etm", "cs_etm/timestamp=1,contextid=1/u -m 4M,64M"),
        ("etm4-etr", "", "cs_etm/timestamp=15,contextid=1/u -m 4M,32M"),
    ] {
        let machine = Machine::of_board(boot);
        let expected = format!("perf record -e {expected} --no-buildid-mmap -o perf.data -- true");
        assert_eq!(machine.words(format!("{args} true")).join(" "), expected, "{boot}");
    }
}

#[test]
fn ptt_filters_equal_the_drivers() {
    let machine = Machine::of_board("ptt");
    let pmu = machine.case.path("sys/bus/event_source/devices/hisi_ptt0_2");
    for (group, device) in
        [("root_port_filters", "0000:00:08.0"), ("requester_filters", "0000:01:00.0")]
    {
        let value = fs::read_to_string(pmu.join(group).join(device)).unwrap();
        let run = machine.record(format!("--dry-run --set device={device} true"));
        run.success().prints(&format!("filter={},", value.trim()));
    }
}
