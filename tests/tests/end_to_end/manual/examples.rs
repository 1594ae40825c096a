//! Runs the commands of each page's `console` blocks. docs/testing.md describes how to write them.

use std::env;
use std::path::Path;

use hwtrace_tests::{Case, Run, binary, missing, tool, trial};
use libtest_mimic::Trial;
use pulldown_cmark::{CodeBlockKind, Event, Tag};

use super::{pages, parse};

/// The folder that the pages say they were run in.
const SHOWN_FOLDER: &str = "/tmp/guide";
/// A line that stands for any number of lines.
const ELLIPSIS: &str = "...";
const CROSS_COMPILER: &str = "aarch64-linux-gnu-gcc";

struct CodeBlock {
    language: String,
    text: String,
}

pub fn trials() -> impl Iterator<Item = Trial> {
    pages().into_iter().filter_map(|page| {
        let blocks = code_blocks(&page);
        let name = format!("{}::{}", module_path!(), page.display());
        let has_commands = blocks.iter().any(|block| block.language == "console");
        has_commands.then(|| trial(&name, move || follow(&blocks)))
    })
}

fn code_blocks(page: &Path) -> Vec<CodeBlock> {
    let events = parse(page);
    let blocks = events.array_windows().filter_map(|pair| match pair {
        [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), Event::Text(text)] => {
            Some(CodeBlock { language: language.to_string(), text: text.to_string() })
        }
        _ => None,
    });
    blocks.collect()
}

/// Does what a reader does: saves each named file, and types each command.
fn follow(blocks: &[CodeBlock]) {
    let case = Case::new();
    for CodeBlock { language, text } in blocks {
        if language == "console" {
            let text = text.strip_prefix("$ ").expect("a console block starts with a command");
            for step in text.split("\n$ ") {
                let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                let printed = run(&case, command);
                assert!(matches(shown, &printed), "$ {command}\n{printed}\nThe page has:\n{shown}");
            }
        } else if let Some(name) = file_name(text) {
            case.write(name, text);
        }
    }
}

/// The name in a first line such as `// table.c` or `# job.toml`.
fn file_name(source: &str) -> Option<&str> {
    let (comment, name) = source.lines().next()?.split_once(' ')?;
    (["//", "#"].contains(&comment) && !name.contains(' ')).then_some(name)
}

/// What a terminal would show of `command`, which must succeed.
fn run(case: &Case, command: &str) -> String {
    if command.starts_with(CROSS_COMPILER) {
        require_the_guides_toolchain(case);
    }
    // `hwtrace-synth` is built beside `hwtrace`.
    let inherited = env::var_os("PATH").unwrap_or_default();
    let folders = binary().parent().map(Path::to_owned).into_iter();
    let path = env::join_paths(folders.chain(env::split_paths(&inherited))).unwrap();
    let script = format!("exec 2>&1; {command}");
    let run = Run::of(case.command("sh").env("PATH", path).args(["-c", &script]));
    assert_eq!(run.code, Some(0), "$ {command}\n{}", run.stdout);
    let folder = case.path("").canonicalize().unwrap();
    run.stdout.replace(folder.to_str().unwrap(), SHOWN_FOLDER)
}

/// Another compiler or C library gives other counts and addresses.
fn require_the_guides_toolchain(case: &Case) {
    tool("qemu-aarch64");
    if !case.run_tool(tool(CROSS_COMPILER), "--version").stdout.contains("(Debian 12.") {
        missing("Debian 12's cross compiler");
    }
}

fn matches(shown: &str, printed: &str) -> bool {
    fn lines(text: &str) -> Vec<&str> {
        text.trim_end().lines().map(str::trim_end).collect()
    }
    fn lines_match(shown: &[&str], printed: &[&str]) -> bool {
        match shown.split_first() {
            None => printed.is_empty(),
            Some((&ELLIPSIS, rest)) => {
                (0..=printed.len()).any(|at| lines_match(rest, &printed[at..]))
            }
            Some((line, rest)) => printed.first() == Some(line) && lines_match(rest, &printed[1..]),
        }
    }
    lines_match(&lines(shown), &lines(printed))
}

#[test]
fn only_an_ellipsis_excuses_a_line() {
    let printed = "one\ntwo\nthree\n";
    for shown in ["one\ntwo\nthree", "...\nthree", "one\n...\nthree", "...\ntwo\n..."] {
        assert!(matches(shown, printed), "{shown}");
    }
    for shown in ["", "one\nthree", "one\ntwo", "...\ntwo", "...\nthree\n...\none\n..."] {
        assert!(!matches(shown, printed), "{shown}");
    }
}
