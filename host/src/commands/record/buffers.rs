//! The sizes of perf's ring buffers: its `-m DATA,AUX`.
//!
//! Trace hardware cannot wait for perf. Some of it loses trace each time that half of its AUX buffer
//! fills, however fast perf reads, so the buffer is made as large as the machine can spare.

use std::fs;

use hwtrace_api::sysfs;

use super::arguments::Arguments;
use super::flags::RecordFlags;
use super::preset::Events;
use super::probe::perf_succeeds;
use super::procfs::{self, CAP_IPC_LOCK};
use crate::flags::job::cpu_range;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// What perf gives a user with no privilege.
const SMALLEST_AUX: u64 = 128 * KIB;
const LARGEST_AUX: u64 = GIB;
/// The kernel clears every page before the recording starts, which must not take long.
const LARGEST_TOTAL: u64 = 8 * GIB;

/// The bytes of each buffer.
pub struct Buffers {
    data: u64,
    aux: u64,
    /// What to raise, if the limit on locked memory made the buffers smaller.
    pub note: Option<String>,
}

impl Buffers {
    /// `None` leaves the sizes to the arguments of the user or the plugin, and to perf.
    pub fn choose(settings: &RecordFlags, events: &Events) -> Option<Self> {
        let user = Arguments::new(&settings.perf_arg);
        let page = procfs::field("self/smaps", "KernelPageSize:").unwrap_or(4) * KIB;
        let [user_data, user_aux] = sizes(&user, page);
        let [plugin_data, plugin_aux] = sizes(&Arguments::new(&events.arguments), page);
        // Each snapshot is a copy of the whole buffer, so a large one is no gain.
        let takes_snapshots =
            settings.keeps_only_the_end() || user.has(&["-S", "--snapshot", "--aux-sample"]);
        if user_aux.or(plugin_aux).is_some() || takes_snapshots {
            return None;
        }
        let online = sysfs().join("devices/system/cpu/online");
        let cpus = count_cpus(&fs::read_to_string(online).ok()?)?;
        let layout = BufferCounts::new(settings, &user, cpus, page, user_data.or(plugin_data));

        let available = procfs::field::<u64>("meminfo", "MemAvailable:")? * KIB;
        let useful = events.largest_aux.as_ref().and_then(|size| bytes(size, page));
        let wanted =
            layout.largest(useful.unwrap_or(LARGEST_AUX), LARGEST_TOTAL.min(available / 4))?;
        let limit = lock_limit(cpus).filter(|&limit| layout.total(wanted) > limit);
        let Some(limit) =
            limit.filter(|&limit| settings.dry_run || !perf_may_lock(settings, limit))
        else {
            return Some(Self { data: layout.data(wanted), aux: wanted, note: None });
        };
        let aux = layout.largest(wanted, limit)?;
        let note = format!(
            "the limit on locked memory allows trace buffers of {}, so a busy program may lose \
             trace; for {}, run as root or set `sysctl kernel.perf_event_mlock_kb={}`",
            spelled(aux),
            spelled(wanted),
            layout.total(wanted).div_ceil(cpus * page) * page / KIB
        );
        Some(Self { data: layout.data(aux), aux, note: Some(note) })
    }

    /// The value of perf's `-m`.
    pub fn argument(&self) -> String {
        format!("{},{}", spelled(self.data), spelled(self.aux))
    }
}

/// How many buffers perf maps.
struct BufferCounts {
    data_buffers: u64,
    aux_buffers: u64,
    page: u64,
    /// The size of a data buffer, if it is not ours to choose.
    data: Option<u64>,
}

impl BufferCounts {
    fn new(
        settings: &RecordFlags,
        user: &Arguments<'_>,
        cpus: u64,
        page: u64,
        data: Option<u64>,
    ) -> Self {
        let (data_buffers, aux_buffers) = if let Some(list) = &settings.cpu {
            // Newer versions of perf follow the processes of the other CPUs too.
            (cpus, count_cpus(list).unwrap_or(cpus))
        } else if user.has(&["--per-thread"]) && !settings.all_cpus {
            let of_process = |&pid| procfs::threads(pid).map_or(1, |threads| threads.len());
            let named = user.values(&["-t", "--tid"]).flat_map(|list| list.split(',')).count();
            let threads = (settings.pid.iter().map(of_process).sum::<usize>() + named).max(1);
            (threads as u64, threads as u64)
        } else {
            (cpus, cpus)
        };
        Self { data_buffers, aux_buffers, page, data }
    }

    /// The records of maps and switches are small beside the trace, but none may be lost.
    fn data(&self, aux: u64) -> u64 {
        self.data.unwrap_or((aux / 8).clamp(256 * KIB, 4 * MIB))
    }

    /// A data buffer has one more page, for its header.
    fn total(&self, aux: u64) -> u64 {
        let data = self.data_buffers.saturating_mul(self.data(aux).saturating_add(self.page));
        data.saturating_add(self.aux_buffers.saturating_mul(aux))
    }

    /// The largest AUX buffer, up to `aux`, with which all buffers fit in `memory`.
    fn largest(&self, aux: u64, memory: u64) -> Option<u64> {
        let halves = std::iter::successors(Some(aux), |aux| Some(aux / 2));
        halves.take_while(|&aux| aux >= SMALLEST_AUX).find(|&aux| self.total(aux) <= memory)
    }
}

/// The bytes that this process may lock for perf events, if there is a limit. The user has an
/// allowance for each online CPU, and what exceeds that counts against `RLIMIT_MEMLOCK`.
fn lock_limit(cpus: u64) -> Option<u64> {
    if procfs::is_capable(CAP_IPC_LOCK) || procfs::paranoid()? < 0 {
        return None;
    }
    let allowance = procfs::field::<u64>("sys/kernel/perf_event_mlock_kb", "")? * KIB;
    // `unlimited` is no number.
    procfs::field::<u64>("self/limits", "Max locked memory")?.checked_add(allowance * cpus)
}

/// perf's own file may carry the capability that this process lacks.
fn perf_may_lock(settings: &RecordFlags, limit: u64) -> bool {
    let size = spelled(limit.next_power_of_two().max(SMALLEST_AUX));
    let probe = ["record", "-e", "dummy:u", "--per-thread", "-m", &size, "-o", "-", "true"];
    perf_succeeds(&settings.perf, &probe).unwrap_or(false)
}

/// The sizes of the data and AUX buffers, as far as `arguments` set them.
fn sizes(arguments: &Arguments<'_>, page: u64) -> [Option<u64>; 2] {
    arguments.values(&["-m", "--mmap-pages"]).fold([None; 2], |[data, aux], value| {
        let (new_data, new_aux) = value.split_once(',').unwrap_or((value, ""));
        [bytes(new_data, page).or(data), bytes(new_aux, page).or(aux)]
    })
}

/// A size in pages or with a unit, rounded up as perf rounds it.
fn bytes(size: &str, page: u64) -> Option<u64> {
    let units = [("B", 1), ("K", KIB), ("M", MIB), ("G", GIB), ("", page)];
    let in_unit =
        |(suffix, unit)| size.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(unit);
    units.into_iter().find_map(in_unit)?.max(page).checked_next_power_of_two()
}

/// The number of CPUs in a list such as `0,4-7`.
fn count_cpus(list: &str) -> Option<u64> {
    let count = |text| cpu_range(text).ok().map(|cpus| u64::from(cpus.end() - cpus.start()) + 1);
    list.trim().split(',').map(count).sum()
}

fn spelled(bytes: u64) -> String {
    if bytes < MIB { format!("{}K", bytes / KIB) } else { format!("{}M", bytes / MIB) }
}
