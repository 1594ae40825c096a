//! The public library, used as another program would use it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use hwtrace_api::{
    Advance, C2cOptions, Capture, Content, CountsFormat, Error, Filters, Host, InfoOptions,
    MemOptions, Monitor, Options, Output, Part, Question, ReportOptions, Summary, SummaryFormat,
    TableFormat, TableOptions, Tuning, Value, Work,
};
use hwtrace_tests::Case;
use hwtrace_tests::damage::Specimen;
use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::Walk;
use hwtrace_tests::ptt::{Format, Traffic};

fn options(case: &Case) -> Options {
    let mut options = Options::default();
    options.code.symfs = Some(case.symfs()).filter(|folder| folder.exists());
    options
}

fn open_with(host: &Host, case: &Case) -> Capture {
    host.open(case.data(), options(case)).unwrap()
}

fn open(case: &Case) -> Capture {
    open_with(&Host::new(), case)
}

fn report_by(capture: &Capture, key: &str) -> Summary {
    let options = ReportOptions { sort: vec![key.to_owned()], ..ReportOptions::default() };
    capture.report(&options).unwrap().value
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value:?} is not a count"))
}

fn total(summary: &Summary, name: &str) -> u64 {
    number(summary.total(name).unwrap_or_else(|| panic!("no {name} in {:?}", summary.totals)))
}

fn instructions(capture: &Capture) -> u64 {
    total(&report_by(capture, "symbol"), "instructions")
}

fn table_options(name: Option<&str>, columns: &[&str]) -> TableOptions {
    let columns = columns.iter().map(ToString::to_string).collect();
    TableOptions { name: name.map(String::from), columns, part: None }
}

fn rows(capture: &Capture, options: &TableOptions) -> Vec<Vec<Value>> {
    let mut all = Vec::new();
    let answer = capture.table(options, |rows| {
        let columns = Vec::from_iter(rows.columns.iter().map(|it| Vec::from_iter(it.values())));
        all.extend((0..rows.len).map(|row| columns.iter().map(|it| it[row].clone()).collect()));
        Ok(())
    });
    answer.unwrap();
    all
}

/// Each block's time, thread, address and number of instructions, in the order of delivery.
fn blocks(capture: &Capture) -> Vec<(Option<u64>, u32, u64, u64)> {
    let mut all = Vec::new();
    let answer = capture.blocks(|run| {
        let (time, tid) = (run.time, run.context.tid);
        all.extend(run.blocks().map(|(it, _)| (time, tid, it.start, it.instructions.into())));
        Ok(())
    });
    answer.unwrap();
    all
}

fn folded_instructions(capture: &Capture) -> u64 {
    let sums = capture.fold_blocks(0, |sum, run| {
        *sum += run.blocks().map(|(block, _)| u64::from(block.instructions)).sum::<u64>();
    });
    sums.unwrap().value.iter().sum()
}

#[test]
fn report_and_info_say_that_all_of_a_sound_capture_decoded() {
    for specimen in Specimen::ALL {
        let case = specimen.case();
        let capture = open(&case);
        let report = capture.report(&ReportOptions::default()).unwrap();
        assert!(!report.value.sections[0].rows.is_empty(), "{specimen:?}");
        assert_eq!(report.health.decoded_percent(), Some(100.0), "{specimen:?}");
        assert!(!report.outcome.incomplete);
        let info = capture.info(&InfoOptions::default()).unwrap();
        assert_eq!(total(&info.value, "trace_bytes"), report.health.traces[0].bytes);
    }
}

#[test]
fn missing_code_is_a_loss_that_names_the_file_and_that_max_loss_refuses() {
    let case = Specimen::Ete.case();
    std::fs::remove_file(case.symfs().join("prog")).unwrap();
    let info = open(&case).info(&InfoOptions::default()).unwrap();
    let loss = info.health.losses().next().unwrap();
    assert_eq!((loss.kind, loss.file.as_deref()), ("no_code", Some("/prog")));
    assert!(info.outcome.consulted.contains(&case.symfs().join("prog")));

    let strict = Options { max_loss: Some(1.0), ..options(&case) };
    let refused = Host::new().open(case.data(), strict).unwrap().info(&InfoOptions::default());
    assert!(matches!(refused, Err(Error::Input(message)) if message.contains("/prog")));
}

