//! What each preset asks of perf, and what it refuses.

use std::fs;

use hwtrace_tests::{Run, args, plugin_dir, tool};

use super::machine::{ETM3, ETM4, Machine};

/// Our arguments, perf's, and the first event's attr by the drivers' bit positions.
const RECORDINGS: &[(&str, &str, &[&str])] = &[
    (
        "--preset etm",
        "-e cs_etm/timestamp=15,contextid=1/u",
        &["config 0x80f0", "exclude_kernel 1"],
    ),
    (
        "--preset etm --set sink=tmc_etr0 --set return_stack=true --set cycles=true \
         --set branch_broadcast=true --set timestamp=1 --set context_ids=false -C 0",
        "-e cs_etm/@tmc_etr0,timestamp=1,contextid=0,cycacc=1,retstack=1,branch_broadcast=1/u -C 0",
        &["config 0x20001110"],
    ),
    (
        "--pmu arm_spe_0 --kernel --no-kcore",
        "-e arm_spe_0/ts_enable=1,jitter=1/uk",
        &["config 0x10001"],
    ),
    (
        "--preset spe-load --set min_latency=30",
        "-e arm_spe_0/ts_enable=1,jitter=1,load_filter=1,min_latency=30/u \
         -e arm_spe_1/ts_enable=1,jitter=1,load_filter=1,min_latency=30/u",
        &["config 0x200010001", "config2 } 0x1e"],
    ),
    (
        "--preset spe-store --pmu *_1 --set period=512 --set period=4096 --set jitter=false",
        "-e arm_spe_1/ts_enable=1,jitter=0,store_filter=1,period=4096/u",
        &["config 0x400000001", "sample_freq } 4096"],
    ),
    (
        "--preset spe-ldst --pmu arm_spe_0 --set physical=true -a",
        "-e arm_spe_0/ts_enable=1,jitter=1,load_filter=1,store_filter=1,pa_enable=1/u -a",
        &["config 0x600010003"],
    ),
    (
        "--preset spe-branch --pmu arm_spe_0 --set event_filter=0x80",
        "-e arm_spe_0/ts_enable=1,jitter=1,branch_filter=1,event_filter=128/u",
        &["config 0x100010001", "config1 } 0x80"],
    ),
    (
        "--pmu hisi_ptt0_2",
        "-e hisi_ptt0_2/filter=0x80011,type=7,direction=0,format=0/ --mmap-pages=,16M -a",
        &["config 0x7080011"],
    ),
    (
        "--preset ptt --set device=0000:00:10.0 --set type=posted --set direction=outbound \
         --set format=8dw",
        "-e hisi_ptt0_2/filter=0x80001,type=1,direction=1,format=1/ --mmap-pages=,16M -a",
        &["config 0x101180001"],
    ),
    (
        "--preset ptt --set device=7B:00.1 --set type=non-posted,completion --set direction=both",
        "-e hisi_ptt8_0/filter=0x07b01,type=6,direction=2,format=0/ --mmap-pages=,16M -a",
        &["config 0x6207b01"],
    ),
    (
        "--preset ptt --set device=7a:10.0,7a:12.0 --set format=8dw -C 0",
        "-e hisi_ptt8_0/filter=0x80011,type=7,direction=2,format=1/ --mmap-pages=,16M -C 0",
        &["config 0x107280011"],
    ),
];

#[test]
fn each_preset_gives_its_events() {
    let machine = Machine::with_everything();
    for (ours, theirs, _) in RECORDINGS {
        let words = machine.words(format!("{ours} -- true"));
        let sizes = match theirs {
            _ if theirs.contains("cs_etm") => "-m 4M,256M ",
            _ if theirs.contains("arm_spe") => "-m 4M,64M ",
            _ => "",
        };
        let rest = format!("{sizes}--no-buildid-mmap -o perf.data -- true");
        assert_eq!(words.join(" "), format!("perf record {theirs} {rest}"));
    }
}

#[test]
fn perf_parses_each_event_to_the_drivers_bits() {
    let perf = tool("perf");
    let machine = Machine::with_everything();
    for (ours, _, attr) in RECORDINGS {
        let mut command = machine.command(args!["--perf", perf, "--perf-arg", "-vv"]);
        command.args(ours.split_whitespace()).args(["--", "true"]);
        // perf shows the attr, and then finds that the kernel has no such PMU.
        let run = Run::of(&mut command);
        let shown = run.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        for field in *attr {
            assert!(shown.contains(&format!(" {field} ")), "{ours}: no {field} in\n{}", run.stderr);
        }
    }
}

