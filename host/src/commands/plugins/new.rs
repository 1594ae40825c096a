//! `hwtrace plugins new`: a crate to start from, with a copy of the API and a capture to try it on.

use std::path::{Path, PathBuf};

use clap::Args;
use hwtrace_api::{Error, Outcome, Result, WrappedCapture};

/// A file of `new-plugin`. Each is a link to the original, which `cargo package` follows.
macro_rules! template {
    ($($part:literal),*) => {
        include_str!(concat!("../../../new-plugin/", $($part),*))
    };
}

macro_rules! api_sources {
    ($($name:literal)*) => {
        [$((concat!("api/src/", $name, ".rs"), template!("api/src/", $name, ".rs"))),*]
    };
}

const API_SOURCES: &[(&str, &str)] = &api_sources!(
    "block_map" "callbacks" "data_source" "decoder" "descriptor" "elf_importer" "flow" "formatter"
    "glossary" "host_panic" "importer" "instruction_set" "lib" "output" "plugin" "pmu" "recorder"
    "schema" "slice" "status" "text_lines" "trace" "unit" "writer"
);

#[derive(Args)]
pub struct NewFlags {
    /// The folder to make, whose name is the plugin's; with _ for -, it is the PMU's too
    #[arg(value_name = "NAME")]
    folder: PathBuf,
}

pub fn run(NewFlags { folder }: NewFlags) -> Result<Outcome> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    if !name.starts_with(|it: char| it.is_ascii_lowercase()) || !name.bytes().all(is_allowed) {
        let rule = "a plugin's name is a lower-case letter, and then letters, digits, - and _";
        return Err(Error::Usage(rule.to_owned()));
    }
    let (pmu, place) = (name.replace('-', "_"), folder.display());
    write_crate(&folder, name, &pmu).map_err(Error::io(format_args!("cannot create {place}")))?;
    let next = format!(
        "made {place}; in it, run `cargo build --release`, and then \
         `hwtrace plugins check target/release/lib{pmu}.so -i sample.data`"
    );
    Ok(Outcome { notes: vec![next], ..Outcome::default() })
}

fn write_crate(folder: &Path, name: &str, pmu: &str) -> std::io::Result<()> {
    let rename =
        |text: &str| text.replace("acme_dma", pmu).replace("\"acme-dma\"", &format!("{name:?}"));
    let manifest = rename(template!("manifest.toml"))
        .replace("api = \"1\"", "api = { path = \"api\" }")
        .replace("license = \"MIT OR Apache-2.0\"\n", "");
    let api_manifest = template!("api/manifest.toml")
        .replace("edition.workspace = true", "edition = \"2024\"")
        .replace(
            "license.workspace = true",
            concat!("license = \"", env!("CARGO_PKG_LICENSE"), "\""),
        )
        .replace("rust-version.workspace = true\n", "")
        .replace("[lints]\nworkspace = true\n\n", "");
    let source = rename(template!("src/lib.rs"));
    let own = [
        ("Cargo.toml", manifest.as_str()),
        ("src/lib.rs", &source),
        (".gitignore", "/target\n"),
        ("api/Cargo.toml", &api_manifest),
        ("api/include/hwtrace_plugin.h", template!("api/include/hwtrace_plugin.h")),
        ("api/LICENSE-APACHE", include_str!("../../../LICENSE-APACHE")),
        ("api/LICENSE-MIT", include_str!("../../../LICENSE-MIT")),
    ];
    std::fs::create_dir(folder)?;
    for (path, text) in own.iter().chain(API_SOURCES) {
        let path = folder.join(path);
        std::fs::create_dir_all(path.with_file_name(""))?;
        std::fs::write(path, text)?;
    }
    std::fs::write(folder.join("sample.data"), sample(pmu).to_bytes())
}

/// A capture in the example's format, in which each record is a time and the fields of a transfer.
fn sample(pmu: &str) -> WrappedCapture {
    let transfer = |it: u64| [1000 + it, it << 12 | 64 << 32 | (it % 3) << 48 | (it % 2) << 56];
    let buffers = vec![(0..100).flat_map(transfer).flat_map(u64::to_le_bytes).collect()];
    WrappedCapture {
        pmu: format!("{pmu}0"),
        info_type: 1000,
        info: vec![1],
        maps: Vec::new(),
        buffers,
    }
}