#[test]
fn mem_and_c2c_count_the_sampled_accesses() {
    let case = Specimen::Spe.case();
    let capture = open(&case);
    // Each of two CPUs has two loads and two stores, all in the line at 0x1000.
    let by_access = MemOptions { sort: vec!["access".to_owned()], ..MemOptions::default() };
    let mem = capture.mem(&by_access).unwrap().value;
    let section = &mem.sections[0];
    let records = section.names().position(|name| name == "records").unwrap();
    let counts = section.rows.iter().map(|row| (row[0].to_string(), number(&row[records])));
    assert_eq!(BTreeMap::from_iter(counts), [("load".into(), 4), ("store".into(), 4)].into());

    let c2c = capture.c2c(&C2cOptions::default()).unwrap().value;
    let lines = &c2c.sections.iter().find(|section| section.primary).unwrap().rows;
    assert!(matches!(&lines[..], [line] if line.contains(&Value::Hex(0x1000))), "{lines:?}");
}

#[test]
fn a_table_has_the_columns_that_were_asked_for_and_the_rows_that_pass() {
    let case = Specimen::Spe.case();
    let mut capture = open(&case);
    let options = table_options(None, &["cpu", "op", "pc"]);
    let fields = capture.table(&options, |_| Ok(())).unwrap().value;
    assert_eq!(Vec::from_iter(fields.iter().map(|it| it.name.as_str())), options.columns);
    assert_eq!(rows(&capture, &options).len(), 16);

    capture.set_filters(Filters { condition: Some("op == store".into()), ..Filters::default() });
    let store =
        |cpu: u64| [cpu.into(), "store".into(), Value::Hex(Specimen::program().address + 4)];
    assert_eq!(rows(&capture, &options), [0, 0, 1, 1].map(store));
}

#[test]
fn blocks_add_up_to_the_report_and_come_in_order_of_time() {
    for specimen in [Specimen::Ete, Specimen::Etm4] {
        let case = specimen.case();
        let capture = open(&case);
        let (blocks, expected) = (blocks(&capture), instructions(&capture));
        assert_eq!(blocks.iter().map(|&(.., count)| count).sum::<u64>(), expected);
        assert!(blocks.is_sorted_by_key(|&(time, ..)| time));
        assert_eq!(folded_instructions(&capture), expected);
    }
}

#[test]
fn a_panic_in_the_callers_code_unwinds_to_the_caller() {
    let case = Specimen::Ete.case();
    let capture = open(&case);
    let fail = || std::panic::resume_unwind(Box::new(7));
    let runs: [&dyn Fn(); 2] =
        [&|| _ = capture.blocks(|_| fail()), &|| _ = capture.fold_blocks((), |(), _| _ = fail())];
    for run in runs {
        let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&7));
    }
}

#[test]
fn a_block_leads_to_its_binary_and_its_function() {
    let case = Specimen::Ete.case();
    let (capture, mut counts) = (open(&case), BTreeMap::new());
    let answer = capture.blocks(|run| {
        for (block, _) in run.blocks() {
            let symbol = run.mapping(&block).unwrap().symbol(block.start).unwrap();
            *counts.entry(symbol.name.to_string()).or_default() += u64::from(block.instructions);
        }
        Ok(())
    });
    answer.unwrap();
    let report = report_by(&capture, "symbol");
    let expected = report.sections[0].rows.iter().map(|row| (row[0].to_string(), number(&row[1])));
    assert_eq!(counts, BTreeMap::from_iter(expected));
}