#[test]
fn what_a_driver_would_refuse_is_refused() {
    let machine = Machine::with_everything();
    for (args, reason) in [
        ("etm --set sink=etr", "choose from tmc_etf0, tmc_etr0"),
        ("spe --set event_filter=0x18", "cannot filter by the events 0x10"),
        ("ptt", "one PTT at a time"),
        ("ptt --set device=05:00.0", "no PTT traces `05:00.0`"),
        ("ptt --set device=multiselect", "no PTT traces"),
        ("ptt --set device=00:10.0,7a:10.0", "different PTTs"),
        ("ptt -p 1", "leave out -p"),
        ("spe --pmu cs_etm", "found no trace PMU (arm_spe*)"),
    ] {
        let run = machine.record(format!("--dry-run --preset {args} -- true"));
        assert_eq!(run.exits(1).says(reason).stdout, "");
    }
}

#[test]
fn bad_options_exit_with_2() {
    let machine = Machine::with_everything();
    for (args, reason) in [
        ("--set snk=a --set cycles=true true", "did you mean `sink`?"),
        ("--preset spe-laod true", "did you mean `spe-load`?"),
        ("--preset etm --set snk=a true", "did you mean `sink`?"),
        ("--preset etm --set cycles=1 true", "takes true or false"),
        ("--preset etm --set timestamp=16 true", "timestamp is at most 15"),
        ("--preset etm --set timestamp=-1 true", "out of range"),
        ("--preset spe --set min_latency=4096 true", "min_latency is at most 4095"),
        ("--preset spe --set period=100 true", "from 256"),
        ("--preset spe --set event_filter=misses true", "takes a mask"),
        ("--preset ptt --set device=01:00.0,01:00.1 true", "a requester must be the only device"),
        ("--preset ptt --set device=00:10.0,01:00.1 true", "a requester must be the only device"),
        ("--preset ptt --set direction=outbound true", "a single type"),
        ("--preset ptt --set direction=0 --set format=8dw true", "reserved"),
        ("--preset ptt --set direction=both --set format=8dw true", "one direction"),
        ("--preset ptt --set direction=4 true", "unknown direction"),
        ("--preset ptt --set type= true", "unknown type"),
        ("--preset ptt --set format=2dw true", "use 4dw or 8dw"),
        ("--preset etm", "name what to trace"),
        ("--preset etm --kernel -o - true", "--no-kcore"),
    ] {
        machine.record(format!("--dry-run {args}")).exits(2).says(reason);
    }
}

#[test]
fn with_no_preset_the_first_that_suits_the_flags_records() {
    let machine = Machine::with_everything();
    for (args, event) in [
        ("", "arm_spe_0/"),
        ("--set cycles=true", "cs_etm/"),
        ("--pmu cs_etm", "cs_etm/"),
        ("--set device=00:10.0", "hisi_ptt0_2/"),
    ] {
        assert!(machine.words(format!("{args} true"))[3].starts_with(event), "{args}");
    }
    machine.record("--dry-run true").says("recording spe; --preset can choose etm or ptt");
    machine.record("--dry-run --set sink=none true").exits(1).says("unknown sink");
}

#[test]
fn build_ids_go_in_the_table_unless_the_output_has_none() {
    let machine = Machine::new().spe("arm_spe_0", "0");
    for (args, option) in [
        ("", " --no-buildid-mmap "),
        ("-o -", " --buildid-mmap "),
        ("--perf-arg --switch-output=1G", " --buildid-mmap "),
    ] {
        machine.record(format!("--dry-run {args} true")).success().prints(option);
    }
}

