//! A program of 400,000 functions with DWARF, and a capture that runs them all.
//!
//! A compiler would take many minutes over it, and so would QEMU. So one unit is compiled and
//! linked many times under other names, and the trace is written from what each function must do.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result};
use hwtrace_tests::Random;
use hwtrace_tests::coresight::{Context, Packets, Setup};
use hwtrace_tests::perf::Mapping;
use object::{Object, ObjectSegment, ObjectSymbol};

const UNITS: usize = 400;
const FUNCTIONS_IN_UNIT: usize = 1000;
const ROUNDS: usize = 8;
/// Each copy of the unit has its own number in place of the last three letters.
const MARKER: &str = "unitXXX";
const PID: u32 = 1000;

/// Each function has two conditional branches, one of them inlined, and then returns.
const INLINED: &str = "static inline __attribute__((always_inline)) unsigned mix(unsigned x) {
  if (x & 8)
    x = x * 33 + 1;
  return x ^ x >> 7;
}
";
const BODY: &str = "(unsigned x) {
  x = mix(x);
  if (x & 64)
    x += 3;
  return x * 5 + 1;
}
";

pub fn make(capture: &Path, symfs: &Path) -> Result<()> {
    let program = linked()?;
    fs::write(symfs.join("functions"), &program)?;
    let file = object::File::parse(&*program)?;
    let code = file.segments().find(|it| it.permissions().executable()).context("no code")?;
    let mapping = Mapping {
        file_offset: code.file_range().0,
        build_id: file.build_id()?.unwrap_or_default().into(),
        ..Mapping::code("/functions", code.address(), code.size())
    };
    let own = file.symbols().filter(|it| it.name().is_ok_and(|name| name.contains("_function")));
    let starts = Vec::from_iter(own.map(|symbol| symbol.address()));

    let (setup, mut random) = (Setup::ete(), Random::new(1));
    let mut perf = setup.create(capture)?;
    perf.process(PID).time(1).exec("functions").mmap_with_build_id(&mapping).itrace_start();
    for (time, starts) in (2..).zip((0..ROUNDS).flat_map(|_| starts.chunks(FUNCTIONS_IN_UNIT))) {
        let mut trace = Packets::new();
        trace.start(starts[0], Context::user(PID));
        // Each function returns to the start of the next.
        for &next in starts[1..].iter().chain(&starts[..1]) {
            trace.atom(random.one_in(2)).atom(random.one_in(2)).atom(true).address(next);
        }
        setup.write(perf.time(time), trace.bytes(), 0);
    }
    Ok(perf.finish()?)
}

fn linked() -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let compile = |line: &str| {
        let mut compiler = Command::new("aarch64-linux-gnu-gcc");
        let status = compiler.current_dir(&folder).args(line.split(' ')).status()?;
        status.success().then_some(()).context("the compiler failed")
    };
    let function = |number| format!("unsigned {MARKER}_function{number}{BODY}");
    let source = INLINED.to_owned() + &String::from_iter((0..FUNCTIONS_IN_UNIT).map(function));
    fs::write(folder.path().join(format!("{MARKER}.c")), source)?;
    compile(&format!("-O0 -g -c {MARKER}.c -o unit.o"))?;

    let mut object = fs::read(folder.path().join("unit.o"))?;
    let windows = object.windows(MARKER.len()).enumerate();
    let places = Vec::from_iter(windows.filter(|(_, it)| *it == MARKER.as_bytes()).map(|it| it.0));
    let mut line = "-static -nostdlib -Wl,--build-id,-e0 -o program".to_owned();
    for name in (0..UNITS).map(|unit| format!("unit{unit:03}")) {
        places.iter().for_each(|&at| object[at..][..name.len()].copy_from_slice(name.as_bytes()));
        fs::write(folder.path().join(&name).with_extension("o"), &object)?;
        line += &format!(" {name}.o");
    }
    compile(&line)?;
    Ok(fs::read(folder.path().join("program"))?)
}
