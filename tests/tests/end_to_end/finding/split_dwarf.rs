//! DWARF that is in `.dwo` files, or in a `.dwp` package.

use std::fs;

use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::cross_compile;
use hwtrace_tests::{spe, tool};

use super::*;

const MAIN: &str = "
struct account { long opened, balance; } accounts[64];
void pay(struct account *, int);
static inline __attribute__((always_inline)) void pay_all(int n) { while (n--) pay(accounts + n, n); }
int main(int argc, char **argv) { pay_all(argc + 40); return 0; }
";
const PAY: &str = "
struct account { long opened, balance; };
static inline __attribute__((always_inline)) void deposit(struct account *to, int sum) { to->balance += sum; }
void pay(struct account *to, int sum) { if (sum & 1) deposit(to, sum); else to->opened++; }
";
const WITH_TYPE_UNITS: [&str; 2] =
    ["-gdwarf-4 -fdebug-types-section", "-gdwarf-5 -fdebug-types-section"];

/// A program of two units, with its flow in `perf.data` and its accesses in `spe.data`.
fn recorded(flags: &str) -> Case {
    let case = Case::new();
    case.write("pay.c", PAY);
    let program = cross_compile(&case, "prog.c", MAIN, &format!("pay.c -O2 -static {flags}"));
    Recorder::new(spe::Setup { period: 1, ..spe::Setup::cpus(1) }).capture(&case, &[&program]);
    fs::rename(case.data(), case.path("spe.data")).unwrap();
    Recorder::new(Setup::ete()).capture(&case, &[&program]);
    case
}

fn inlined(case: &Case, flags: &str) -> Vec<String> {
    report(case, &format!("symbol --inline --symbols main,pay_all,pay,deposit {flags}"))
}

fn fields(case: &Case) -> Vec<String> {
    report(case, "data_field --symbols pay -i spe.data")
}

#[test]
fn types_in_units_of_their_own_give_the_same_fields() {
    let usual = fields(&recorded("-g"));
    assert!(usual.concat().contains("balance"), "{usual:?}");
    for flags in WITH_TYPE_UNITS {
        assert_eq!(fields(&recorded(flags)), usual, "{flags}");
    }
}

#[test]
fn dwo_files_and_packages_give_what_whole_dwarf_does() {
    let whole = recorded("-g");
    let (functions, accesses) = (inlined(&whole, ""), fields(&whole));
    assert!(
        functions.len() == 4 && accesses.concat().contains("balance"),
        "{functions:?} {accesses:?}"
    );
    for flags in ["-gdwarf-4", "-gdwarf-5"].into_iter().chain(WITH_TYPE_UNITS) {
        let case = recorded(&format!("{flags} -gsplit-dwarf"));
        let check = |place| {
            assert_eq!(
                (inlined(&case, ""), fields(&case)),
                (functions.clone(), accesses.clone()),
                "{flags}, {place}"
            );
            case.run(format!("archive -o {place}.tar")).success();
        };
        check("compiled");
        case.run_tool(tool("llvm-dwp-22"), "prog-prog.dwo prog-pay.dwo -o package").success();
        for name in ["prog-prog.dwo", "prog-pay.dwo"] {
            fs::rename(case.path(name), case.symfs().join(name)).unwrap();
        }
        check("beside");

        fs::rename(case.path("symfs/prog-prog.dwo"), case.path("symfs/prog-pay.dwo")).unwrap();
        let lacking = case.run("report --inline --sort symbol,srcline").success().prints("pay.c:3");
        assert!(
            !lacking
                .says("prog-pay.dwo was not found or is from another build")
                .stdout
                .contains("deposit")
        );
        fs::rename(case.path("package"), case.path("symfs/prog.dwp")).unwrap();
        check("packaged");

        fs::remove_dir_all(case.symfs()).unwrap();
        for place in ["compiled", "beside", "packaged"] {
            assert_eq!(inlined(&case, &format!("-i {place}.tar")), functions, "{place}");
        }
    }
}
