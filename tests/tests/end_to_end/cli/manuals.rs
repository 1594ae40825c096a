//! Shell completions and man pages.

use hwtrace_tests::{Case, hwtrace, tool};

#[test]
fn bash_completes_commands_and_flags() {
    let bash = tool("bash");
    let case = Case::new();
    case.write("script", case.run("completions bash").success().stdout);
    for (before, typed, completed) in [("", "arch", "archive"), ("record", "--pre", "--preset")] {
        let script = format!(
            "source ./script; COMP_WORDS=(hwtrace {before} {typed})
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _hwtrace hwtrace {typed} {before}
             echo \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(case.run_tool(&bash, ["-c", &script]).success().stdout.trim(), completed);
    }
}

#[test]
fn other_shells_get_the_flags_too() {
    for shell in ["zsh", "fish"] {
        hwtrace(["completions", shell]).success().prints("no-kcore");
    }
}

#[test]
fn each_command_gets_a_man_page_with_its_examples() {
    let case = Case::new();
    let main = case.run("man").success().prints("hwtrace\\-record(1)");
    case.run("man pages/man1").success();
    assert_eq!(case.read("pages/man1/hwtrace.1"), main.stdout);
    for command in ["report", "record", "plugins-check"] {
        assert!(case.read(format!("pages/man1/hwtrace-{command}.1")).contains("Examples:"));
    }
    case.run("man pages/man1/hwtrace.1").exits(1).says("cannot write into");
}