#[test]
fn filters_apply_to_every_question_until_they_are_replaced() {
    let case = Specimen::Etm4.case();
    let mut capture = open(&case);
    let (all, threads) = (instructions(&capture), report_by(&capture, "tid"));
    assert_eq!(threads.sections[0].rows.len(), 2);
    for row in &threads.sections[0].rows {
        let (tid, expected) = (number(&row[0]) as u32, number(&row[1]));
        capture.set_filters(Filters { tid: vec![tid], ..Filters::default() });
        assert_eq!((instructions(&capture), folded_instructions(&capture)), (expected, expected));
        assert!(blocks(&capture).iter().all(|&(_, own, ..)| own == tid));
    }
    capture.set_filters(Filters::default());
    assert_eq!(instructions(&capture), all);
}

#[test]
fn no_answer_depends_on_the_tuning() {
    for specimen in Specimen::ALL {
        let case = specimen.case();
        let answers = |tuning| {
            let mut host = Host::new();
            host.tuning = tuning;
            let capture = open_with(&host, &case);
            let report = capture.report(&ReportOptions::default()).unwrap();
            let has_flow = matches!(specimen, Specimen::Ete | Specimen::Etm4);
            let rows = rows(&capture, &table_options(None, &[]));
            (format!("{report:?}"), rows, has_flow.then(|| blocks(&capture)))
        };
        let expected = answers(Tuning::default());
        for (threads, unit_bytes, batch_len) in
            [(1, Some(64), 1), (7, Some(16), 3), (64, None, 4096), (0, None, 0), (2, Some(0), 1)]
        {
            let tuning = Tuning { threads, unit_bytes, batch_len };
            assert!(answers(tuning) == expected, "{specimen:?}, {tuning:?}");
        }
    }
}

/// Asserts that `count` parts, each on its own number of threads, are the whole. It returns how many
/// of them have rows.
fn parts_with_rows(case: &Case, options: &Options, table: &TableOptions, count: u32) -> usize {
    let (mut host, mut parts) = (Host::new(), Vec::new());
    let whole = host.open(case.data(), options.clone()).unwrap();
    for index in 0..count {
        host.tuning.threads = 1 + index as usize % 3;
        let table = TableOptions { part: Part::new(index, count), ..table.clone() };
        parts.push(rows(&host.reopen(&whole, options.clone()).unwrap(), &table));
    }
    let expected = rows(&whole, table);
    assert!(!expected.is_empty() && parts.concat() == expected, "{count} parts of {table:?}");
    parts.iter().filter(|rows| !rows.is_empty()).count()
}

/// As a specimen, but each source has many sync points to be cut at, and TLPs go both ways.
fn case_to_cut(specimen: Specimen) -> Case {
    let setup = match specimen {
        Specimen::Ete => Specimen::ete(),
        Specimen::Etm4 => Specimen::etm4(),
        Specimen::Spe => return specimen.case(),
        Specimen::Ptt => {
            let case = Case::new();
            Traffic::new(1).record(Format::Dw4, 500, &case.data()).unwrap();
            return case;
        }
    };
    let (case, recorder) = (Case::new(), Recorder::new(setup));
    let (chunk_bytes, sync_bytes, timestamp_bytes, instruction_limit) = (500, 100, 30, 5000);
    let walks = [1, 2].map(|seed| Walk::new("prog", Specimen::program(), seed));
    Recorder { chunk_bytes, sync_bytes, timestamp_bytes, instruction_limit, ..recorder }
        .capture(&case, &[&walks[0], &walks[1]]);
    case
}

#[test]
fn the_parts_of_a_table_are_the_whole() {
    for specimen in Specimen::ALL {
        let case = case_to_cut(specimen);
        let tables: &[_] = match specimen {
            Specimen::Ete | Specimen::Etm4 => &["ranges", "branches", "transfers"],
            Specimen::Spe => &["records"],
            Specimen::Ptt => &["records", "transactions"],
        };
        for name in tables {
            let table = table_options(Some(name), &["+cpu", "tid"]);
            let with_rows =
                [2, 5, 41].map(|it| parts_with_rows(&case, &options(&case), &table, it));
            assert!(with_rows[2] > 1, "{specimen:?} was not cut");
        }
    }
}