#[test]
fn ptt_filters_come_from_the_pci_bus_when_the_driver_lists_none() {
    let without_filters = |machine: Machine, name: &str| {
        let machine = machine.ptt(name, 0);
        for group in ["root_port_filters", "requester_filters"] {
            fs::remove_dir_all(machine.case.path(format!("sys/devices/{name}/{group}"))).unwrap();
        }
        machine
    };
    let mut machine = without_filters(Machine::new(), "hisi_ptt0_2");
    for (path, class) in [
        ("0000:00:06.0", "0x088000"),
        ("0000:00:10.0", "0x060400"),
        ("0000:00:12.0", "0x060400"),
        ("0000:00:12.0/0000:01:00.0", "0x060400"),
        ("0000:00:12.0/0000:01:00.0/0000:02:03.1", "0x020000"),
    ] {
        machine = machine.device("pci", &format!("pci0000:00/{path}"), "class", class);
    }
    for (args, filter) in [
        ("", "filter=0x80011,"),
        ("--set device=00:12.0", "filter=0x80010,"),
        ("--set device=01:00.0", "filter=0x00100,"),
        ("--set device=02:03.1", "filter=0x00219,"),
    ] {
        machine.record(format!("--dry-run {args} true")).success().prints(filter);
    }
    machine.record("--list").prints("0000:00:10.0, 0000:00:12.0\n");
    machine.record("--dry-run --set device=00:06.0 true").exits(1).says("no PTT traces");

    let machine = without_filters(machine, "hisi_ptt8_0");
    let machine = machine.device("pci", "pci0000:7a/0000:7a:11.0", "class", "0x060400");
    machine.record("--dry-run --set device=7a:11.0 true").exits(1).says("choose a --pmu");
    machine.record("--dry-run --pmu *8_0 true").exits(1).says("those of one bus");
    let run = machine.record("--dry-run --pmu *8_0 --set device=7a:11.0 true");
    run.success().prints("hisi_ptt8_0/filter=0x80004,");
}

#[test]
fn the_kernel_is_traced_with_a_copy_of_its_code() {
    let machine = Machine::new().etm(&[ETM4], &["trbe0"]);
    let filter = "filter=filter main @ ./prog";
    let words = machine.words(["--kernel", "-p", "7,8", "--set", filter, "--perf-arg", "-m,16M"]);
    assert_eq!(
        words.join("|"),
        "perf|record|-e|cs_etm/timestamp=15,contextid=1/uk|--filter|filter main @ ./prog|\
         -p|7,8|--kcore|--no-buildid-mmap|-o|perf.data|-m,16M"
    );
}

#[test]
fn what_a_trace_unit_lacks_is_turned_off_unless_it_is_asked_for() {
    let no_vmid_option = Some((0x2800_0ea1, 0x488));
    for (unit, terms) in
        [(ETM3, "timestamp=0,contextid=0"), (no_vmid_option, "timestamp=15,contextid=0")]
    {
        let machine = Machine::new().etm(&[ETM4, unit], &["tmc_etr0"]);
        machine.record("--dry-run true").success().prints(terms).says("will have none");
        machine.record("--dry-run --set context_ids=true true").exits(1).says("CPU 1 cannot");
    }
}

#[test]
fn a_missing_unit_sink_or_pmu_is_named() {
    Machine::new().etm(&[], &["tmc_etr0"]).record("true").exits(1).says("coresight-etm4x");
    Machine::new().etm(&[ETM4], &[]).record("true").exits(1).says("no trace sink");
    for args in ["--list", "true"] {
        Machine::new().record(args).exits(1).says("no trace PMU (arm_spe*, cs_etm, hisi_ptt*)");
    }
}

#[test]
fn the_list_has_pmus_sinks_filters_and_presets_also_from_loaded_plugins() {
    let machine = Machine::with_everything();
    let list = machine.record("--list").success();
    let loading = args!["--list", "--no-builtin-plugins", "--plugin-dir", plugin_dir()];
    assert_eq!(machine.record(loading).stdout, list.stdout);
    let words = list.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "PMU arm_spe_1 CPUs 0-3 count_size 12",
        "PMU cs_etm CPUs 0-3 timestamps on 0-3 context IDs on 0-3 sinks tmc_etf0, tmc_etr0",
        "root ports 0000:7a:10.0, 0000:7a:12.0 requesters 0000:7b:00.0, 0000:7b:00.1",
        "--preset spe-ldst",
        "--set device=",
    ] {
        assert!(words.contains(part), "no {part:?} in\n{}", list.stdout);
    }
    assert!(!words.contains("armv8_pmuv3_0"));
    machine.case.run("plugins").success().prints("spe, spe-load, spe-store");
}

#[test]
fn text_from_sysfs_and_the_user_stays_text() {
    let name = "arm_spe_$(touch x)'`y`";
    let words = Machine::new().spe(name, "0").words(["--", "echo", "a b;c", "", "*"]);
    assert_eq!(words[3], format!("{name}/ts_enable=1,jitter=1/u"));
    assert_eq!(words[9..], ["--", "echo", "a b;c", "", "*"]);

    let machine = Machine::new().spe("arm_spe_\x1b[2J", "0");
    machine.record("--list").success().prints("arm_spe_\\u{1b}[2J");
    machine.record("--dry-run true").exits(1).says("control character");
    let machine = Machine::new().etm(&[ETM4], &["a,cycacc"]);
    machine.record("--set sink=a,cycacc true").exits(1).says("cannot name the sink");
}
