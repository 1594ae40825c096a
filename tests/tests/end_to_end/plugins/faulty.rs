//! The C example, broken in one way at a time.

use super::{edited_example, example};

const PLAN: &str = "sources - 1, 0}";
const TABLE: &str = "out->table(out->state, &table);";
const ROWS: &str =
    "sink->rows(sink->state, &(Hwtrace_Rows){at.chunk, count, {wanted, wanted_count}});";

#[test]
fn each_broken_rule_fails_the_job_with_its_name() {
    let faults = [
        ("report", PLAN, "sources, 0}", "a unit outside its sources"),
        ("report", "min(at + step, len)", "len + 1", "a unit outside its sources or chunks"),
        ("report", "(Hwtrace_Rows){at.chunk,", "(Hwtrace_Rows){99,", "rows of an unknown chunk"),
        ("report", "{cells[i], count}", "{cells[i], count - 1}", "a column of another length"),
        ("report", "{wanted, wanted_count}", "{wanted, 0}", "another number of columns"),
        (
            "report",
            ROWS,
            "sink->steps(sink->state, (Hwtrace_Slice_Step){&(Hwtrace_Step){0}, 1});",
            "flow that was not asked for",
        ),
        (
            "report",
            "Hwtrace_ColumnType_ENUM",
            "Hwtrace_ColumnType_TEXT",
            "texts that are longer than",
        ),
        ("report", ROWS, &format!("for (;;) {ROWS}"), "makes no progress"),
        ("report", "at += step)", "at += 0)", "makes no progress"),
        ("report", TABLE, &format!("for (;;) {TABLE}"), "makes no progress"),
        ("report", "    if (starts_queue(trace, chunk))", "for (;;)", "makes no progress"),
        ("report", ROWS, "exit(0);", "it called `exit`"),
        ("report", ROWS, "*(volatile int *)8 = 1;", "crashed with a segmentation fault"),
        (
            "report",
            ROWS,
            "if (count) pass_rows(reader, at, count, sink);",
            "crashed with a segmentation fault",
        ),
        (
            "report",
            "  *session =",
            "abort(); *session =",
            "perf.data: plugin acme-dma: it crashed with an abort",
        ),
        (
            "report --time-limit 0.3",
            ROWS,
            "for (;;);",
            "still at work after the time limit of 300ms",
        ),
        ("dump", "text, used}", "text, used - 1}", "lengths do not add up"),
        (
            "report",
            r#".argument = HWTRACE_STR("bytes")"#,
            r#".argument = HWTRACE_STR("bytez")"#,
            "unknown column `bytez`",
        ),
        (
            "report",
            r#"HWTRACE_STR("channel"),"#,
            r#"HWTRACE_STR("bytes"),"#,
            "`bytes` is declared twice",
        ),
    ];
    for (command, old, new, fault) in faults {
        let case = edited_example(&[(old, new)]);
        case.run(format!("--plugin-dir plugins {command} -o out"))
            .exits(1)
            .says("plugin acme-dma: ")
            .says(fault);
        let left: Vec<_> = case.path("").read_dir().unwrap().collect();
        assert_eq!(left.len(), 2, "{fault}: {left:?}");
    }
}

#[test]
fn made_up_ids_in_flow_are_refused() {
    let context = |id| {
        format!("sink->event(sink->state, &(Hwtrace_Event){{Hwtrace_EventKind_CONTEXT, {id}, 0}});")
    };
    let step = "sink->steps(sink->state, (Hwtrace_Slice_Step){&(Hwtrace_Step){6}, 1});";
    let faults = [
        (context(77), "an unknown context"),
        (step.to_owned(), "steps before any context"),
        (context(0) + step, "a block that it never defined"),
    ];
    for (calls, fault) in faults {
        let case =
            edited_example(&[("Hwtrace_OFFERS_PACKETS", "Hwtrace_OFFERS_FLOW"), (ROWS, &calls)]);
        case.run("--plugin-dir plugins report").exits(1).says(fault);
    }
}

#[test]
fn check_finds_a_result_that_depends_on_the_units() {
    let case = edited_example(&[(
        "(request->unit_bytes / RECORD_BYTES + 1) * RECORD_BYTES",
        "request->unit_bytes",
    )]);
    case.run("plugins check plugins/plugin.so -i perf.data")
        .exits(1)
        .prints("FAILED  table records changes with -j 1 --unit-bytes 4099");
}

#[test]
fn check_finds_a_plugin_that_ignores_the_columns_asked_for() {
    edited_example(&[("reader->request.columns.items[i]", "i")])
        .run("plugins check plugins/plugin.so -i perf.data")
        .exits(1)
        .prints("FAILED  table records changes when only some columns are asked for");
}

#[test]
fn a_silent_plugin_is_named_while_it_hangs() {
    edited_example(&[(ROWS, "for (;;);")])
        .run("--plugin-dir plugins --patience 100ms report --time-limit 1")
        .exits(1)
        .says("perf.data: plugin acme-dma: it has not answered for 100ms");
}

#[test]
fn a_fault_in_a_batch_costs_only_its_job() {
    let faults = [
        (
            "*(volatile int *)8 = 1;",
            "",
            "bad.data: plugin acme-dma: it crashed with a segmentation",
        ),
        (&format!("for (;;) {ROWS}"), "", "bad.data: plugin acme-dma: it keeps returning output"),
        ("for (;;);", "--time-limit 2", "bad.data: plugin acme-dma: still at work"),
        ("for (;;);", "--patience 100ms", "bad.data: plugin acme-dma: it has not answered for 2s"),
        ("_Exit(0);", "", "its process ended early"),
    ];
    for (fault, flags, reason) in faults {
        let on_mark = format!("if (reader->trace->info.items[7]) {{ {fault} }} {ROWS}");
        let case = edited_example(&[
            (ROWS, &on_mark),
            ("field(trace->info.items, TIME)", "*trace->info.items"),
        ]);
        let mut data = std::fs::read(example("dma.data")).unwrap();
        (0..8).for_each(|number| _ = case.write(format!("in/{number}x.data"), &data));
        // This marks the top byte of the word that follows the type in `AUXTRACE_INFO`.
        let info = [1000_u64, 1].map(u64::to_le_bytes).concat();
        let place = data.windows(info.len()).position(|bytes| bytes == info).unwrap();
        data[place + 15] = 1;
        ["3bad", "5bad"].iter().for_each(|name| _ = case.write(format!("in/{name}.data"), &data));
        case.write(
            "job.toml",
            "input = 'in/*'\noutput = { command = 'export', path = 'out/{stem}.csv' }",
        );
        case.run(format!("--plugin-dir plugins -j 3 batch job.toml {flags}"))
            .exits(3)
            .prints(reason)
            .says("2 of 10 jobs failed");
        (0..8).for_each(|it| assert_eq!(case.read(format!("out/{it}x.csv")).lines().count(), 601));
        // The stamps' folder is the only other entry.
        assert_eq!(case.path("out").read_dir().unwrap().count(), 9, "{fault}");
    }
}
