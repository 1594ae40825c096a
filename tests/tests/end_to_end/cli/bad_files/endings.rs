//! Runs that are stopped from outside.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{io, thread};

use hwtrace_tests::coresight::{Context, Packets, Setup};
use hwtrace_tests::damage::Specimen;
use hwtrace_tests::{Case, Elf, Run, args, interruptible};

use super::{assert_refused, from_shell, outputs};

/// The commands that write while they decode.
const STREAMING: [&str; 4] = [
    "dump",
    "script --itrace=b",
    "export --table branches --format csv",
    "inject --itrace=i1i --strip",
];

#[test]
fn a_full_disk_is_an_error_that_keeps_the_older_file() {
    for specimen in [Specimen::Ete, Specimen::Spe] {
        let case = specimen.case();
        case.write("out", "older");
        for command in specimen.commands() {
            let line = format!("{command} --binary prog");
            let line =
                if command.contains("profile") && !is_stacks(command) { &line } else { command };
            let mut to_file = from_shell(&case, r#"ulimit -f 0; exec "$@" -o out"#, line);
            assert_refused(Run::of(&mut to_file), "File too large");
            assert_eq!((outputs(&case), &*case.read("out")), (vec!["out".into()], "older"));
            let mut to_stdout = from_shell(&case, r#"exec "$@" > /dev/full"#, line);
            assert_refused(Run::of(&mut to_stdout), "No space left");
        }
    }
}

fn is_stacks(command: &str) -> bool {
    ["folded", "flamegraph", "pprof"].iter().any(|format| command.ends_with(format))
}

#[test]
fn a_closed_pipe_is_a_quiet_success() {
    for specimen in [Specimen::Ete, Specimen::Spe] {
        let case = specimen.case();
        for command in specimen.commands() {
            let (_, closed) = io::pipe().unwrap();
            let run = Run::of(from_shell(&case, r#"exec "$@""#, command).stdout(closed)).success();
            assert!(!run.stderr.contains("pipe"), "{command}: {}", run.stderr);
        }
    }
}

/// The densest trace, in stretches of 4 KiB and nearly 100,000 branches.
fn dense_capture(stretches: usize) -> Case {
    let (case, program) = (Case::new(), Elf::assemble(0x40_0000, "main: nop; b main"));
    let mut stretch = Packets::new();
    stretch.start(program.address, Context::user(1000));
    stretch.raw(&Packets::new().atoms(&"E".repeat(24)).take().repeat(4064));
    Setup::ete().capture(&case, &program, &stretch.take().repeat(stretches));
    case
}

/// One that no test waits for the end of.
fn long_capture() -> Case {
    dense_capture(8192)
}

#[test]
fn a_dense_unit_loses_nothing_by_coming_in_parts() {
    let case = dense_capture(24);
    for options in ["-j 1", "-j 2 --unit-bytes 60000"] {
        let run = case.run(format!("script --itrace=i{}i -F ip {options}", 2 * 4064)).success();
        assert_eq!(run.stdout.lines().count(), 24 * 24, "{options}");
    }
}

/// Starts `command` with a file as its output, and waits until that is being written.
fn writing(case: &Case, command: &str) -> Child {
    let mut command = interruptible(&from_shell(case, r#"exec "$@" -o out"#, command));
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let has_bytes = |name: &String| fs::metadata(case.path(name)).is_ok_and(|file| file.len() > 0);
    while !outputs(case).iter().any(has_bytes) {
        assert_eq!(child.try_wait().unwrap(), None, "{command:?}");
        thread::sleep(Duration::from_millis(5));
    }
    child
}

#[test]
fn a_signal_leaves_no_partial_file() {
    let case = long_capture();
    for (command, signal) in STREAMING.into_iter().zip([2, 15].into_iter().cycle()) {
        let mut child = writing(&case, command);
        case.run_tool("sh", args!["-c", format!("kill -{signal} {}", child.id())]).success();
        assert_eq!(child.wait().unwrap().signal(), Some(signal), "{command}");
        assert_eq!(outputs(&case), [""; 0], "{command}");
    }
}

#[test]
fn an_input_that_shrinks_leaves_no_partial_file() {
    for command in STREAMING {
        let case = long_capture();
        let child = writing(&case, command);
        File::create(case.data()).unwrap();
        let output = child.wait_with_output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
        assert!(stderr.contains("an input shrank"), "{stderr}");
        assert_eq!(outputs(&case), [""; 0], "{command}");
    }
}

#[test]
fn a_reader_that_stalls_stops_the_decode_in_flat_memory() {
    let case = long_capture();
    for command in STREAMING {
        let mut child = from_shell(&case, r#"exec "$@""#, command);
        let mut child = child.stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let peak_mib = loop {
            let (is_asleep, peak_mib) = state_of(&child);
            if is_asleep || peak_mib > 200 {
                break peak_mib;
            }
            thread::sleep(Duration::from_millis(20));
        };
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(peak_mib <= 200, "{command} took {peak_mib} MiB");
    }
}

/// Whether all of a process's threads wait, and the most memory that it has had.
fn state_of(child: &Child) -> (bool, u64) {
    let threads = fs::read_dir(format!("/proc/{}/task", child.id())).unwrap().flatten();
    let statuses =
        Vec::from_iter(threads.flat_map(|it| fs::read_to_string(it.path().join("status"))));
    let peak = statuses[0].lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    (statuses.iter().all(|status| status.contains("State:\tS")), peak_kib >> 10)
}
