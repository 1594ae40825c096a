//! The two layouts of an entry, and what perf records about a trace.

use std::io;
use std::path::Path;

use super::Tlp;
use crate::Case;
use crate::bytes::Fields;
use crate::perf::{Header, PMU_TYPE, PerfData, TimeConv};

const AUXTRACE_HISI_PTT: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Dw4,
    Dw8,
}

impl Format {
    /// Writes the case's capture.
    pub fn capture(self, case: &Case, tlps: &[Tlp]) {
        let mut perf = self.create(case.data()).expect("cannot create the capture");
        perf.trace(&self.encode(tlps), 0);
        perf.finish().expect("cannot write the capture");
    }

    /// Starts a capture, up to its AUXTRACE_INFO.
    pub fn create(self, path: impl AsRef<Path>) -> io::Result<PerfData> {
        let mut perf = self.header().create(path)?;
        perf.time_conv(TimeConv::default()).auxtrace_info(AUXTRACE_HISI_PTT, &[PMU_TYPE.into()]);
        Ok(perf)
    }

    /// All three types of TLP on root port 0: both directions for 4DW, inbound for 8DW.
    pub fn header(self) -> Header {
        let format = u64::from(self == Self::Dw8);
        Header::aux("hisi_ptt0_2", format << 32 | 0b111 << 24 | 2 << 20 | 1 << 19 | 1)
    }

    pub fn encode(self, tlps: &[Tlp]) -> Vec<u8> {
        tlps.iter().fold(Vec::new(), |out, tlp| {
            let [fmt, kind, tag, hints, ordered] =
                [tlp.fmt, tlp.kind, tlp.tag_high, tlp.hints.into(), tlp.strongly_ordered.into()]
                    .map(u32::from);
            let length = u32::from(tlp.length) & 0x3ff;
            let [one, two, three] = tlp.words;
            let entry: &[u32] = match self {
                Self::Dw4 => {
                    let flags = tag << 23 | hints << 22 | ordered << 21;
                    &[
                        fmt << 30 | kind << 25 | flags | length << 11 | tlp.time & 0x7ff,
                        one,
                        two,
                        three,
                    ]
                }
                Self::Dw8 => {
                    let flags = (tag >> 1) << 23 | (tag & 1) << 19 | hints << 16;
                    let first = fmt << 29 | kind << 24 | flags | length;
                    &[u32::MAX, tlp.prefix, first, one, two, three, 0, tlp.time]
                }
            };
            entry.iter().fold(out, |out, &word| out.u32(word))
        })
    }
}
