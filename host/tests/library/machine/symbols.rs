//! Symbols and source lines of real compilers' output.

use hwtrace_program::code::{BinaryCache, Image, SymbolKind};
use hwtrace_tests::Elf;
use proptest::prelude::{Rng, RngExt};
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;

const GCC: &str = "aarch64-linux-gnu-gcc";
const OBJCOPY: &str = "aarch64-linux-gnu-objcopy";
const BIAS: u64 = 0x7f00_0000_0000;

const PROGRAM: &str = "\
int puts(const char *);
volatile int counter = 1, zeroed[20000];
const int table[4] = {1, 2, 3, 4};
static inline __attribute__((always_inline)) void bump(void) { counter++; }
static __attribute__((noinline)) void hidden(void) { bump(); }
void entry(void) { for (int i = 0; i < counter; i++) hidden(); puts(\"\"); }
";

/// Builds [`PROGRAM`] as the library `/lib.so`.
fn compile(case: &Case, options: &str) {
    case.write("lib.c", PROGRAM);
    build(case, GCC, &format!("-g -O1 -fPIC -shared -nostdlib {options} lib.c -o symfs/lib.so"));
}

fn open(case: &Case) -> Arc<Image> {
    BinaryCache::default().open(&case.path("symfs/lib.so"), &paths(case)).unwrap()
}

/// A machine with only the code of `/lib.so` mapped, as a loader would at [`BIAS`].
fn load(case: &Case) -> (Machine, ContextId) {
    let code = *open(case).segments().iter().find(|segment| segment.executable).unwrap();
    let lead = code.offset % 4096;
    let len = (lead + code.file_size).next_multiple_of(4096);
    let map =
        Map { offset: code.offset - lead, ..map(PID, BIAS + code.address - lead, len, "/lib.so") };
    let machine = machine(&sideband([(1, Change::Map(map))]), &paths(case));
    let context = user(&machine, PID, 1);
    (machine, context)
}

fn name_at(image: &Image, address: u64) -> Option<&str> {
    image.symbol(address).filter(|it| it.kind != SymbolKind::Unnamed).map(|symbol| symbol.name)
}

fn check_code_and_data(case: &Case) {
    let (image, (machine, context)) = (open(case), load(case));
    let address = |name| BIAS + image.address_of(name).unwrap();
    let mapping = machine.mapping_at(context, address("entry")).unwrap();
    assert_eq!(mapping.link_address(address("entry")), image.address_of("entry"));
    let found = mapping.symbol(address("entry") + 4).unwrap();
    assert_eq!((found.name, found.start), ("entry", address("entry")));
    assert_eq!(
        mapping.code_at(found.start).unwrap()[..8],
        image.bytes_at(found.start - BIAS).unwrap()[..8]
    );
    for (name, offset) in [("counter", 0), ("table", 8), ("zeroed", 79_999)] {
        assert_eq!(machine.data_symbol(context, address(name) + offset).unwrap().name, name);
    }
    assert_eq!(machine.data_symbol(context, address("zeroed") + 80_008), None);
}

#[test]
fn code_and_data_in_gnu_ld_s_layout() {
    let case = Case::new();
    compile(&case, "");
    check_code_and_data(&case);
}

#[test]
fn code_and_data_in_lld_s_layout() {
    let case = Case::new();
    compile(&case, "-c");
    build(&case, "ld.lld-22", "-shared symfs/lib.so -o symfs/lib.so");
    check_code_and_data(&case);
}

#[test]
fn a_stripped_library_has_its_exports_and_stubs() {
    let case = Case::new();
    compile(&case, "-s");
    let image = open(&case);
    let names = |kind| Vec::from_iter(image.symbols().filter(|s| s.kind == kind).map(|s| s.name));
    assert_eq!(names(SymbolKind::Function), ["entry"]);
    assert_eq!(names(SymbolKind::Stub), [".plt", "puts@plt"]);
    assert_eq!(image.address_of("puts@plt"), image.address_of(".plt").map(|plt| plt + 32));
}

#[test]
fn stubs_with_branch_protection_are_longer() {
    let case = Case::new();
    compile(&case, "-Wl,-z,pac-plt");
    let image = open(&case);
    assert_eq!(name_at(&image, image.address_of("puts@plt").unwrap() + 20), Some("puts@plt"));
}

/// Each `call_NAME` starts with a jump to the entry for `NAME`.
const CALLERS: &str = "
extern __thread int one, two;
int variables(void) { return one + two; }
void first(void), taken(void), last(void);
extern void *chosen;
static void *choose(void) { return chosen; }
static void indirect(void) __attribute__((ifunc(\"choose\")));
void *address(void) { return taken; }
void call_first(void) { first(); }
void call_indirect(void) { indirect(); }
void call_taken(void) { taken(); }
void call_last(void) { last(); }
";

#[test]
fn a_stub_is_named_for_the_call_that_reaches_it() {
    let links: [(&str, &[&str]); 3] = [
        ("aarch64-linux-gnu", &["aarch64-linux-gnu-ld", "ld.lld-22", "mold"]),
        ("armv7a-linux-gnueabihf", &["ld.lld-22", "mold"]),
        ("x86_64-linux-gnu", &["ld.lld-22", "mold"]),
    ];
    for (target, linkers) in links {
        let case = Case::new();
        case.write("lib.c", CALLERS);
        let compile = format!("--target={target} -O2 -fPIC -c lib.c");
        build(&case, "clang-22", &compile);
        let protected = target.starts_with("aarch64").then_some("-z now -z force-bti -z pac-plt");
        for options in ["-z lazy", "-z now"].into_iter().chain(protected) {
            for linker in linkers {
                let link = format!("-shared {options} lib.o -o symfs/lib.so");
                build(&case, linker, &link);
                let image = open(&case);
                for name in ["first", "indirect", "taken", "last"] {
                    let from = image.address_of(&format!("call_{name}")).unwrap();
                    let code = image.bytes_at(from).unwrap();
                    let word = |at: usize| i32::from_le_bytes(code[at..][..4].try_into().unwrap());
                    let distance = match &target[..3] {
                        "aar" => word(0) << 6 >> 4,
                        "arm" => (word(0) << 8 >> 6) + 8,
                        _ => word(1) + 5,
                    };
                    let to = from.wrapping_add_signed(distance.into());
                    let stub =
                        image.symbol(to).unwrap_or_else(|| panic!("{target} {linker} {name}"));
                    let is_right = stub.start == to
                        && (stub.name.starts_with(name)
                            || name == "indirect" && stub.name.starts_with("offset_"))
                        && stub.name.ends_with("@plt");
                    assert!(is_right, "{target} {linker} {options}: {name} is {stub:?}");
                }
            }
        }
    }
}

#[test]
fn dwarf_that_dwz_moved_to_a_shared_file_is_read() {
    let case = Case::new();
    compile(&case, "");
    std::fs::copy(case.path("symfs/lib.so"), case.path("symfs/twin.so")).unwrap();
    let options = "-m symfs/common.debug -M /usr/lib/debug/common.debug symfs/lib.so symfs/twin.so";
    build(&case, "dwz", options);
    let inlined = |image: Arc<Image>| image.frames(image.address_of("hidden")?)[0].function.clone();
    assert_eq!(inlined(open(&case)).as_deref(), Some("bump"));
    std::fs::remove_file(case.path("symfs/common.debug")).unwrap();
    let image = open(&case);
    assert_eq!(image.frames(image.address_of("hidden").unwrap())[0].line, 4);
}

#[test]
fn inlined_frames_come_innermost_first() {
    let case = Case::new();
    compile(&case, "-gz");
    let (machine, context) = load(&case);
    let address = BIAS + open(&case).address_of("hidden").unwrap();
    let frames = machine.mapping_at(context, address).unwrap().frames(address);
    let places = Vec::from_iter(frames.iter().map(|f| (f.function.as_deref().unwrap(), f.line)));
    assert_eq!(places, [("bump", 4), ("hidden", 5)]);
    assert!(frames.iter().all(|f| f.file.as_ref().unwrap().ends_with("/lib.c")));
}

#[test]
fn lines_are_those_of_addr2line() {
    let case = Case::new();
    compile(&case, "");
    let addr2line = tool("aarch64-linux-gnu-addr2line");
    let image = open(&case);
    let entry = image.symbols().find(|symbol| symbol.name == "entry").unwrap();
    let (mut args, mut ours) = ("-s -e symfs/lib.so".to_owned(), Vec::new());
    for address in (entry.start..entry.end).step_by(4) {
        let frame = &image.frames(address)[0];
        args += &format!(" {address:#x}");
        ours.push(format!("lib.c:{}", frame.line));
    }
    let theirs = case.run_tool(addr2line, &*args).stdout;
    // A discriminator may follow.
    assert_eq!(ours, Vec::from_iter(theirs.lines().filter_map(|line| line.split(' ').next())));
}

#[test]
fn a_discarded_function_lends_no_lines_to_the_code_that_it_overlaps() {
    let case = Case::new();
    let unused = "counter = counter * 3 + 1;\n".repeat(1000);
    case.write("a.c", format!("volatile int counter;\nvoid unused(void) {{\n{unused}}}\n"));
    case.write("b.c", "__attribute__((visibility(\"default\"))) int used(void) { return 1; }\n");
    let flags = "-g -shared -nostdlib -fvisibility=hidden -ffunction-sections -Wl,--gc-sections";
    build(&case, "aarch64-linux-gnu-gcc", &format!("{flags} a.c b.c -o symfs/lib.so"));
    let image = open(&case);
    let used = image.address_of("used").unwrap();
    assert_eq!((image.frames(used)[0].line, image.frames(used - 4).len()), (1, 0));
}

#[test]
fn stripped_thumb_code_is_split_by_its_index_of_unwind_entries() {
    let case = Case::new();
    let source = "void g(int *); void __aeabi_unwind_cpp_pr0(void) {}\n\
        static __attribute__((noinline)) void inner(void) { int big[40]; g(big); }\n\
        void outer(void) { inner(); inner(); g(0); g(0); }";
    case.write("lib.c", source);
    let options = "-mthumb -O1 -funwind-tables -fPIC -shared -nostdlib -fuse-ld=lld-22";
    build(
        &case,
        "clang-22",
        &format!("--target=armv7a-linux-gnueabihf {options} lib.c -o symfs/lib.so"),
    );
    let start = open(&case).address_of("inner").unwrap();
    build(&case, "llvm-strip-22", "symfs/lib.so");
    let image = open(&case);
    let found = image.symbol(start + 6).unwrap();
    assert_eq!((found.start, found.name), (start, &*format!("fn_{start:#x}")));
}

/// Strips `/lib.so`, and returns the address of a function that only `lib.debug` names.
fn split_debug_file(case: &Case, options: &str) -> u64 {
    compile(case, options);
    let hidden = open(case).address_of("hidden").unwrap();
    build(case, OBJCOPY, "--only-keep-debug symfs/lib.so lib.debug");
    build(case, OBJCOPY, "--strip-all --add-gnu-debuglink=lib.debug symfs/lib.so");
    assert_eq!(name_at(&open(case), hidden), None);
    hidden
}

#[test]
fn a_debug_file_is_found_by_build_id() {
    let case = Case::new();
    let hidden = split_debug_file(&case, "-Wl,--build-id=0x0102030405060708");
    let debug = std::fs::read(case.path("lib.debug")).unwrap();
    case.write("symfs/usr/lib/debug/.build-id/01/02030405060708.debug", debug);
    assert_eq!(name_at(&open(&case), hidden), Some("hidden"));
    assert_eq!(open(&case).frames(hidden).len(), 2);
}

#[test]
fn a_debug_file_is_found_by_its_link_and_checked_by_its_checksum() {
    let case = Case::new();
    let hidden = split_debug_file(&case, "-Wl,--build-id=none");
    let debug = std::fs::read(case.path("lib.debug")).unwrap();
    case.write("symfs/.debug/lib.debug", [&debug[..], b"changed"].concat());
    assert_eq!(name_at(&open(&case), hidden), None);
    case.write("symfs/.debug/lib.debug", debug);
    assert_eq!(name_at(&open(&case), hidden), Some("hidden"));
}

#[test]
fn a_debug_file_is_not_taken_for_the_program() {
    let case = Case::new();
    split_debug_file(&case, "");
    std::fs::rename(case.path("lib.debug"), case.path("symfs/lib.so")).unwrap();
    let changes = [(1, Change::Map(map(PID, BIAS, 0x1000, "/lib.so")))];
    let machine = machine(&sideband(changes), &paths(&case));
    let missing = machine.mappings().next().unwrap().image().unwrap_err();
    assert!(missing.to_string().contains("only debug information"), "{missing}");
}

#[test]
fn aliases_labels_and_mapping_symbols_are_treated_as_in_perf() {
    let case = Case::new();
    case.write(
        "lib.s",
        ".macro function name, size=4; .type \\name, %function; .size \\name, \\size; \\name: ; .endm
         .weak weak_one; .global __strong, __long_name, name, longer, outer
         function weak_one; function local_one; function __strong; nop
         function __long_name; function name; function longer; nop
         label: nop; .word 0; nop
         function outer, 12; nop; function inner; nop; nop; nop",
    );
    build(&case, GCC, "-shared -nostdlib lib.s -o symfs/lib.so");
    let image = open(&case);
    let start = image.address_of("weak_one").unwrap();
    let names = Vec::from_iter((0..9).map(|word| name_at(&image, start + word * 4).unwrap_or("-")));
    assert_eq!(
        names,
        ["__strong", "longer", "label", "label", "label", "outer", "inner", "outer", "-"]
    );
}

#[test]
fn the_thumb_bit_is_not_part_of_an_address() {
    let case = Case::new();
    case.write("lib.c", "int first(void) { return 1; } int second(void) { return 2; }");
    let options = "--target=thumbv7-linux-gnueabi -c lib.c -o lib.o";
    build(&case, "clang-22", options);
    build(&case, "ld.lld-22", "-shared lib.o -o symfs/lib.so");
    let image = open(&case);
    let second = image.address_of("second").unwrap();
    assert_eq!((second % 2, name_at(&image, second)), (0, Some("second")));
}

#[test]
fn names_are_demangled_without_parameters_or_hashes() {
    for (raw, shown) in [
        ("_ZN2ns3Foo3barEi", "ns::Foo::bar"),
        ("_ZNK3Foo3getEv", "Foo::get"),
        ("_ZN3Foo3barEv", "Foo::bar"),
        ("_Z3maxIiET_S0_S0_", "max<int>"),
        ("_ZNKR3Foo3strEv", "Foo::str"),
        ("_ZThn16_N3Foo5do_itEv", "non-virtual thunk to Foo::do_it"),
        ("_ZTv0_n24_N3FooD1Ev", "virtual thunk to Foo::~Foo"),
        ("_ZTV3Foo", "vtable for Foo"),
        ("_Z3fooi.cold", "foo"),
        ("_Z3fooi@@LIB_1.0", "foo"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        ("_Znot_mangled", "_Znot_mangled"),
        ("memcpy.part.0", "memcpy.part.0"),
    ] {
        let case = Case::new();
        case.install("/lib.so", &Elf::new(0x1000, vec![0; 4]).symbol(raw, 0x1000, 4));
        let image = open(&case);
        assert_eq!(image.symbol(0x1000).map(|s| (s.raw_name, s.name)), Some((raw, shown)));
    }
}

#[test]
fn anonymous_code_is_named_by_the_jit_map() {
    let case = Case::new();
    case.write("symfs/tmp/perf-7.map", "1000 10 LazyCompile:*f a.js:1\r\nnonsense\n0x1020 0x8 g");
    let changes = [(1, Change::Map(map(PID, 0x1000, 0x1000, "//anon")))];
    let machine = machine(&sideband(changes), &paths(&case));
    let context = user(&machine, PID, 1);
    assert_eq!(dso(&machine, context, 0x1000), Some("[JIT] tid 7"));
    let names = [0x100f, 0x1010, 0x1020].map(|address| symbol(&machine, context, address));
    assert_eq!(names, [Some("LazyCompile:*f a.js:1"), None, Some("g")]);
}

#[test]
fn each_address_has_the_name_of_the_last_jit_entry_that_covers_it() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    for _ in 0..20 {
        let (case, mut text, mut expected) = (Case::new(), String::new(), vec![None; 0x100]);
        for number in 0..random.random_range(1..60) {
            let (start, size) = (random.random_range(0..0xc0), random.random_range(1..0x40));
            text += &format!("{:x} {size:x} f{number}\n", 0x1000 + start);
            expected[start..start + size].fill(Some(format!("f{number}")));
        }
        case.write("symfs/tmp/perf-7.map", &text);
        let changes = [(1, Change::Map(map(PID, 0x1000, 0x1000, "//anon")))];
        let machine = machine(&sideband(changes), &paths(&case));
        let context = user(&machine, PID, 1);
        for (address, name) in (0x1000..).zip(&expected) {
            assert_eq!(
                symbol(&machine, context, address),
                name.as_deref(),
                "{address:x} in\n{text}"
            );
        }
    }
}

#[test]
fn damaged_files_never_panic() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    for (options, mode) in [("-Wl,-z,max-page-size=16", Mode::USER), ("-c", Mode::KERNEL)] {
        let case = Case::new();
        compile(&case, options);
        let sound = std::fs::read(case.path("symfs/lib.so")).unwrap();
        let sideband =
            sideband([(1, Change::Map(Map { mode, ..map(PID, BIAS, 0x1000, "/lib.so") }))]);
        let mut with_symbols = 0;
        for _ in 0..400 {
            let mut damaged = sound.clone();
            for _ in 0..8 {
                let place = random.random_range(0..damaged.len() - 8) & !7;
                let field = &mut damaged[place..place + random.random_range(1..=8)];
                if random.random() { field.fill(0xff) } else { random.fill_bytes(field) }
            }
            case.write("symfs/lib.so", damaged);
            let machine = machine(&sideband, &paths(&case));
            let context = machine.locate(&at(PID, 1, mode)).context;
            let mapping = machine.mappings().next().unwrap();
            let symbols = Vec::from_iter(mapping.image().into_iter().flat_map(Image::symbols));
            with_symbols += usize::from(!symbols.is_empty());
            for address in symbols.iter().map(|symbol| symbol.start.wrapping_add(BIAS)) {
                let region = machine.region(context, address);
                assert!((region.start..=region.last).contains(&address));
                _ = (mapping.symbol(address), mapping.frames(address));
            }
        }
        assert!(with_symbols > 100, "too few damaged files were read");
    }
}
