//! Lists and tables of text, in the forms that editors, shells and terminals leave them in.

use hwtrace_tests::damage::Specimen;
use hwtrace_tests::perf::Mapping;
use hwtrace_tests::{Case, spe};

const TEXT: u64 = 0xffff_8000_8000_0000;
const MODULE: u64 = TEXT - 0x10_0000;

/// `text` as it was written, and then saved in each other way.
fn forms(text: &str) -> [String; 8] {
    [
        text.to_owned(),
        text.trim_end().to_owned(),
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        // adb's terminal adds a second CR.
        text.replace('\n', "\r\r\n"),
        // These two are what pasting from a terminal or from a mail gives.
        text.replace('\t', "    ").replace('\n', "  \n"),
        format!("\n  {}", text.replace('\n', "\n\n  ")),
    ]
}

/// A sample in the kernel, one in a module that was loaded late, and one in a JIT's code.
fn sampled() -> Case {
    let case = Case::new();
    let kernel =
        Mapping { file_offset: TEXT, ..Mapping::code("[kernel.kallsyms]_text", TEXT, 0x1000) };
    let mut perf = spe::Setup::default().create(case.data()).unwrap();
    perf.time(1).exec("prog").mmap(&kernel).mmap(&Mapping::code("//anon", 0x9000, 0x1000));
    let record = |pc| spe::Record { el: u8::from(pc >= MODULE), ..spe::Record::other(pc) };
    perf.itrace_start().time(1000).trace(&spe::encode(&[TEXT, MODULE, 0x9000].map(record)), 0);
    perf.finish().unwrap();
    case
}

fn symbols(case: &Case) -> Vec<String> {
    let csv = case.run("export --columns symbol --format csv --kallsyms kallsyms").success().stdout;
    csv.lines().skip(1).map(String::from).collect()
}

#[test]
fn lists_of_symbols_and_modules_read_the_same_in_each_form() {
    let case = sampled();
    let lists = [
        ("kallsyms", format!("{TEXT:x} T _text\n{MODULE:x} t irq\t[late]\n")),
        (
            "modules",
            format!("late 4096 0 - Live {MODULE:#x}\nother 8 0 - Live {:#x}\n", MODULE - 8),
        ),
        ("symfs/tmp/perf-1000.map", "9000 10 JS:*café [as run]\n9010 10 next\n".to_owned()),
    ];
    let lists = lists.map(|(name, text)| (name, forms(&text)));
    for form in 0..lists[0].1.len() {
        lists.iter().for_each(|(name, forms)| drop(case.write(name, &forms[form])));
        assert_eq!(symbols(&case), ["_text", "irq", "JS:*café [as run]"], "form {form}");
    }
}

#[test]
fn a_kallsyms_that_gives_nothing_is_named_with_the_cause() {
    let (case, report) = (sampled(), "report --sort symbol --kallsyms");
    let utf16 = Vec::from_iter(format!("{TEXT:x} T _text\n").bytes().flat_map(|byte| [byte, 0]));
    for text in [&b"0000000000000000 T _text\n"[..], b"", &utf16] {
        case.write("saved", text);
        case.run(format!("{report} saved")).success().says("saved is not used: it lists no symbol");
    }
    case.run(format!("{report} .")).success().says("kallsyms . is not used: not a regular file");
    case.write("saved", format!("{TEXT:x} T _text\n"));
    case.run(format!("{report} saved")).success().says("may be cut short").prints("_text");
    case.write("saved", format!("{TEXT:x} T _text\n{:x} T _etext\n", TEXT + 0x1000));
    let stderr = case.run(format!("{report} saved")).success().prints("_text").stderr;
    assert!(!stderr.contains("the kallsyms"), "{stderr}");
}

#[test]
fn a_list_of_pci_devices_reads_the_same_in_each_form() {
    let case = Specimen::Ptt.case();
    let report = || case.run("report --sort requester,device --format csv");
    let requester = report().success().stdout.lines().nth(1).unwrap()[..7].to_owned();
    for list in forms(&format!("# Our server\nhost\n0000:{requester} 144d:a808\tname=nvme0\n")) {
        case.write("perf.data.pci", list);
        report().success().prints(&format!("{requester},nvme0 [144d:a808]"));
    }
    case.write("perf.data.pci", "host\r\n\r\n01:00.0 Non-Volatile memory controller: Samsung\r\n");
    report().exits(1).says("line 3 is not a PCI device, such as `0000:01:00.0 144d:a808");
}

#[test]
fn a_fault_in_a_file_of_cpu_models_is_named_with_its_line() {
    let case = Specimen::Spe.case();
    case.write("acme.toml", "\u{feff}[[family]]\r\nmidr = { Acme = 1 }\r\nevent = {}\r\n");
    case.run("report --plugin-option arm-spe.models=acme.toml")
        .exits(1)
        .says("acme.toml: line 3: unknown field `event`");
}
