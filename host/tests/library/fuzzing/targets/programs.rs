//! Targets for what compilers write. Most of their seeds take a cross compiler.

use std::fs;
use std::sync::LazyLock;

use hwtrace_plugin_api::Mode;
use hwtrace_program::machine::Machine;
use hwtrace_tests::damage::Specimen;
use hwtrace_tests::{Case, tool};

use super::machine::{PID, explore, explore_fields, machine, map, sideband};
use super::{Target, board, read};

/// These keep a library small, with no padding for a mutation to be wasted on.
const SMALL_LIBRARY: &str = "-O2 -fPIC -shared -nostdlib -Wl,-z,max-page-size=16,-z,norelro \
                             -Wl,-z,common-page-size=16 -fdebug-prefix-map=FOLDER=/src -o output";

const ORDERS: &str = "
struct leg { int side; double weight; };
typedef struct order {
    long id; unsigned urgent : 1, state : 5; union { long whole; double real; } value;
    struct leg legs[3]; struct order *next; int grid[2][3]; char tail[];
} order;
struct leg table[8];
order *make(struct leg *);
static inline long deep(order *it) { return it->next->value.whole + it->state; }
long sum(order *it, int n) {
    struct leg own = {n, 1};
    long all = make(&own)->id;
    for (; it; it = it->next) for (int i = 0; i < n; i++) all += it->legs[i].side + deep(it);
    switch (n) {
    case 0: return table[all].side; case 1: return own.side; case 2: make(table); break;
    case 3: return make(0)->tail[all]; case 4: all *= 7; case 5: all ^= 3; case 6: make(0);
    case 7: return all + 9; case 8: return all / 5; case 9: return table[1].weight;
    }
    return all;
}";

const SHAPES: &str = "
namespace shapes {
struct Counted { long uses; ~Counted(); };
struct Shape { virtual double area() const; double x; };
template <class T> struct Circle : Shape, Counted { struct Size { T radius; } size; };
double Shape::area() const { return x; }
}
void may_throw(shapes::Counted &);
double twice(shapes::Circle<float> &circle) {
    shapes::Counted guard{circle.uses};
    try { may_throw(guard); } catch (int) { circle.uses++; }
    return circle.area() * circle.size.radius;
}";

/// A folder in which `source`, saved as `name`, has been compiled to `output`.
pub fn compiled(name: &str, source: &str, flags: &str) -> Case {
    let case = Case::new();
    case.write(name, source);
    let flags = flags.replace("FOLDER", &case.path("").components().as_path().to_string_lossy());
    let compiler = match (flags.contains("--target"), name.ends_with(".cpp")) {
        (true, _) => "clang-22",
        (false, true) => "aarch64-linux-gnu-g++",
        (false, false) => "aarch64-linux-gnu-gcc",
    };
    case.run_tool(tool(compiler), format!("{name} {flags}")).success();
    case
}

pub fn made(case: &Case, name: &str) -> Vec<u8> {
    fs::read(case.path(name)).expect("the compiler wrote it")
}

fn library(name: &str, source: &str, flags: &str) -> Vec<u8> {
    made(&compiled(name, source, &format!("{SMALL_LIBRARY} {flags}")), "output")
}

fn machine_with(case: &Case, library: &[u8]) -> Machine {
    case.write("symfs/lib", library);
    machine(case, &sideband([map(Mode::USER, 0x10000, "/lib")]))
}

/// A stripped library, whose functions come from its unwind tables, its PLT and its code.
pub const UNWIND: Target = Target {
    name: "unwind",
    seeds: || {
        let flags = ["-s -fvisibility=hidden", "-s -mbranch-protection=standard"];
        let own = flags.map(|flags| library("a.cpp", SHAPES, flags));
        [own.into(), board::files(&["ete-vhe/symfs/[vdso]"])].concat()
    },
    run: |case, _, library| explore(&machine_with(case, library), "lib"),
};