#[test]
fn parts_are_the_whole_under_filters_and_where_they_cannot_be_cut() {
    let case = case_to_cut(Specimen::Etm4);
    let transfers = table_options(Some("transfers"), &["+time"]);
    let mut filtered = options(&case);
    filtered.filters.cpu = vec![1..=1];
    filtered.filters.time = vec!["20%-90%".parse().unwrap()];
    filtered.filters.condition = Some("kind != jump".into());
    assert!(parts_with_rows(&case, &filtered, &transfers, 17) > 1);

    let strict = Options { max_loss: Some(0.0), ..options(&case) };
    assert_eq!(parts_with_rows(&case, &strict, &transfers, 3), 1);
    for table in [table_options(Some("calls"), &[]), table_options(Some("branches"), &["depth"])] {
        assert_eq!(parts_with_rows(&case, &options(&case), &table, 3), 1);
    }
}

#[test]
fn a_monitor_can_cancel_a_decode_and_a_merge() {
    struct Cancel;

    impl Monitor for Cancel {
        fn may_go_on(&self) -> hwtrace_api::Result<()> {
            Err(Error::Caller("cancelled".into()))
        }
    }

    let case = Specimen::Ete.case();
    let (capture, mut host) = (open(&case), Host::new());
    host.monitor = Arc::new(Cancel);
    let cancelled = host.reopen(&capture, options(&case)).unwrap();
    assert!(matches!(cancelled.report(&ReportOptions::default()), Err(Error::Caller(_))));
    // A table's columns take no decode, and the first capture keeps its own monitor.
    assert_eq!(cancelled.fields(&table_options(None, &["time"])).unwrap()[0].name, "time");
    let stored = Content::Counts { format: CountsFormat::Stored, binary: None };
    capture.write(&[Output::new(stored, case.path("once.counts"))]).unwrap();
    let merged = host.merge(&[case.path("once.counts"), case.data()], &options(&case));
    assert!(matches!(merged, Err(Error::Caller(_))));
}

/// The size of each piece of work, and how much of it was reported done.
#[derive(Default)]
struct ProgressLog(Mutex<Vec<(u64, u64)>>);

impl Monitor for ProgressLog {
    fn start(&self, work: Work) -> Advance<'_> {
        let (Work::Bytes(size) | Work::Captures(size)) = work;
        let mut log = self.0.lock().unwrap();
        let index = log.len();
        log.push((size, 0));
        Box::new(move |done| self.0.lock().unwrap()[index].1 += done)
    }
}

#[test]
fn a_monitor_sees_each_decode_reach_its_end() {
    let (case, log) = (Specimen::Spe.case(), Arc::new(ProgressLog::default()));
    let mut host = Host::new();
    (host.monitor, host.tuning.unit_bytes) = (log.clone(), Some(64));
    let health = open_with(&host, &case).report(&ReportOptions::default()).unwrap().health;
    let log = log.0.lock().unwrap();
    assert!(log.iter().all(|(size, done)| size == done), "{log:?}");
    assert_eq!(log.last().unwrap().0, health.traces[0].bytes);
}

#[test]
fn write_makes_all_of_its_files_or_leaves_the_old_ones() {
    let case = Specimen::Ete.case();
    let capture = open(&case);
    let json = Content::Summary(Question::Report(ReportOptions::default()), SummaryFormat::Json);
    let csv = |column| Content::Table(table_options(Some("ranges"), &[column]), TableFormat::Csv);
    let write = |column| {
        let report = Output::new(json.clone(), case.path("report.json"));
        capture.write(&[report, Output::new(csv(column), case.path("ranges.csv"))])
    };
    case.write("report.json", "old");
    assert!(write("no_such_column").is_err_and(|error| error.is_usage()));
    assert_eq!(case.read("report.json"), "old");
    assert!(!case.path("ranges.csv").exists());

    write("instructions").unwrap();
    let report: serde_json::Value = serde_json::from_str(&case.read("report.json")).unwrap();
    let ranges = case.read("ranges.csv");
    let sum: u64 = ranges.lines().skip(1).map(|line| line.parse::<u64>().unwrap()).sum();
    assert_eq!(report["totals"]["instructions"], sum);
    assert_eq!(sum, instructions(&capture));
}

