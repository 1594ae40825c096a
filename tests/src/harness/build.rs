//! Finds the product, built in the same profile as the tests.

use std::env;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

struct Product {
    binary: PathBuf,
    plugin_dir: PathBuf,
}

static PRODUCT: LazyLock<Product> = LazyLock::new(build);

/// The `hwtrace` executable, up to date.
pub fn binary() -> &'static Path {
    &PRODUCT.binary
}

/// A folder that holds the bundled plugins as shared libraries, and nothing else.
pub fn plugin_dir() -> &'static Path {
    &PRODUCT.plugin_dir
}

/// The checkout in which this crate was compiled. After copying a target folder from another, touch
/// this file, or the tests will build and run that checkout.
pub fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is inside the workspace")
}

/// Cargo builds neither another package's binary nor its shared libraries for a test, so ask it to.
fn build() -> Product {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(workspace_root());
    // Cargo describes this package to its tests in these variables. The build script of `ring` runs
    // again when they change, and then all that depends on it is built again.
    let describes_us = |name: &str| {
        name.starts_with("CARGO_PKG_") || ["CARGO_MANIFEST_DIR", "OUT_DIR"].contains(&name)
    };
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_us)) {
        cargo.env_remove(name);
    }
    cargo.args(["build", "--message-format=json-render-diagnostics", "--profile", &profile()]);
    // With examples, Cargo picks the same features as for the tests, and so reuses their build.
    cargo.args(["--workspace", "--lib", "--bin", "hwtrace", "--examples"]);
    let output = cargo.output().expect("cargo should start");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let messages: Vec<Value> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().flatten().collect();
    let binary = messages.iter().filter_map(|message| message["executable"].as_str());
    let binary = binary.map(PathBuf::from).find(|path| path.ends_with("hwtrace"));
    let binary = binary.expect("cargo should build hwtrace");

    let plugin_dir = binary.with_file_name("bundled-plugins");
    fs::create_dir_all(&plugin_dir).expect("the target folder should be writable");
    for plugin in ["cs_etm", "arm_spe", "hisi_ptt"] {
        let name =
            format!("{}hwtrace_{plugin}{}", env::consts::DLL_PREFIX, env::consts::DLL_SUFFIX);
        if let Err(error) = symlink(Path::new("..").join(&name), plugin_dir.join(&name)) {
            assert_eq!(error.kind(), ErrorKind::AlreadyExists, "cannot link {name}: {error}");
        }
    }
    Product { binary, plugin_dir }
}

/// This executable is `PROFILE/NAME` or `PROFILE/deps/NAME`.
fn profile() -> String {
    let executable = env::current_exe().expect("the executable should have a path");
    let mut folders = executable.iter().rev().skip(1).map(|name| name.to_string_lossy());
    match folders.find(|name| name != "deps").as_deref() {
        None | Some("debug") => "dev".into(),
        Some(name) => name.into(),
    }
}
