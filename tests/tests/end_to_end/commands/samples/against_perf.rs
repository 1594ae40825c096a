//! `script` beside perf's.

use hwtrace_tests::coresight::Setup;
use hwtrace_tests::{Case, spe, tool};

use super::record;

/// perf leaves out the end of the last stretch of trace, so ours may have one more line.
fn assert_same_lines(case: &Case, options: &[&str]) {
    let perf = tool("perf");
    for options in options {
        let theirs =
            case.run_tool(&perf, format!("script --symfs symfs {options}")).success().stdout;
        // perf prints -1 for the CPU and the time of a record that has neither.
        let theirs = theirs.replace("[-01] 18446744073.709551: ", "");
        let ours = case.run(format!("script {options}")).success().stdout;
        let difference = ours.lines().zip(theirs.lines()).find(|(ours, theirs)| ours != theirs);
        assert_eq!(difference, None, "{options}");
        let (ours, theirs) = (ours.lines().count(), theirs.lines().count());
        assert!(theirs > 5 && (theirs..=theirs + 1).contains(&ours), "{options}: {ours}, {theirs}");
    }
}

#[test]
fn flow_gives_perfs_lines() {
    let (case, _) = record(Setup { per_thread: true, ..Setup::ete() }, 1, 0, 1);
    assert_same_lines(
        &case,
        &[
            "",
            "--itrace=b -F +flags",
            "--itrace=r -F pid,tid,ip,sym,addr",
            "--itrace=cr -F -dso",
            "--itrace=i1i -F +flags,+insn,+insnlen,+dsoff --show-mmap-events --show-task-events",
            "--itrace=i1000il -F +brstack",
            "--itrace=i77il8 -F period,ip,brstacksym",
        ],
    );
}

#[test]
fn records_give_perfs_lines() {
    let (case, _) = record(spe::Setup::cpus(1), 1, 0, 2);
    assert_same_lines(
        &case,
        &[
            "",
            "--itrace=i1ifmtaMb --ns -F +addr,+data_src,+weight,+phys_addr,+flags",
            "--itrace=i1il -F event,ip,brstack",
            "--itrace=i3iM --ns --deltatime",
        ],
    );
}
