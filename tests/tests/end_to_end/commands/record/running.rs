//! Running perf, for which a script stands in, since the tests' machine has no trace hardware.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use hwtrace_tests::perf::{Header, PMU_TYPE};
use hwtrace_tests::ptt::{Format, Tlp};
use hwtrace_tests::{Run, interruptible};

use super::machine::Machine;

const CAP_PERFMON: u64 = 1 << 38;
/// Refuses to count, and shows what it is asked to record.
const UNPRIVILEGED_PERF: &str = r#"[ "$1" = record ] && echo "$@""#;

fn machine(perf: &str) -> Machine {
    let machine = Machine::new().spe("arm_spe_0", "0");
    machine.case.write("script", format!("#!/bin/sh\n{perf}\n"));
    // A file that this process wrote could be open in another test's child, and so fail to run.
    machine.case.run_tool("install", "script perf").success();
    machine
}

#[test]
fn perf_gets_the_arguments_and_gives_the_exit_status() {
    let run = machine(r#"echo "$@"; exit 7"#).record("--perf ./perf -o out.data ls -l -o x");
    let line = "record -e arm_spe_0/ts_enable=1,jitter=1/u -m 4M,64M --no-buildid-mmap \
                -o out.data -- ls -l -o x\n";
    assert_eq!(run.exits(7).stdout, line);
}

#[test]
fn ctrl_c_lets_perf_finish_its_file() {
    let finish = "trap 'sleep 0.2; echo whole > perf.data; exit' INT";
    let machine =
        machine(&format!("{finish}; echo ready; for i in $(seq 300); do sleep 0.1; done"));
    let mut command = interruptible(&machine.command("--perf ./perf -a"));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    machine.case.run_tool("sh", ["-c", &format!("kill -INT {}", child.id())]).success();
    child.wait().unwrap();
    assert_eq!(machine.case.read("perf.data"), "whole\n");
}

#[test]
fn the_pci_devices_are_saved_for_a_pcie_trace_alone() {
    const DISK: &str = "pci0000:00/0000:00:10.0/0000:01:00.0";
    let machine = machine("true").ptt("hisi_ptt0_2", 0).device("pci", DISK, "vendor", "0x144d");
    let (case, folder) = (&machine.case, machine.case.path("sys/devices").join(DISK));
    case.write("proc/sys/kernel/hostname", "server7\n");
    case.write(folder.join("device"), "0xa808\n");
    case.write(folder.join("nvme/nvme0/state"), "live\n");
    // The host bridge translates this BAR, and the second is for I/O.
    case.write(
        folder.join("resource"),
        "0x480000000 0x480003fff 0x140204\n0x0 0x0 0x0\n0x1000 0x10ff 0x40101\n",
    );
    case.write(folder.join("config"), [&[0; 16][..], &0x8000_0004_u64.to_le_bytes()].concat());
    std::os::unix::fs::symlink("../drivers/nvme", folder.join("driver")).unwrap();
    for line in
        ["--preset spe true", "--preset ptt --dry-run", "--preset ptt --set save_pci_devices=false"]
    {
        machine.record(format!("--perf ./perf {line}")).success();
        assert!(!case.path("perf.data.pci").exists(), "{line}");
    }
    machine.record("--perf ./perf --preset ptt").success();
    let saved =
        "host server7\n0000:01:00.0 144d:a808 driver=nvme name=nvme0 bar0=0x80000000-0x80003fff\n";
    assert_eq!(case.read("perf.data.pci"), saved);
    case.write("perf.data.pci", "earlier");
    machine.record("--perf ./perf --preset ptt").success();
    assert_eq!(["perf.data.pci", "perf.data.old.pci"].map(|it| case.read(it)), [saved, "earlier"]);

    // An archive that is made on the traced machine takes them from it, and one from another has none.
    for (host, is_named) in [("emulated", true), ("laptop", false)] {
        case.write("proc/sys/kernel/hostname", host);
        let header = Header::aux("hisi_ptt0_2", 0);
        let mut perf = header.create(case.path("plain.data")).unwrap();
        perf.auxtrace_info(6, &[PMU_TYPE.into()])
            .trace(&Format::Dw4.encode(&[Tlp::write(0x100, 0x1000, 1)]), 0);
        perf.finish().unwrap();
        let mut archive = case.hwtrace("archive -i plain.data -o plain.tar");
        Run::of(archive.env("SYSFS_PATH", "sys").env("PROCFS_PATH", "proc")).success();
        assert_eq!(case.run("report -i plain.tar").success().stdout.contains("nvme0"), is_named);
    }
    case.write("plain.data.pci", saved);
    case.run("report -i plain.data")
        .success()
        .says("it is from server7, and the capture is from emulated");
}

#[test]
fn a_missing_perf_is_named() {
    machine("").record("--perf ./absent true").exits(1).says("cannot run ./absent").says("--perf");
}

#[test]
fn the_permission_that_is_missing_is_named() {
    for (args, allowed) in
        [("-a", 0), ("-C 0", 0), ("--kernel", 1), ("--set physical=true", 1), ("", 2)]
    {
        let args = format!("--perf ./perf {args} true");
        let machine = machine(UNPRIVILEGED_PERF).user(allowed + 1, 0);
        machine.record(&*args).exits(1).says(&format!("perf_event_paranoid={allowed}"));
        let machine = machine.user(allowed, 0);
        machine.record(&*args).success().prints("record -e");
        machine.user(4, CAP_PERFMON).record(args).success().prints("record -e");
    }
}

#[test]
fn a_perf_with_capabilities_of_its_own_may_record() {
    machine(r#"echo "$@""#).user(2, 0).record("--perf ./perf -a").success().prints("record -e");
}

#[test]
fn a_perf_that_may_lock_memory_gets_large_buffers() {
    machine(r#"echo "$@""#).user(2, 0).record("--perf ./perf true").prints("-m 4M,64M ");
    let limited = r#"case "$*" in *dummy*) exit 1;; esac; echo "$@""#;
    machine(limited).user(2, 0).record("--perf ./perf true").prints("-m 512K,4M ");
}

#[test]
fn a_kernel_that_cannot_be_copied_is_an_error_before_perf_starts() {
    let machine = machine(UNPRIVILEGED_PERF);
    fs::remove_file(machine.case.path("proc/kcore")).unwrap();
    machine.record("--perf ./perf --kernel true").exits(1).says("--no-kcore");
    machine.record("--perf ./perf --kernel --no-kcore true").success();
}
