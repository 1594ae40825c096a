//! A made-up machine's sysfs and procfs.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use hwtrace_tests::{Args, Case, Run, args, board};

const DEVICES: &str = "sys/bus/event_source/devices";

/// A Neoverse N1's `TRCIDR0` and `TRCIDR2`.
pub const ETM4: Option<(u32, u32)> = Some((0x2800_0ea1, 0x2000_1088));
pub const ETM3: Option<(u32, u32)> = None;

pub struct Machine {
    pub case: Case,
}

impl Machine {
    /// It has a PMU that does not trace, and its user is root.
    pub fn new() -> Self {
        let machine = Self { case: Case::new() };
        machine.case.write("proc/kcore", "");
        let machine = machine.size(1, 2 << 10).may_lock(516, "8388608");
        machine.pmu("armv8_pmuv3_0", "format/event config:0-15").user(2, u64::MAX)
    }

    /// Its CPUs, and the MiB of memory that are available.
    pub fn size(self, cpus: u32, memory: u64) -> Self {
        self.case.write("sys/devices/system/cpu/online", format!("0-{}\n", cpus - 1));
        let memory = format!("MemAvailable: {} kB\nCmaFree:   63000 kB\n", memory << 10);
        self.case.write("proc/meminfo", memory);
        self
    }

    /// `perf_event_mlock_kb`, and `RLIMIT_MEMLOCK` in bytes.
    pub fn may_lock(self, allowance: u64, limit: &str) -> Self {
        self.case.write("proc/sys/kernel/perf_event_mlock_kb", format!("{allowance}\n"));
        self.case
            .write("proc/self/limits", format!("Max locked memory  {limit}  {limit}  bytes\n"));
        self
    }

    /// Adds a device to a bus. `path` is below `/sys/devices`.
    pub fn device(self, bus: &str, path: &str, attribute: &str, text: &str) -> Self {
        let folder = self.case.path("sys/devices").join(path);
        self.case.write(folder.join(attribute), format!("{text}\n"));
        let links = self.case.path(format!("sys/bus/{bus}/devices"));
        fs::create_dir_all(&links).unwrap();
        symlink(&folder, links.join(folder.file_name().unwrap())).unwrap();
        self
    }

    /// The sysfs of one boot of the emulated board, which has a real kernel and four CPUs.
    pub fn of_board(boot: &str) -> Self {
        let tar = board().join(boot).join("sysfs.tar");
        let machine = Self::new();
        fs::remove_dir_all(machine.case.path("sys")).unwrap();
        machine.case.run_tool("tar", args!["-xf", tar]).success();
        machine
    }

    pub fn user(self, paranoid: i32, capabilities: u64) -> Self {
        self.case.write("proc/sys/kernel/perf_event_paranoid", format!("{paranoid}\n"));
        self.case.write("proc/self/status", format!("CapPrm:\t0\nCapEff:\t{capabilities:016x}\n"));
        self
    }

    /// Adds to a PMU `attributes`, which are pairs of a path and its text.
    pub fn pmu(self, name: &str, attributes: &str) -> Self {
        let folder = self.case.path("sys/devices").join(name);
        if !folder.exists() {
            fs::create_dir_all(self.case.path(DEVICES)).unwrap();
            let number = 4000 + self.case.path(DEVICES).read_dir().unwrap().count();
            self.case.write(folder.join("type"), format!("{number}\n"));
            symlink(&folder, self.case.path(DEVICES).join(name)).unwrap();
        }
        for [path, text] in Vec::from_iter(attributes.split_whitespace()).as_chunks().0 {
            self.case.write(folder.join(path), format!("{text}\n"));
        }
        self
    }

    /// The kernel runs at EL2.
    pub fn etm(self, units: &[Option<(u32, u32)>], sinks: &[&str]) -> Self {
        let units = units.iter().enumerate().map(|(cpu, unit)| match unit {
            Some((idr0, idr2)) => {
                format!("cpu{cpu}/trcidr/trcidr0 {idr0:#x} cpu{cpu}/trcidr/trcidr2 {idr2:#x} ")
            }
            None => format!("cpu{cpu}/mgmt/etmccer 0x344008f2 "),
        });
        let sinks = sinks.iter().map(|sink| format!("sinks/{sink} 0x00000000a6509eae "));
        self.pmu("cs_etm", &units.chain(sinks).collect::<String>()).pmu(
            "cs_etm",
            "format/timestamp config:4-7 format/branch_broadcast config:8 format/cycacc config:12
             format/contextid config:15 format/contextid1 config:14 format/contextid2 config:15
             format/retstack config:29 format/sinkid config2:0-31",
        )
    }

    pub fn spe(self, name: &str, cpus: &str) -> Self {
        self.pmu(name, &format!("cpumask {cpus}")).pmu(
            name,
            "caps/min_interval 1024 caps/count_size 12 caps/event_filter 0xffff0000ff00f0aa
             format/ts_enable config:0 format/pa_enable config:1 format/jitter config:16
             format/branch_filter config:32 format/load_filter config:33
             format/store_filter config:34 format/event_filter config1:0-63
             format/min_latency config2:0-11",
        )
    }

    /// A PTT on `bus`, with two root ports and two requesters.
    pub fn ptt(self, name: &str, bus: u8) -> Self {
        let below = bus + 1;
        let attributes = format!(
            "cpumask 0 format/filter config:0-19 format/direction config:20-23
             format/type config:24-31 format/format config:32-35
             root_port_filters/multiselect 1 requester_filters/multiselect 0
             root_port_filters/0000:{bus:02x}:10.0 0x80001
             root_port_filters/0000:{bus:02x}:12.0 0x80010
             requester_filters/0000:{below:02x}:00.0 0x0{below:02x}00
             requester_filters/0000:{below:02x}:00.1 0x0{below:02x}01"
        );
        self.pmu(name, &attributes)
    }

    pub fn with_everything() -> Self {
        let machine = Self::new().etm(&[ETM4; 4], &["tmc_etf0", "tmc_etr0"]);
        let machine = machine.spe("arm_spe_0", "0").spe("arm_spe_1", "0-3");
        machine.ptt("hisi_ptt0_2", 0).ptt("hisi_ptt8_0", 0x7a)
    }

    pub fn command(&self, args: impl Args) -> Command {
        let mut command = self.case.hwtrace("record");
        command.env("SYSFS_PATH", self.case.path("sys")).env("PROCFS_PATH", self.case.path("proc"));
        command.args(args.into_args());
        command
    }

    #[track_caller]
    pub fn record(&self, args: impl Args) -> Run {
        Run::of(&mut self.command(args))
    }

    /// The value of the `-m` that `record` chooses, or "none".
    #[track_caller]
    pub fn buffers(&self, args: &str) -> String {
        let words = self.words(format!("{args} -- true"));
        let ours = words.into_iter().take_while(|word| word != "-o");
        ours.skip_while(|word| word != "-m").nth(1).unwrap_or("none".into())
    }

    /// The words that a shell makes of what `--dry-run` prints.
    #[track_caller]
    pub fn words(&self, args: impl Args) -> Vec<String> {
        let line = self.record(["--dry-run".into_args(), args.into_args()].concat()).success();
        let script = format!("printf '%s\\0' {}", line.stdout);
        let words = self.case.run_tool("sh", ["-c", &script]).success().stdout;
        words.split_terminator('\0').map(String::from).collect()
    }
}
