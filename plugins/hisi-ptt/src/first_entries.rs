//! Infers from the first entries of a trace what its perf event does not record.

use hwtrace_plugin_api::Chunk;

use crate::entry::EntryFormat;
use crate::time::TimeEncoding;
use crate::tlp::Tlp;

/// This many entries include every busy requester, and take little time compared with a decode.
const ENTRIES: usize = 1 << 14;
/// With fewer changes of the time field than this, any pattern in them could be chance.
const MIN_CHANGES: usize = 5;
/// Root ports on any bus may complete as 00:00.0. Such a bus is taken to be at least this high.
const ROOT_BUS_DISTANCE: u32 = 0x10;

pub struct FirstEntries(Vec<Tlp>);

impl FirstEntries {
    /// `chunks` must be those of one queue.
    pub fn new(chunks: &[Chunk<'_>], format: EntryFormat) -> Self {
        let (mut sample, mut tlps) = (Vec::new(), Vec::new());
        for chunk in chunks {
            let room = (ENTRIES - sample.len()) * format.entry_bytes();
            let data = &chunk.data[..room.min(chunk.data.len())];
            format.read(&data[..format.intact_bytes(data)], &mut tlps);
            sample.append(&mut tlps);
        }
        Self(sample)
    }

    /// The bus of the root ports, if a trace with `direction=2` shows it.
    ///
    /// Root ports have a lower bus number than their devices. The lowest requester is therefore a
    /// root port if it makes configuration requests, or if it is below every requester that gets
    /// completions, since such a trace has completions only for devices. But a device that is never
    /// answered looks like that too, so a completer just below it takes its place.
    pub fn root_bus(&self) -> Option<u8> {
        let lowest_bus = |is_wanted: fn(&&Tlp) -> bool| {
            self.0.iter().filter(is_wanted).filter_map(Tlp::requester).min().map(|id| id >> 8)
        };
        let lowest = lowest_bus(|tlp| !tlp.kind.is_completion())?;
        let is_below_devices =
            lowest_bus(|tlp| tlp.kind.is_completion()).is_some_and(|device| lowest < device);
        let configures = lowest_bus(|tlp| tlp.kind.is_configuration()) == Some(lowest);
        let completers =
            self.0.iter().filter(|it| it.kind.is_completion()).filter_map(Tlp::completer);
        let just_below = |bus: &u32| (1..ROOT_BUS_DISTANCE).contains(&lowest.wrapping_sub(*bus));
        let completer = completers.map(|id| id >> 8).find(just_below).filter(|_| !configures);
        completer.or((is_below_devices || configures).then_some(lowest)).map(|bus| bus as u8)
    }

    /// What the time field holds, if the entries show it.
    ///
    /// A counter moves forwards, in steps that are small compared with its value. Deltas fall as
    /// often as they rise and most are small, so if they are read as a counter, it seems to wrap
    /// all the time.
    pub fn time_encoding(&self) -> Option<TimeEncoding> {
        let mask = self.0.first()?.format.time_mask();
        let changes = self.0.array_windows().filter(|[last, next]| last.stamp != next.stamp);
        let (steps, mut stamps): (Vec<_>, Vec<_>) = changes
            .map(|[last, next]| (next.stamp.wrapping_sub(last.stamp) & mask, next.stamp))
            .unzip();
        let count = steps.len();
        if count < MIN_CHANGES {
            return None;
        }
        let backwards = steps.iter().filter(|&&step| step > mask / 2).count();
        let mean_step = steps.iter().copied().map(u64::from).sum::<u64>() / count as u64;
        let median_stamp = u64::from(*stamps.select_nth_unstable(count / 2).1);
        let is_beyond_chance = count.saturating_sub(2 * backwards).pow(2) > 4 * count;
        if is_beyond_chance && (100 * backwards <= count || mean_step < median_stamp) {
            return Some(TimeEncoding::Counter);
        }
        (mean_step > 2 * median_stamp).then_some(TimeEncoding::Delta)
    }
}
