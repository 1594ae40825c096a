//! The packages that `packaging/make-packages` makes for AArch64, and their program under qemu-user.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use hwtrace_tests::damage::Specimen;
use hwtrace_tests::{Args, Case, Run, args, captures, missing, tool, workspace_root};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn packages() -> PathBuf {
    let folder = std::env::var_os("HWTRACE_PACKAGES");
    workspace_root().join(folder.unwrap_or_else(|| missing("the packages in HWTRACE_PACKAGES")))
}

fn deb() -> PathBuf {
    packages().join(format!("hwtrace_{VERSION}_arm64.deb"))
}

/// A file of the .deb, which is unpacked once for all tests.
fn installed(path: &str) -> PathBuf {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
        let root = PathBuf::from(concat!(env!("CARGO_TARGET_TMPDIR"), "/installed"));
        _ = fs::remove_dir_all(&root);
        Case::new().run_tool("dpkg-deb", args!["--extract", deb(), root]).success();
        root
    });
    // A test must skip before it starts the unpacking that others wait for.
    let _needs = (deb(), tool("dpkg-deb"));
    ROOT.join(path)
}

fn run_on_arm(case: &Case, line: impl Args) -> Run {
    let program = args!["-L", "/usr/aarch64-linux-gnu", installed("usr/bin/hwtrace")];
    case.run_tool(tool("qemu-aarch64"), [program.into(), line.into_args()].concat())
}

#[track_caller]
fn assert_as_native(case: &Case, line: impl Args) {
    let line = line.into_args();
    let (arm, native) =
        (run_on_arm(case, line.clone()).success(), Run::of(&mut case.hwtrace(line)));
    assert_eq!(arm.stderr, native.stderr, "{}", arm.command);
    assert!(arm.stdout_bytes == native.stdout_bytes, "the output differs: {}", arm.command);
}

fn assert_commands_as_native(specimen: Specimen) {
    let case = specimen.case();
    fs::create_dir_all(case.symfs()).unwrap();
    for command in specimen.commands() {
        assert_as_native(&case, format!("{command} --symfs symfs"));
    }
}

#[test]
fn coresight_gives_the_native_output() {
    assert_commands_as_native(Specimen::Etm4);
}

#[test]
fn spe_gives_the_native_output() {
    assert_commands_as_native(Specimen::Spe);
}

#[test]
fn ptt_gives_the_native_output() {
    assert_commands_as_native(Specimen::Ptt);
}

#[test]
fn real_programs_give_the_native_reports_on_several_threads() {
    let (case, folder) = (Case::new(), captures());
    for (name, command) in [("ete-small", "report --children"), ("spe-small", "mem")] {
        let input =
            args!["-i", folder.join(format!("{name}.data")), "--symfs", folder.join("symfs")];
        let command = format!("{command} -j 4 --unit-bytes 8192").into_args();
        assert_as_native(&case, [command, input.into()].concat());
    }
}

#[test]
fn the_packaged_plugins_load_and_decode() {
    let loading =
        args!["--no-builtin-plugins", "--plugin-dir", installed("usr/lib/hwtrace/plugins")];
    for specimen in [Specimen::Ete, Specimen::Spe, Specimen::Ptt] {
        let case = specimen.case();
        fs::create_dir_all(case.symfs()).unwrap();
        let arm = run_on_arm(&case, [&loading[..], &"report --symfs symfs".into_args()].concat());
        assert_eq!(arm.success().stdout, case.run("report").success().stdout);
    }
}

#[test]
fn a_c_plugin_builds_against_the_packaged_header_and_loads() {
    let (case, examples) = (Case::new(), installed("usr/share/doc/hwtrace/plugins/examples"));
    let files = args!["-I", installed("usr/include"), examples.join("c/acme_dma.c")];
    for (compiler, folder) in [("aarch64-linux-gnu-gcc", "arm"), ("cc", "native")] {
        fs::create_dir(case.path(folder)).unwrap();
        let flags = format!("-shared -fPIC -o {folder}/plugin.so").into_args();
        case.run_tool(tool(compiler), [&flags[..], &files].concat()).success();
    }
    fs::copy(examples.join("dma.data"), case.data()).unwrap();
    let native = case.run("--plugin-dir native export").success();
    assert_eq!(run_on_arm(&case, "--plugin-dir arm export").success().stdout, native.stdout);
}

#[test]
fn the_binaries_need_only_an_old_glibc() {
    let (case, readelf) = (Case::new(), tool("readelf"));
    for file in ["usr/bin/hwtrace", "usr/lib/hwtrace/plugins/libhwtrace_cs_etm.so"] {
        let needs = case.run_tool(&readelf, args!["-dV", installed(file)]).success().stdout;
        let versions = needs.split_whitespace().filter(|word| word.starts_with("GLIBC_"));
        assert_eq!(versions.max(), Some("GLIBC_2.17"), "{file}");
        assert!(!needs.contains("PATH)"), "{file} looks for libraries in the builder's folders");
    }
}

#[test]
fn the_tarball_has_everything() {
    let (case, name) = (Case::new(), format!("hwtrace-{VERSION}-aarch64-linux"));
    let tarball = packages().join(format!("{name}.tar.gz"));
    case.run_tool("tar", args!["-xzf", tarball, "--strip-components=1"]).success();
    for (path, text) in [
        ("include/hwtrace_plugin.h", "hwtrace_plugin"),
        ("share/bash-completion/completions/hwtrace", "--preset"),
        ("share/fish/vendor_completions.d/hwtrace.fish", "preset"),
        ("share/zsh/site-functions/_hwtrace", "--preset"),
        ("share/man/man1/hwtrace-record.1", "Examples:"),
        ("share/doc/hwtrace/LICENSE-MIT", "the hwtrace authors"),
        // The first is a crate's notice, and the second that of a C library inside a crate.
        ("share/doc/hwtrace/THIRD-PARTY-NOTICES", "\nring v"),
        ("share/doc/hwtrace/THIRD-PARTY-NOTICES", "COSEINC"),
    ] {
        assert!(case.read(path).contains(text), "{path} lacks {text:?}");
    }
    let count = |folder: PathBuf| folder.read_dir().unwrap().count();
    assert_eq!(count(case.path("share/hwtrace/configs")), count(workspace_root().join("configs")));
    assert_eq!(count(case.path("lib/hwtrace/plugins")), 3);
    let program = fs::read(case.path("bin/hwtrace")).unwrap();
    assert!(program == fs::read(installed("usr/bin/hwtrace")).unwrap());
}

#[test]
fn lintian_finds_no_fault() {
    let run = Case::new().run_tool(tool("lintian"), args!["--fail-on=error,warning", deb()]);
    assert_eq!(run.code, Some(0), "{}{}", run.stdout, run.stderr);
}
