//! Loading plugins, the vendors' examples, and what the host does about a plugin that misbehaves.

mod big_endian;
mod examples;
mod faulty;
mod formats;
mod kit;
mod loading;
mod riscv;

use std::path::PathBuf;

use hwtrace_tests::{Args, Case, args, workspace_root};

fn example(name: &str) -> PathBuf {
    workspace_root().join("plugins/examples").join(name)
}

/// Compiles C source into `folder` of the case, against the header in `include`.
fn compile(case: &Case, source: &str, include: PathBuf, folder: &str) {
    let source = case.write(format!("{folder}/plugin.c"), source);
    let flags =
        "-std=c11 -Wall -Werror -Wno-unused -fstack-clash-protection -shared -fPIC".into_args();
    let files = args!["-I", include, source, "-o", source.with_extension("so")];
    case.run_tool("cc", [flags, files.into()].concat()).success();
}

/// A case with the example capture, and in `plugins` the C example with each edit made.
fn edited_example(edits: &[(&str, &str)]) -> Case {
    let case = Case::new();
    std::fs::copy(example("dma.data"), case.data()).unwrap();
    add_edited_example(&case, edits, "plugins");
    case
}

fn add_edited_example(case: &Case, edits: &[(&str, &str)], folder: &str) {
    let source = std::fs::read_to_string(example("c/acme_dma.c")).unwrap();
    let edit = |source: String, &(old, new): &(&str, &str)| {
        assert!(source.contains(old), "the example lacks {old:?}");
        source.replacen(old, new, 1)
    };
    compile(
        case,
        &edits.iter().fold(source, edit),
        workspace_root().join("plugin-api/include"),
        folder,
    );
}