#[test]
fn merge_adds_captures_to_stored_counts_and_reports_what_it_left_out() {
    let case = Specimen::Ete.case();
    let stored = Content::Counts { format: CountsFormat::Stored, binary: None };
    open(&case).write(&[Output::new(stored, case.path("once.counts"))]).unwrap();
    let merge = |inputs: &[&str]| {
        let inputs = Vec::from_iter(inputs.iter().map(|name| case.path(name)));
        let mut merged = Host::new().merge(&inputs, &options(&case)).unwrap();
        merged.write(CountsFormat::Bolt, None, Some(&case.path("out.txt"))).unwrap();
        let profile = case.read("out.txt");
        let counts = profile.lines().map(|line| line.split(' ').nth(3).unwrap().parse().unwrap());
        (Vec::<u64>::from_iter(counts), merged.into_outcome().incomplete)
    };
    let (once, _) = merge(&["perf.data"]);
    assert!(!once.is_empty());
    let twice = once.iter().map(|count| 2 * count).collect();
    assert_eq!(merge(&["perf.data", "once.counts"]), (twice, false));
    case.write("junk", "not a capture");
    assert_eq!(merge(&["once.counts", "junk"]), (once, true));
}

#[test]
fn an_archive_decodes_alone_whatever_the_filters_were() {
    let case = Specimen::Ete.case();
    let mut capture = open(&case);
    let expected = instructions(&capture);
    capture.set_filters(Filters { tid: vec![u32::MAX - 1], ..Filters::default() });
    let outcome = capture.archive(&case.path("bundle.tar")).unwrap();
    assert!(outcome.notes.iter().any(|note| note.contains("/prog")), "{:?}", outcome.notes);
    std::fs::remove_dir_all(case.symfs()).unwrap();
    case.run_tool("tar", "xf bundle.tar").success();
    let unpacked = Host::new().open(case.path("bundle"), Options::default()).unwrap();
    assert_eq!(instructions(&unpacked), expected);
}

#[test]
fn an_error_says_by_its_type_whether_the_caller_or_the_input_is_at_fault() {
    let case = Specimen::Spe.case();
    let try_open = |path: &Path| Host::new().open(path, Options::default()).err();
    assert!(matches!(try_open(&case.path("absent")), Some(Error::Io { .. })));
    assert!(matches!(try_open(&case.write("junk", "not a capture")), Some(Error::Input(_))));

    let mut capture = open(&case);
    let unknown = ReportOptions { sort: vec!["colour".into()], ..ReportOptions::default() };
    let colour = hwtrace_api::Lack::Column("colour".to_owned());
    assert!(matches!(capture.report(&unknown), Err(Error::Lacking { lack, .. }) if lack == colour));
    assert!(matches!(capture.blocks(|_| Ok(())), Err(Error::Input(it)) if it.contains("flow")));
    capture.set_filters(Filters { condition: Some("op ==".into()), ..Filters::default() });
    assert!(matches!(capture.report(&ReportOptions::default()), Err(Error::Condition(_))));
}

#[test]
fn an_error_from_a_callback_stops_the_decode_and_comes_back() {
    let case = Specimen::Ete.case();
    let mut host = Host::new();
    host.tuning = Tuning { threads: 4, unit_bytes: Some(64), batch_len: 1 };
    let (capture, mut calls) = (open_with(&host, &case), 0);
    let mut stop = || {
        calls += 1;
        Err(Error::Caller("enough".into()))
    };
    let errors = [
        capture.blocks(|_| stop()).err(),
        capture.table(&table_options(None, &[]), |_| stop()).err(),
    ];
    assert_eq!(errors.map(|error| error.unwrap().to_string()), ["enough"; 2]);
    assert_eq!(calls, 2);
}
