//! Which plugins load, and which one gets a trace.

use hwtrace_tests::{Case, args, hwtrace, plugin_dir};

use super::{add_edited_example, compile, edited_example};

#[test]
fn a_loaded_plugin_replaces_the_built_in_one() {
    hwtrace("plugins").success().prints("cs-etm 0.1.0 (built in)").prints("arm_spe*");
    let loaded = hwtrace(args!["--plugin-dir", plugin_dir(), "plugins"]).success();
    assert_eq!(
        (loaded.stdout.matches(".so)").count(), loaded.stdout.matches("built in").count()),
        (3, 0)
    );
}

#[test]
fn a_pmu_that_no_plugin_claims_is_one_line() {
    let run = hwtrace("--no-builtin-plugins report --demo")
        .exits(1)
        .says("no plugin decodes the cs_etm trace")
        .says("--plugin-dir");
    assert_eq!(run.stderr.lines().count(), 1);
}

#[test]
fn each_unusable_file_is_named_in_one_line_and_skipped() {
    let case = edited_example(&[(
        r#".api_requirement = HWTRACE_STR("1")"#,
        r#".api_requirement = HWTRACE_STR("2")"#,
    )]);
    add_edited_example(&case, &[("decoder/1", "decoder/9")], "future");
    compile(&case, "int nothing;", case.path(""), "other");
    case.write(
        "other/text.so",
        "This is not a shared library, though its name says so. It is text.",
    );
    let run = case
        .run("--plugin-dir plugins --plugin-dir future --plugin-dir other report --demo")
        .success();
    let reasons =
        ["needs plugin API 2", "has no decoder/1", "not an hwtrace plugin", "not a library"];
    assert_eq!(run.stderr.lines().count(), reasons.len());
    for (line, reason) in run.stderr.lines().zip(reasons) {
        assert!(line.starts_with("hwtrace: skipped ") && line.contains(reason), "{line}");
    }
}

#[test]
fn a_null_function_is_named_when_the_plugin_loads() {
    for (entry, name) in
        [(".open = open_session,", "open"), (", .free_session = free", "free_session")]
    {
        let case = edited_example(&[(entry, "")]);
        let fault = format!("acme-dma leaves `{name}` null in its table of decoder/1");
        case.run("--plugin-dir plugins report").exits(1).says(&fault);
        case.run("plugins check plugins/plugin.so -i perf.data").exits(1).says(&fault);
    }
}

#[test]
fn a_library_with_a_version_in_its_name_loads_once() {
    let case = edited_example(&[]);
    std::fs::rename(case.path("plugins/plugin.so"), case.path("plugins/liba.so.1.2")).unwrap();
    case.write("plugins/liba.so.debug", "");
    case.run("--plugin-dir plugins plugins").success().prints("liba.so.1.2)");
    std::os::unix::fs::symlink("liba.so.1.2", case.path("plugins/liba.so")).unwrap();
    assert_eq!(case.run("--plugin-dir plugins plugins").success().prints("liba.so)").stderr, "");
}

#[test]
fn only_named_folders_are_loaded() {
    let case = edited_example(&[]);
    case.run("report").exits(1).says("no plugin decodes the acme_dma0 trace");
    std::fs::copy(case.path("plugins/plugin.so"), case.path("here.so")).unwrap();
    let with_path =
        |path| hwtrace_tests::Run::of(case.hwtrace("report").env("HWTRACE_PLUGIN_PATH", path));
    with_path(":").exits(1);
    with_path(":plugins").success();
    Case::new()
        .run("--plugin-dir none plugins")
        .exits(2)
        .says("cannot read the plugin folder none");
}

#[test]
fn the_closest_pattern_wins_a_dispute_and_the_choice_is_shown() {
    let case = edited_example(&[]);
    add_edited_example(&case, &[("acme-dma", "a-general"), ("acme_dma*", "acme*")], "general");
    let both = "--plugin-dir general --plugin-dir plugins info";
    case.run(both)
        .success()
        .says("acme-dma decodes the acme_dma0 trace, which a-general also claims")
        .prints("acme-dma 1.0.0");
    case.run(format!("{both} --plugin a-general")).success().prints("a-general 1.0.0");
}

#[test]
fn a_plugin_gets_only_the_last_value_of_an_option() {
    let declared = r#"static const Hwtrace_OptionSpec options[] = {{HWTRACE_STR("word"), HWTRACE_STR("Any"), Hwtrace_OptionType_TEXT}};
        static const Hwtrace_Str pmus"#;
    let case = super::edited_example(&[
        ("static const Hwtrace_Str pmus", declared),
        (".open =", ".options = HWTRACE_SLICE(options), .open ="),
        (
            "  *session =",
            "if (trace->options.len == 1) return fail(failure, trace->options.items[0].value);\n*session =",
        ),
    ]);
    let table = "[plugins.acme-dma]\nword = 'table'";
    case.write("table.toml", table);
    case.write(
        "list.toml",
        format!("plugin_option = ['acme-dma.word=a', 'acme-dma.word=list']\n{table}"),
    );
    let typed = "--plugin-option acme-dma.word=b --plugin-option acme-dma.word=typed";
    for (flags, word) in [
        (typed, "typed"),
        ("--config table.toml", "table"),
        ("--config list.toml", "list"),
        (&format!("--config list.toml {typed}"), "typed"),
    ] {
        case.run(format!("--plugin-dir plugins report {flags}")).says(&format!("acme-dma: {word}"));
    }
}

#[test]
fn what_a_later_api_may_add_does_not_stop_a_plugin() {
    let tagged =
        r#"&decoder_table, .layout = "not abi_stable's"}, {.id = HWTRACE_STR("layout/other")}"#;
    edited_example(&[("Hwtrace_ColumnType_ENUM", "77"), ("&decoder_table}", tagged)])
        .run("--plugin-dir plugins export")
        .success()
        .prints("1000000500,0x80001000,128,1,0x1\n");
}
