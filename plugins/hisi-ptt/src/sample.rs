//! What the first entries of a trace say that its event does not.

use hwtrace_plugin_api::Chunk;

use crate::clock::{Clock, Reading};
use crate::{Format, Tlp};

/// Enough to meet every busy requester, and quick beside a decode.
const ENTRIES: usize = 1 << 14;

pub struct Sample(Vec<Tlp>);

impl Sample {
    pub fn new(chunks: &[Chunk<'_>], format: Format) -> Self {
        let (mut sample, mut tlps) = (Vec::new(), Vec::new());
        for chunk in chunks.iter().take_while(|chunk| chunk.queue == chunks[0].queue) {
            let room = (ENTRIES - sample.len()) * format.entry_bytes();
            let data = &chunk.data[..room.min(chunk.data.len())];
            format.read(&data[..format.intact_bytes(data)], &mut tlps);
            sample.append(&mut tlps);
        }
        Self(sample)
    }

    /// The bus of the root ports, if a trace with `direction=2` shows it.
    ///
    /// Their bus is below those of their devices, and only devices get completions in such a trace.
    pub fn root_bus(&self) -> Option<u8> {
        let lowest_bus = |is_wanted: fn(&&Tlp) -> bool| {
            self.0.iter().filter(is_wanted).filter_map(Tlp::requester).min().map(|id| id >> 8)
        };
        let lowest = lowest_bus(|tlp| !tlp.kind.is_completion())?;
        let is_below_devices =
            lowest_bus(|tlp| tlp.kind.is_completion()).is_some_and(|device| lowest < device);
        let configures = lowest_bus(|tlp| tlp.kind.is_configuration()) == Some(lowest);
        (is_below_devices || configures).then_some(lowest as u8)
    }

    /// Whether the time field goes back, or nearly so, too often to be unwrapped as a counter.
    pub fn defies_counting(&self) -> bool {
        let mut clock = Clock::new(Reading::Counter);
        let doubts = self.0.iter().filter(|tlp| clock.advance(tlp).doubt.is_some()).count();
        4 * doubts > self.0.len()
    }
}