/// A library for 32-bit Arm or x86-64, or one whose debug information is packed or elsewhere.
pub const OTHER_MACHINES: Target = Target {
    name: "other_machines",
    seeds: || {
        let flags = [
            "armv7a-linux-gnueabihf -mthumb -s",
            "armv7a-linux-gnueabihf -marm -gline-tables-only -gz=zlib",
            "x86_64-linux-gnu -s -fcf-protection",
        ];
        let build = |flags| library("a.cpp", SHAPES, &format!("-fuse-ld=lld --target={flags}"));
        let (case, mut stripped) = (Case::new(), Specimen::program());
        case.write("symbols", stripped.to_bytes());
        stripped.symbols.clear();
        stripped.unloaded = vec![
            (".gnu_debugdata", case.run_tool(tool("xz"), "-c symbols").success().stdout_bytes),
            (".gnu_debuglink", b"lib\0\x01\x02\x03\x04".into()),
        ];
        flags.into_iter().map(build).chain([stripped.to_bytes()]).collect()
    },
    ..UNWIND
};

/// A library whose types and instructions give the field of each access.
pub const FIELDS: Target = Target {
    name: "fields",
    seeds: || {
        vec![
            library("a.c", ORDERS, "-gdwarf-5"),
            library("a.c", ORDERS, "-gdwarf-3 -O0"),
            library("a.cpp", SHAPES, "-gdwarf-5 -fdebug-types-section"),
            library("a.cpp", SHAPES, "-gdwarf-4 -fdebug-types-section"),
        ]
    },
    run: |case, _, library| explore_fields(&machine_with(case, library)),
};

/// For each version of DWARF: a library, its `.dwo` file, and a package of that.
static SPLIT: LazyLock<[[Vec<u8>; 3]; 2]> = LazyLock::new(|| {
    [4, 5].map(|version| {
        let flags = format!("{SMALL_LIBRARY} -gdwarf-{version} -gsplit-dwarf");
        let case = compiled("a.cpp", SHAPES, &format!("{flags} -fdebug-types-section"));
        case.run_tool(tool("llvm-dwp-22"), "output-a.dwo -o package").success();
        ["output", "output-a.dwo", "package"].map(|name| made(&case, name))
    })
});

/// A byte that picks the version of DWARF and the kind of file, and a `.dwo` or `.dwp` file.
pub const SPLIT_DWARF: Target = Target {
    name: "split_dwarf",
    seeds: || {
        // The files are made once for all threads, which must not be the first to miss a tool.
        _ = ["aarch64-linux-gnu-g++", "llvm-dwp-22"].map(tool);
        let files = SPLIT.iter().flat_map(|[_, files @ ..]| files);
        (0..).zip(files).map(|(kind, file)| [&[kind][..], file].concat()).collect()
    },
    run: |case, _, input| {
        let Some((&kind, file)) = input.split_first() else { return false };
        for (is_package, name) in (0..).zip(["symfs/output-a.dwo", "symfs/lib.dwp"]) {
            case.write(name, if kind & 1 == is_package { file } else { &[] });
        }
        explore_fields(&machine_with(case, &SPLIT[usize::from(kind >> 1 & 1)][0]))
    },
};

/// The source file of the demo's program.
pub const SOURCE: Target = Target {
    name: "source",
    seeds: || vec![read("host/demo/demo.c")],
    run: |case, choice, text| {
        case.write("perf.data", &read("host/demo/demo.data")[..4096]);
        case.write("symfs/demo.c", text);
        // A source file that is newer than its program is checked more strictly.
        case.write("symfs/demo", read("host/demo/demo"));
        let folder = case.symfs();
        choice.run(case, "perf.data", format!("annotate --source-dir {}", folder.display()))
    },
};

/// The `/tmp/perf-PID.map` in which a JIT names its functions.
pub const JIT_MAP: Target = Target {
    name: "jit_map",
    seeds: || {
        let lines = "100 40 JS:*sort /app/a.js:1:2\n0x140 0x80 py::main:/a.py\r\n\
                     120 30 _ZN6shapes5Shape4areaEv\n200 8 _RNvCs1234_5crate4main\n";
        vec![lines.into()]
    },
    run: |case, _, text| {
        case.write(format!("symfs/tmp/perf-{PID}.map"), text);
        explore(&machine(case, &sideband([map(Mode::USER, 0, "//anon")])), "")
    },
};
